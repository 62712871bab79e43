"""Which files PAME's first way of reading frames got right, so that their stored features still hold.

It knew no mirrored clips, pixel aspect, HDR, HEIC or held frames, always took the first video stream, and
took every deep grey for 16 bits. To tell costs a file's header, its time stamps and one frame.
"""

from itertools import pairwise
from pathlib import Path

from av.video import VideoFrame
from PIL import ExifTags, Image, UnidentifiedImageError

from pame.features.colours import WHITE_16, grey_range, is_deep
from pame.features.display import EXIF_ERRORS, frame_colours, image_colours, is_mirrored, shown_width
from pame.features.encoder import Unreadable
from pame.features.frames import DECODING_ERRORS, HELD_BEYOND, STILL_FORMATS, main_video, open_clip


def is_read_alike(path: Path) -> bool:
    """In doubt it is not, which only costs encoding it again."""
    try:
        try:
            return _still_is_plain(path)
        except UnidentifiedImageError:
            return _clip_is_plain(path)
    except (Unreadable, Image.DecompressionBombError, *DECODING_ERRORS, *EXIF_ERRORS):
        return False


def _still_is_plain(path: Path) -> bool:
    with Image.open(path, formats=STILL_FORMATS) as image:
        if is_deep(image) and (
            grey_range(image) != (0, WHITE_16) or image.mode == "F" or image.has_transparency_data
        ):
            return False
        return (
            image.format not in ("HEIF", "ODD_JPEG")  # which were read as video
            and image_colours(image, path).is_ordinary
            and isinstance(image.getexif().get(ExifTags.Base.Orientation, 1), int)
        )


def _clip_is_plain(path: Path) -> bool:
    with open_clip(path) as container:
        stream, shown, decoded = main_video(container, path), [], []
        frames: list[VideoFrame] = []
        for packet in container.demux(stream):
            frames = frames or stream.decode(packet)
            if packet.size:
                shown.append(packet.pts)
                decoded.append(packet.dts)
            elif packet.pts is not None:  # a repeated frame
                return False
        stamps = sorted(stamp for stamp in (decoded if None in shown else shown) if stamp is not None)
        longest = max((b - a for a, b in pairwise(stamps)), default=0) * (stream.time_base or 1)
        return (
            stream is container.streams.video[0]
            and longest <= HELD_BEYOND
            and shown_width(stream.width, stream.sample_aspect_ratio) == stream.width
            and bool(frames)
            and frame_colours(frames[0]).is_ordinary
            and not is_mirrored(frames[0])
        )
