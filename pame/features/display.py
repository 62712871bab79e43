"""A decoded image or video frame -> what a player shows: upright, in proportion and in a screen's colours."""

import struct
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video import VideoFrame
from PIL import ExifTags, Image

from pame.features.colours import UNSTATED, ColourSpace, eight_bit, is_deep

TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
EXIF_ERRORS = (SyntaxError, ValueError, TypeError, OverflowError, struct.error)


def shown_image(image: Image.Image, path: Path | None = None) -> Image.Image:
    image.load()  # which turns a TIFF, and takes its orientation away
    turn = TURNS.get(_orientation(image))
    if is_deep(image):
        image = eight_bit(image)
    elif path and not (colours := image_colours(image, path)).is_ordinary:
        image = colours.on_screen(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
    image = _opaque(image.copy() if turn is None else image.transpose(turn))
    image.info = {}  # so that nothing turns it again
    return image


def _orientation(image: Image.Image) -> int:
    """Not through `exif_transpose`, which writes all tags anew and fails at any that is mistyped."""
    with suppress(*EXIF_ERRORS):
        stated = image.getexif().get(ExifTags.Base.Orientation, 1)
        if isinstance(stated, bytes):
            stated = stated.strip(b"\0")
            return int(stated) if stated.isdigit() else int.from_bytes(stated)
        return int(float(stated))
    return 1


def image_colours(image: Image.Image, path: Path) -> ColourSpace:
    """AVIF and HEIC are frames of video, whose colours Pillow leaves as they are stored."""
    if image.format in ("AVIF", "HEIF"):
        with (
            suppress(av.FFmpegError, IndexError),
            av.open(str(path.absolute()), "r", "mov", metadata_errors="ignore") as file,
        ):
            if codec := file.streams.video[0].codec_context:
                return ColourSpace(codec.color_trc, codec.color_primaries)
    return ColourSpace(UNSTATED, UNSTATED)


def shown_frame(frame: VideoFrame, pixel_aspect: Fraction | None) -> Image.Image:
    has_alpha = any(component.is_alpha for component in frame.format.components)
    if (colours := frame_colours(frame)).is_ordinary:
        image = Image.fromarray(frame.to_ndarray(format="rgba" if has_alpha else "rgb24"))
    else:
        image = colours.on_screen(frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le"))
    image = image.resize((shown_width(frame.width, pixel_aspect), frame.height), Image.Resampling.BICUBIC)
    if is_mirrored(frame):
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)  # the rotation is that of the rows
    return _opaque(image.rotate(frame.rotation, expand=True))


def frame_colours(frame: VideoFrame) -> ColourSpace:
    return ColourSpace(frame.color_trc, frame.color_primaries)


def shown_width(width: int, pixel_aspect: Fraction | None) -> int:
    return max(1, round(width * (pixel_aspect or 1)))


def is_mirrored(frame: VideoFrame) -> bool:
    # `frame.side_data` makes a cycle, in which the frame would outlive its use.
    if (matrix := SideDataContainer(frame).get("DISPLAYMATRIX")) is None:  # type: ignore[call-arg]
        return False
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return a * d < b * c


def _opaque(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
