"""Clips and images as cameras and editors write them.

In `CASES`, all but `cfr`, `vfr` and `repeats` show `quarters.png`. The ffmpeg program made the colours of
`pq`, `bt2020` and `display_p3`, with zscale.
"""

import struct
from fractions import Fraction

import av
import numpy as np
from av.stream import Disposition
from PIL import Image

from support.files import ROOT

CASES = ROOT / "tests/features/media"
RED, GREEN, BLUE, YELLOW = QUARTERS = (220, 30, 30), (30, 200, 30), (30, 30, 220), (220, 220, 30)


def quarters(width=64, height=32):
    return np.array(QUARTERS, np.uint8).reshape(2, 2, 3).repeat(height // 2, 0).repeat(width // 2, 1)


def write_tracks(path, *tracks):
    """Each track is the arguments of `_add_track`."""
    with av.open(str(path), "w") as container:
        for stream, frames in [_add_track(container, **track) for track in tracks]:
            for frame in (*frames, None):
                container.mux(stream.encode(frame))
    return path


def _add_track(container, pictures, times=None, codec="libx264", turn=None, marks=None, **settings):
    """A picture is an array or a frame, and `times` are in tenths of a second."""
    stream = container.add_stream(codec, 10)
    frames = [av.VideoFrame.from_ndarray(p, "rgb24") if isinstance(p, np.ndarray) else p for p in pictures]
    for frame, time in zip(frames, times or range(len(frames)), strict=True):
        frame.pts, frame.time_base = time, Fraction(1, 10)
    for key, value in ({"width": frames[0].width, "height": frames[0].height} | settings).items():
        setattr(stream.codec_context, key, value)
    if turn:
        stream.set_display_rotation(*turn)
    if marks:
        stream.disposition = Disposition[marks]
    return stream, frames


def directory(tags):
    """A little-endian TIFF header with one directory. A tag is (number, type, count, up to four bytes)."""
    entries = b"".join(struct.pack("<HHI4s", *tag) for tag in sorted(tags))
    return b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4)


def write_exif(path, pixels, exif):
    Image.fromarray(pixels).save(path, exif=b"Exif\0\0" + exif, quality=95)
    return path


def write_tiff(path, content, width, bits, sample_format=1, photometric=1, channels=1):
    """One row, of kinds that Pillow cannot write."""
    tags = {256: width, 257: 1, 258: bits, 262: photometric, 273: 110, 277: channels, 279: len(content)}
    tags[339] = sample_format
    path.write_bytes(directory([(n, 3, 1, struct.pack("<H", value)) for n, value in tags.items()]) + content)
    return path
