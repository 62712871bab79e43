"""A turn's clip or image -> the RGB frames that a player shows."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import av
import pi_heif
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoFrame, VideoStream
from PIL import Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from pame.dialogue import Media
from pame.features.display import shown_frame, shown_image, shown_width
from pame.features.encoder import Unreadable

MAX_PIXELS = 80_000_000
STILL_FORMATS = ("AVIF", "BMP", "HEIF", "JPEG", "ODD_JPEG", "PNG", "PPM", "TIFF", "WEBP")  # all else is video
SEEK_BEYOND = 2.0  # seconds; a nearer frame is reached sooner by decoding on
CUT_BEYOND = 0.5  # seconds by which a whole clip's frames may end before its stated length
HELD_BEYOND = 0.125  # seconds; the next frame stands in only for one that is shown more briefly
NOT_VIDEO = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.dependent  # a tile
DECODING_ERRORS = (av.FFmpegError, OSError, ValueError, SyntaxError, EOFError, RuntimeError)


class _OddJpeg(JpegImageFile):
    """Pillow's own reader takes a file for no JPEG if its EXIF resolution is mistyped."""

    format = "ODD_JPEG"

    def _read_dpi_from_exif(self) -> None:
        pass


Image.register_open(_OddJpeg.format, _OddJpeg, lambda start: start.startswith(b"\xff\xd8\xff"))
pi_heif.register_heif_opener()
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of flaws in EXIF
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is lower


def read_frames(media: Media | Image.Image, count: int) -> list[Image.Image]:
    """`count` evenly spaced frames of a clip, or the one frame of an image."""
    try:
        if isinstance(media, Image.Image):
            return [_still(media)]
        try:
            with Image.open(media.path, formats=STILL_FORMATS) as image:
                frames = [_still(image, media.path)]
        except UnidentifiedImageError:
            frames = list(_video(media, count))
    except Image.DecompressionBombError:
        raise Unreadable(f"over the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except DECODING_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise Unreadable(f"cannot be decoded ({cause})") from None
    return [_half(frame, media.side) for frame in frames]


def _still(image: Image.Image, path: Path | None = None) -> Image.Image:
    _check_size(*image.size)
    if not (image.width and image.height):
        raise Unreadable("has no pixel")
    return shown_image(image, path)


def open_clip(path: Path) -> InputContainer:
    return av.open(str(path.absolute()), metadata_errors="ignore")


def main_video(container: InputContainer, path: Path) -> VideoStream:
    """Short and small streams are set aside first: a muxer may mark a poster or preview as the default."""
    videos = [s for s in container.streams.video if s.codec_context and not s.disposition & NOT_VIDEO]
    if not videos or container.format.name == "tty":  # FFmpeg can play text
        raise Unreadable("holds no video")
    if len(videos) > 1:
        lengths = [0 if v.frames == 1 else _stated_end(v) or _length(container, v, path) for v in videos]
        videos = [
            video for video, length in zip(videos, lengths, strict=True) if length >= max(lengths) / 4
        ] or videos
        largest = max(map(_area, videos))
        videos = [video for video in videos if _area(video) > largest / 4] or videos
    stream = max(videos, key=lambda video: (Disposition.default in video.disposition, _area(video)))
    _check_size(max(stream.width, shown_width(stream.width, stream.sample_aspect_ratio)), stream.height)
    stream.thread_count = 1  # the workers are the parallelism
    return stream


def _area(video: VideoStream) -> int:
    return video.width * video.height


def _video(media: Media, count: int) -> Iterator[Image.Image]:
    with open_clip(media.path) as container:
        stream = main_video(container, media.path)
        length = _length(container, stream, media.path)
        start, end = media.span or (0.0, length)
        if media.span and start >= length:
            raise Unreadable(f"ends at {length:.1f} s, and the turn starts at {start:.1f} s")
        slot, head = (min(end, length) - start) / count, _Playhead(container, stream)
        for number in range(count):
            target = start + (number + 0.5) * slot
            # A key frame that is nearly on time will do, so a long clip costs no more than a short one.
            near = target - head.time <= SEEK_BEYOND or not head.seeking_pays
            if near or head.seek(target) < target - slot / 4:
                head.play_to(target)
                if head.shown_until < target - CUT_BEYOND:
                    raise Unreadable(f"is cut short: it has no frame at {target:.1f} s of {length:.1f} s")
            if (frame := head.on_show(target)) is None:
                raise Unreadable("holds no frame")
            yield shown_frame(frame, stream.sample_aspect_ratio)


class _Playhead:
    """The frame that was decoded last, and its time in seconds from the stream's start."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.container, self.stream = container, stream
        self.tick, self.origin = float(stream.time_base or 1), stream.start_time or 0
        self.frames = self._decode()
        self.frame: VideoFrame | None = None
        self.held: VideoFrame | None = None  # the one before it, if that was shown for long
        self.time = self.repeated_until = 0.0
        self.seeking_pays = True

    @property
    def shown_until(self) -> float:
        return max(self.repeated_until, self.time + self.tick * ((self.frame and self.frame.duration) or 0))

    def on_show(self, target: float) -> VideoFrame | None:
        return self.held if self.held and self.time > target else self.frame

    def seek(self, target: float) -> float:
        """Go to a key frame before `target`. Containers without an index overshoot, so then aim earlier."""
        back, before = 0.0, self.time if self.frame else -1
        while True:
            self.container.seek(max(0, self.origin + int((target - back) / self.tick)), stream=self.stream)
            self.frames, self.frame = self._decode(), None
            if (self._step() and self.time <= target) or back >= target:
                self.seeking_pays = self.time >= before  # otherwise key frames are too far apart
                return self.time
            back = 2 * back + SEEK_BEYOND

    def play_to(self, target: float) -> None:
        while (self.frame is None or self.time < target) and self._step():
            pass

    def _decode(self) -> Iterator[VideoFrame]:
        for packet in self.container.demux(self.stream):
            if packet.size or packet.pts is None:
                yield from self.stream.decode(packet)
            else:  # Theora repeats a frame by an empty packet, which a decoder takes for the end
                self.repeated_until = (packet.pts - self.origin) * self.tick

    def _step(self) -> bool:
        if (frame := next(self.frames, None)) is None:
            return False
        if (stamp := frame.dts if frame.pts is None else frame.pts) is None:
            raise Unreadable("has no time stamps; save it as mp4")
        time = (stamp - self.origin) * self.tick
        self.held = self.frame if round(time - self.time, 6) > HELD_BEYOND else None
        self.frame, self.time = frame, time
        return True


def _length(container: InputContainer, stream: VideoStream, path: Path) -> float:
    tick = float(stream.time_base or 1)
    if stream.duration:
        return stream.duration * tick
    origin = tick * (stream.start_time or 0)
    if (end := _stated_end(stream)) is not None:
        return end - origin
    if container.duration and len(container.streams) == 1 and not origin:
        return container.duration / av.time_base
    with open_clip(path) as again:  # browsers record with no length
        return tick * max((packet.pts or 0 for packet in again.demux(stream.index)), default=0) - origin


def _stated_end(stream: VideoStream) -> float | None:
    """Matroska states when a stream ends, and not how long it is. The container may have longer sound."""
    end = re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", ""))
    return 3600 * int(end[1]) + 60 * int(end[2]) + float(end[3]) if end else None


def _half(image: Image.Image, side: str | None) -> Image.Image:
    if side is None:
        return image
    half = (image.width + 1) // 2
    left = 0 if side == "left" else image.width - half
    return image.crop((left, 0, left + half, image.height))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
