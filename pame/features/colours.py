"""HDR, wide gamuts and deep greys -> the 8-bit colours of an ordinary screen.

PyAV's FFmpeg has no zscale, and its own scaler takes seconds to prepare for HDR and then fades the colours.
"""

from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT, TiffImageFile

LINEAR, PQ, HLG = 8, 16, 18  # transfers, as ITU-T H.273 numbers them
UNSTATED, BT2020, DISPLAY_P3 = 2, 9, 12  # and primaries
TO_BT709 = {
    BT2020: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    DISPLAY_P3: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
GAMMA = 2.4  # of a screen, by BT.1886
WHITE_NITS = 203  # of paper in HDR, by BT.2408
KNEE = 0.7  # the share of white above which HDR's light is compressed
ROWS = 64  # that are converted at once, as a whole frame of floats is large
WHITE_16 = 2**16 - 1


class ColourSpace(NamedTuple):
    transfer: int
    primaries: int

    @property
    def is_ordinary(self) -> bool:
        return self.transfer not in (LINEAR, PQ, HLG) and self.primaries not in TO_BT709

    def on_screen(self, pixels: np.ndarray) -> Image.Image:
        """From [rows, columns, RGB or RGBA], of 8 or 16 bits."""
        is_hdr, full = self.transfer in (PQ, HLG), np.float32(np.iinfo(pixels.dtype).max)
        primaries = BT2020 if is_hdr and self.primaries == UNSTATED else self.primaries
        to_bt709 = np.array(TO_BT709.get(primaries, np.eye(3)), np.float32)
        shown = np.empty(pixels.shape, np.uint8)
        for top in range(0, len(pixels), ROWS):
            rows = pixels[top : top + ROWS] / full
            light = (self._light(rows[..., :3]) @ to_bt709.T).clip(0)
            rows[..., :3] = (_compressed(light) if is_hdr else light).clip(0, 1) ** (1 / GAMMA)
            shown[top : top + ROWS] = (255 * rows).round()
        return Image.fromarray(shown)

    def _light(self, signal: np.ndarray) -> np.ndarray:
        """White is 1. The curves are those of BT.2100, and HLG's screen has 1,000 nits."""
        if self.transfer == PQ:
            power = signal ** (1 / 78.84375)
            ratio = (power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)
            return ratio ** (1 / 0.1593017578125) * (10_000 / WHITE_NITS)
        if self.transfer == HLG:
            bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
            # The screen's gamma acts on each channel, as in FFmpeg's zscale.
            return np.where(signal <= 0.5, signal**2 / 3, bright) ** 1.2 * (1000 / WHITE_NITS)
        return signal if self.transfer == LINEAR else signal**GAMMA


def _compressed(light: np.ndarray) -> np.ndarray:
    """Highlights approach white and are not cut off. A pixel's channels shrink alike, to keep its hue."""
    peak = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), light[..., 2:]).clip(KNEE)
    over, room = peak - KNEE, 1 - KNEE
    return light * ((KNEE + room * over / (over + room)) / peak)


def is_deep(image: Image.Image) -> bool:
    """Pillow brings colour images to 8 bits by itself, and would clip grey ones."""
    return image.mode.startswith(("I", "F"))


def eight_bit(image: Image.Image) -> Image.Image:
    black, white = grey_range(image)
    levels = _levels(image)
    shown = Image.fromarray(((levels - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8))
    if (clear := image.info.get("transparency")) is not None:
        shown.putalpha(Image.fromarray(levels != clear))
    return shown


def grey_range(image: Image.Image) -> tuple[int, int]:
    """The levels of black and of white. Files of 32 bits do not say, so theirs is the least that fits."""
    tags = getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        white = 2 ** tags.get(BITSPERSAMPLE, (16,))[0] - 1
    elif (peak := _levels(image).max()) <= 16 and image.mode == "F":  # with highlights beyond white
        white = 1
    else:
        white = next((2**bits - 1 for bits in (8, 16, 31) if peak < 2**bits), 2**32 - 1)
    return (white, 0) if tags.get(PHOTOMETRIC_INTERPRETATION) == 0 else (0, white)


def _levels(image: Image.Image) -> np.ndarray:
    levels = np.asarray(image)
    if image.mode == "I" and isinstance(image, TiffImageFile) and image.tag_v2.get(SAMPLEFORMAT) != (2,):
        levels = levels.view(np.uint32)  # Pillow has no unsigned mode
    return np.nan_to_num(levels.astype(float), posinf=0, neginf=0)
