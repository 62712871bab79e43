"""A frame is what a player shows."""

import random
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from pame.dialogue import Media
from pame.features.encoder import Unreadable
from pame.features.frames import read_frames
from support.odd_media import (
    BLUE,
    CASES,
    GREEN,
    QUARTERS,
    RED,
    YELLOW,
    directory,
    quarters,
    write_exif,
    write_tiff,
    write_tracks,
)


def shown(path, **settings):
    return read_frames(Media(path, **settings), 1)[0]


def corners(image):
    return np.array(
        [image.getpixel((x * image.width // 4, y * image.height // 4)) for y in (1, 3) for x in (1, 3)]
    )


def near(colours, by=6):
    return pytest.approx(np.array(colours), abs=by)


def plain(colour, width=64, height=32):
    return np.full((height, width, 3), colour, np.uint8)


@pytest.mark.parametrize(
    ("name", "size", "error"),
    [
        ("exif_alt_neg.jpg", (320, 240), 3),
        ("exif_textres.jpg", (320, 240), 3),
        ("tiled.heic", (1536, 1024), 3),
        ("sar.mp4", (320, 240), 4),
        ("hlg.mov", (320, 240), 10),
        ("pq.mp4", (320, 240), 10),
        ("pq.avif", (320, 240), 20),  # Pillow gives it 8 bits
        ("bt2020.mp4", (320, 240), 4),
        ("display_p3.mp4", (320, 240), 4),
    ],
)
def test_a_file_shows_the_picture_that_it_was_made_from(name, size, error):
    frame = shown(CASES / name)
    assert frame.size == size
    assert corners(frame) == near(corners(Image.open(CASES / "quarters.png")), error)


@pytest.mark.parametrize("aspect", [1, 2, Fraction(3, 4)])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_a_clip_is_stretched_then_turned_then_halved(tmp_path, quarter_turns, mirrored, aspect):
    track = {"pictures": [quarters()], "turn": (90 * quarter_turns, mirrored)}
    path = write_tracks(tmp_path / "a.mp4", track | {"sample_aspect_ratio": Fraction(aspect)})
    whole = np.rot90(quarters(int(64 * aspect)), quarter_turns)[:, :: -1 if mirrored else 1]
    for side, part in zip((None, "left", "right"), (whole, *np.hsplit(whole, 2)), strict=True):
        frame, expected = shown(path, side=side), Image.fromarray(part)
        assert frame.size == expected.size
        assert corners(frame) == near(corners(expected), 25)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_once(tmp_path, orientation, suffix):
    upright, exif = quarters(), Image.Exif()
    exif[0x0112] = orientation
    stored = upright[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(stored.swapaxes(0, 1) if orientation > 4 else stored).save(path, exif=exif)
    with Image.open(path) as image:
        for frame in (shown(path), ImageOps.exif_transpose(*read_frames(image, 1))):
            assert (frame.size, corners(frame)) == ((64, 32), near(QUARTERS, 12))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_no_mistyped_tag_hides_the_orientation(tmp_path, suffix):
    rng, numbers = random.Random(0), [271, 282, 283, 296, 306, 34665, 34853]
    others = [
        [(number, rng.choice([1, 2, 3, 4, 7, 8, 9, 11]), 1, rng.randbytes(4)) for number in numbers]
        for _ in range(40)
    ]
    sixes = [(274, 4, 1, b"\6"), (274, 1, 1, b"\6"), (274, 2, 2, b"6"), (274, 7, 1, b"6")]
    for tags in [*([(274, 3, 1, b"\6"), *tags] for tags in others), *([six] for six in sixes)]:
        exif = directory(tags)
        frame = shown(write_exif(tmp_path / f"a.{suffix}", np.rot90(quarters()), exif))
        assert (frame.size, corners(frame)) == ((64, 32), near(QUARTERS, 12))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    "exif",
    [
        b"not EXIF at all",
        b"II*\0",
        directory([(274, 2, 4, b"top")]),
        directory([(274, 11, 1, b"\0\0\x80\x7f")]),
    ],
    ids=["text", "cut short", "a word", "infinity"],
)
def test_an_image_with_senseless_exif_is_shown_as_stored(tmp_path, suffix, exif):
    assert corners(shown(write_exif(tmp_path / f"a.{suffix}", quarters(), exif))) == near(QUARTERS, 12)


@pytest.mark.parametrize(("colour_range", "black", "luma", "chroma"), [(1, 16, 219, 224), (2, 0, 255, 255)])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
def test_range_and_matrix_are_those_stated(tmp_path, matrix, red, blue, colour_range, black, luma, chroma):
    r, g, b = quarters().transpose(2, 0, 1) / 255
    y = red * r + (1 - red - blue) * g + blue * b
    planes = [
        black + luma * y,
        128 + chroma * (b - y) / (2 - 2 * blue),
        128 + chroma * (r - y) / (2 - 2 * red),
    ]
    frame = av.VideoFrame.from_ndarray(np.round(planes).astype(np.uint8), "yuv444p")
    track = {"codec": "ffv1", "pix_fmt": "yuv444p", "colorspace": matrix, "color_range": colour_range}
    assert corners(shown(write_tracks(tmp_path / "a.mkv", track | {"pictures": [frame]}))) == near(
        QUARTERS, 2
    )


# Signals from BT.2408, table 1: black, an 18% grey card, paper, and two highlights.
@pytest.mark.parametrize(
    ("transfer", "signals"), [(16, [0, 0.38, 0.58, 0.65, 0.75]), (18, [0, 0.38, 0.75, 0.87, 1])]
)
def test_hdr_keeps_its_greys_and_its_highlights_apart(tmp_path, transfer, signals):
    planes = np.full((3, 2, len(signals)), 512, np.uint16)
    planes[0] = 64 + 876 * np.array(signals)
    frame = av.VideoFrame(len(signals), 2, "yuv444p10le")
    for plane, levels in zip(frame.planes, planes, strict=True):
        np.frombuffer(plane, np.uint16).reshape(2, -1)[:, : len(signals)] = levels
    track = {"pictures": [frame], "codec": "ffv1", "pix_fmt": "yuv444p10le", "color_trc": transfer}
    black, card, paper, bright, brighter = np.asarray(shown(write_tracks(tmp_path / "a.mkv", track)))[0, :, 1]
    assert (black, card) == (0, pytest.approx(255 * (26 / 203) ** (1 / 2.4), abs=3))
    assert 230 < paper < bright < brighter


@pytest.mark.parametrize("name", ["cfr.mp4", "vfr.mp4", "repeats.ogv"])
def test_a_held_frame_is_on_show_until_the_next(name):
    for span, colour in (((0.5, 2), RED), ((4.9, 4.95), RED), ((5.1, 5.9), GREEN), ((6.5, 7.9), BLUE)):
        frames = read_frames(Media(CASES / name, span), 4)
        assert np.array([frame.getpixel((9, 9)) for frame in frames]) == near([colour] * 4, 12)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx")]
)
def test_any_moment_of_a_variable_rate_has_its_frame(tmp_path, name, codec):
    rng = random.Random(0)
    times = np.cumsum([0, *rng.choices([2, 3, 10, 70], k=23)])
    pictures = [plain(10 * number) for number in range(len(times))]
    path = write_tracks(
        tmp_path / name, {"pictures": pictures, "times": times.tolist(), "codec": codec, "gop_size": 5}
    )
    for tenth in rng.sample(range(times[-1]), 30):
        frame = shown(path, span=(tenth / 10 + 0.02, tenth / 10 + 0.08))
        assert round(frame.getpixel((9, 9))[1] / 10) == (times <= tenth).sum() - 1


FILM = {"pictures": [plain(GREEN)] * 10}
OTHERS = {
    "a larger poster": {"pictures": [plain(RED, 128, 128)]},
    "a moving preview": {"pictures": [plain(RED, 16, 16)] * 10},
    "cover art": {
        "pictures": [plain(RED, 128, 128)],
        "codec": "mjpeg",
        "pix_fmt": "yuvj420p",
        "marks": "attached_pic",
    },
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("other", "suffix"), [*product(OTHERS, ["mp4"]), *product([*OTHERS][:2], ["mkv"])])
def test_the_film_is_found_among_other_streams(tmp_path, other, order, suffix):
    assert corners(shown(write_tracks(tmp_path / f"a.{suffix}", *[OTHERS[other], FILM][::order]))) == near(
        [GREEN] * 4
    )


def test_of_two_films_the_default_is_shown(tmp_path):
    tracks = {"pictures": [plain(YELLOW, 80)] * 10}, FILM | {"marks": "default"}
    assert corners(shown(write_tracks(tmp_path / "a.mkv", *tracks))) == near([GREEN] * 4)


def test_a_damaged_heic_never_gives_a_tile(tmp_path):
    whole, path, refused = (CASES / "tiled.heic").read_bytes(), tmp_path / "a.heic", 0
    for cut in range(100, len(whole), 250):
        path.write_bytes(whole[:cut])
        try:
            assert shown(path).size == (1536, 1024)
        except Unreadable:
            refused += 1
    assert refused


GREYS = np.array([0, 51, 102, 255])


@pytest.mark.parametrize(
    ("kind", "white"),
    [
        ("<f4", 1),
        ("<f4", 255),
        ("<f4", 65_535),
        ("<u2", 65_535),
        ("<i4", 255),
        ("<i4", 65_535),
        ("<i4", 2**31 - 1),
        ("<u4", 2**32 - 1),
    ],
)
def test_deep_greys_have_their_own_white(tmp_path, kind, white):
    levels = (GREYS / 255 * white).astype(kind)
    path = write_tiff(tmp_path / "a.tiff", levels.tobytes(), 4, 8 * levels.itemsize, " uif".index(kind[1]))
    assert np.asarray(shown(path))[0, :, 0] == near(GREYS, 1)


def test_rarer_deep_greys(tmp_path):
    inverse = (257 * (255 - GREYS)).astype("<u2").tobytes()
    (tmp_path / "10.pgm").write_bytes(b"P5 4 1 1020 " + (4 * GREYS).astype(">u2").tobytes())
    Image.fromarray(np.array([[0, 13_107, 26_214, 7]], np.uint16)).save(
        tmp_path / "clear.png", transparency=7
    )
    Image.fromarray(np.array([[np.nan, 0.2, 0.4, 3]], np.float32)).save(tmp_path / "highlight.pfm")
    write_tiff(tmp_path / "12.tiff", bytes.fromhex("000333666fff"), 4, 12)
    write_tiff(tmp_path / "inverse.tiff", inverse, 4, 16, photometric=0)
    for path in tmp_path.iterdir():
        assert np.asarray(shown(path))[0, :, 0] == near(GREYS, 1), path.name


@pytest.mark.parametrize(("kind", "white"), [("<u2", 65_535), ("<f4", 1)])
def test_deep_colours(tmp_path, kind, white):
    levels = (np.array(QUARTERS) / 255 * white).astype(kind)
    path = write_tiff(
        tmp_path / "a.tiff", levels.tobytes(), 4, 8 * levels.itemsize, " uif".index(kind[1]), 2, 3
    )
    assert np.asarray(shown(path))[0] == near(QUARTERS, 1)


def test_linear_light_gets_a_screens_gamma(tmp_path):
    frame = av.VideoFrame.from_ndarray(((quarters() / 255) ** 2.4).astype(np.float32), "gbrpf32le")
    path = write_tracks(tmp_path / "a.exr", {"pictures": [frame], "codec": "exr", "pix_fmt": "gbrpf32le"})
    assert corners(shown(path)) == near(QUARTERS, 2)
