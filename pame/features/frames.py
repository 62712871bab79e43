"""A turn's clip or image -> upright RGB frames."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from PIL import Image, ImageOps, UnidentifiedImageError

from pame.dialogue import Media
from pame.features.encoder import Unreadable

MAX_PIXELS = 80_000_000
STILL_FORMATS = ("AVIF", "BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")  # all else is read as video
SEEK_BEYOND = 2.0  # seconds; a nearer frame is reached sooner by decoding on
CUT_BEYOND = 0.5  # seconds by which a whole clip's frames may end before its stated length

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is lower


def read_frames(media: Media | Image.Image, count: int) -> list[Image.Image]:
    """`count` evenly spaced frames of a clip, or the one frame of an image."""
    try:
        if isinstance(media, Image.Image):
            return [_opaque(_turned(media))]
        try:
            frames = [_still(media.path)]
        except UnidentifiedImageError:
            frames = [_upright(frame) for frame in _video(media, count)]
    except Image.DecompressionBombError:
        raise Unreadable(f"over the limit of {MAX_PIXELS:,} pixels; scale it down") from None
    except (av.FFmpegError, OSError, ValueError, SyntaxError) as error:  # Pillow raises the last three
        raise Unreadable(f"cannot be decoded ({getattr(error, 'strerror', None) or error})") from None
    return [_half(_opaque(frame), media.side) for frame in frames]


def _still(path: Path) -> Image.Image:
    with Image.open(path, formats=STILL_FORMATS) as image:
        return _turned(image)


def _turned(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    if not (image.width and image.height):
        raise Unreadable("has no pixel")
    return ImageOps.exif_transpose(image)


def _video(media: Media, count: int) -> Iterator[VideoFrame]:
    with av.open(str(media.path.absolute()), metadata_errors="ignore") as container:
        videos = () if container.format.name == "tty" else container.streams.video  # FFmpeg can play text
        if not videos or videos[0].codec_context is None:
            raise Unreadable("holds no video")
        stream = videos[0]
        _check_size(stream.width, stream.height)
        stream.thread_count = 1  # the workers are the parallelism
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
            if head.frame is None:
                raise Unreadable("holds no frame")
            yield head.frame


class _Playhead:
    """The frame that was decoded last, and its time in seconds from the stream's start."""

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self.container, self.stream = container, stream
        self.tick, self.origin = float(stream.time_base or 1), stream.start_time or 0
        self.frames = container.decode(stream)
        self.frame: VideoFrame | None = None
        self.time = 0.0
        self.seeking_pays = True

    @property
    def shown_until(self) -> float:
        return self.time + self.tick * ((self.frame and self.frame.duration) or 0)

    def seek(self, target: float) -> float:
        """Go to a key frame before `target`. Containers without an index overshoot, so then aim earlier."""
        back, before = 0.0, self.time if self.frame else -1
        while True:
            self.container.seek(max(0, self.origin + int((target - back) / self.tick)), stream=self.stream)
            self.frames = self.container.decode(self.stream)
            if (self._step() and self.time <= target) or back >= target:
                self.seeking_pays = self.time >= before  # otherwise key frames are too far apart
                return self.time
            back = 2 * back + SEEK_BEYOND

    def play_to(self, target: float) -> None:
        while (self.frame is None or self.time < target) and self._step():
            pass

    def _step(self) -> bool:
        if (frame := next(self.frames, None)) is None:
            return False
        if (stamp := frame.dts if frame.pts is None else frame.pts) is None:
            raise Unreadable("has no time stamps; save it as mp4")
        self.frame, self.time = frame, (stamp - self.origin) * self.tick
        return True


def _length(container: InputContainer, stream: VideoStream, path: Path) -> float:
    tick = float(stream.time_base or 1)
    if stream.duration:
        return stream.duration * tick
    # Matroska states when a stream ends, and not how long it is. The container may have longer sound.
    origin = tick * (stream.start_time or 0)
    if end := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):
        return 3600 * int(end[1]) + 60 * int(end[2]) + float(end[3]) - origin
    if container.duration and len(container.streams) == 1 and not origin:
        return container.duration / av.time_base
    with av.open(str(path.absolute()), metadata_errors="ignore") as again:  # browsers record with no length
        return tick * max((packet.pts or 0 for packet in again.demux(video=0)), default=0) - origin


def _upright(frame: VideoFrame) -> Image.Image:
    has_alpha = any(component.is_alpha for component in frame.format.components)
    image = Image.fromarray(frame.to_ndarray(format="rgba" if has_alpha else "rgb24"))
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which a plain conversion clips to white
        image = image.convert("I").point(lambda value: value / 257)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _half(image: Image.Image, side: str | None) -> Image.Image:
    if side is None:
        return image
    half = (image.width + 1) // 2
    left = 0 if side == "left" else image.width - half
    return image.crop((left, 0, left + half, image.height))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
