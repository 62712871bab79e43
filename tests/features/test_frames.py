import random

import av
import numpy as np
import pytest
from PIL import Image

from pame.dialogue import Media
from pame.features import frames
from pame.features.encoder import Unreadable
from pame.features.frames import read_frames
from support.made_up_media import write_video

BITS = 12
RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def numbered(count):
    """Frames that show their own number, as black and white bars."""
    for number in range(count):
        bars = np.array([255 * (number >> bit & 1) for bit in range(BITS)], np.uint8)
        yield np.ascontiguousarray(np.broadcast_to(bars.repeat(16)[None, :, None], (16, 16 * BITS, 3)))


def numbers(media, count=4):
    images = read_frames(media, count)
    return [
        sum((image.getpixel((16 * bit + 8, 8))[0] > 127) << bit for bit in range(BITS)) for image in images
    ]


def red_and_blue():
    """Wider than tall, with red on the left."""
    image = Image.new("RGB", (64, 32), RED)
    image.paste(BLUE, (32, 0, 64, 32))
    return image


def near(colour):
    return pytest.approx(colour, abs=12)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("a.mp4", {}),
        ("late start.mp4", {"first": 70}),
        ("a.mkv", {}),
        ("late start.mkv", {"first": 70}),
        ("late and no length.mkv", {"first": 70, "muxer": {"live": "1"}}),
        ("no length.mkv", {"muxer": {"live": "1"}}),
        ("a.ts", {"first": 70}),
        ("a.webm", {"codec": "libvpx"}),
        ("a.avi", {"codec": "mpeg4", "options": {"bf": "2"}}),
        ("a.gif", {"codec": "gif"}),
    ],
)
def test_frames_are_evenly_spaced(tmp_path, name, settings):
    path = write_video(tmp_path / name, numbered(40), **settings)
    assert numbers(Media(path)) == pytest.approx([5, 15, 25, 35], abs=1)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "mpeg4"), ("a.ts", "libx264")]
)
def test_each_frame_lies_in_its_own_part_of_any_span(tmp_path, name, codec):
    path = write_video(tmp_path / name, numbered(1200), codec=codec, options={"g": "50", "bf": "2"})
    rng = random.Random(0)
    for _ in range(25):
        count, length = rng.randint(1, 6), rng.choice([0.8, 3, 20, 100])
        start = rng.uniform(0, 120 - length)
        slot = 10 * length / count
        middles = [10 * start + (number + 0.5) * slot for number in range(count)]
        assert numbers(Media(path, (start, start + length)), count) == pytest.approx(
            middles, abs=slot / 4 + 2
        )


def test_a_long_clip_is_not_decoded_through(tmp_path, monkeypatch):
    decoded, step = [], frames._Playhead._step
    monkeypatch.setattr(frames._Playhead, "_step", lambda head: decoded.append(1) or step(head))
    path = write_video(tmp_path / "a.mp4", numbered(3000), options={"g": "100", "sc_threshold": "0"})
    assert numbers(Media(path)) == [300, 1100, 1800, 2600]
    assert len(decoded) == 4


def test_rare_key_frames_are_not_sought_again_and_again(tmp_path, monkeypatch):
    decoded, step = [], frames._Playhead._step
    monkeypatch.setattr(frames._Playhead, "_step", lambda head: decoded.append(1) or step(head))
    path = write_video(tmp_path / "a.mp4", numbered(240), options={"g": "250", "sc_threshold": "0"})
    assert numbers(Media(path)) == [30, 90, 150, 210]
    assert len(decoded) <= 30 + 210 + 2


@pytest.mark.parametrize(("name", "muxer"), [("a.mkv", None), ("a.mp4", {"movflags": "faststart"})])
def test_a_clip_that_is_cut_short_is_refused(tmp_path, name, muxer):
    noise = np.random.default_rng(0).integers(0, 255, (40, 32, 32, 3), np.uint8)
    path = write_video(tmp_path / name, noise, muxer=muxer)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(Unreadable):
        read_frames(Media(path), 4)


def test_text_is_no_picture(tmp_path):
    (tmp_path / "a.txt").write_text("Some notes on the call.\n" * 99)
    with pytest.raises(Unreadable):
        read_frames(Media(tmp_path / "a.txt"), 4)


def test_short_clips_and_spans_at_the_end(tmp_path):
    assert numbers(Media(write_video(tmp_path / "one.mp4", numbered(1)))) == [0] * 4
    path = write_video(tmp_path / "a.mp4", numbered(40))
    assert numbers(Media(path, (2, 9)), 2) == [25, 35]
    with pytest.raises(Unreadable, match=r"ends at 4\.0 s, and the turn starts at 5\.0 s"):
        read_frames(Media(path, (5, 9)), 2)


def test_exif_orientation_comes_before_the_choice_of_a_half(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned a quarter clockwise
    red_and_blue().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    for side, colour in (("left", RED), ("right", BLUE)):
        (frame,) = read_frames(Media(tmp_path / "a.jpg", side=side), 4)
        assert (frame.size, frame.getpixel((4, 4)), frame.getpixel((26, 26))) == (
            (32, 32),
            near(colour),
            near(colour),
        )


@pytest.mark.parametrize(
    ("mode", "stored", "suffix", "seen"),
    [
        ("L", 100, "jpg", (100, 100, 100)),
        ("I;16", 25_700, "png", (100, 100, 100)),
        ("1", 1, "bmp", WHITE),
        ("LA", (0, 0), "png", WHITE),
        ("RGBA", (255, 0, 0, 128), "png", (255, 127, 127)),
        ("RGBA", (0, 0, 0, 0), "webp", WHITE),
        ("RGBA", (0, 0, 0, 0), "gif", WHITE),
        ("P", BLUE, "png", BLUE),
        ("P", BLUE, "gif", BLUE),
        ("CMYK", (0, 255, 255, 0), "jpg", RED),
    ],
)
def test_any_image_is_read_as_it_looks_on_white(tmp_path, mode, stored, suffix, seen):
    Image.new(mode, (8, 8), stored).save(path := tmp_path / f"a.{suffix}")
    frame = read_frames(Media(path), 4)[0]
    assert (frame.mode, frame.getpixel((4, 4))) == ("RGB", near(seen))


@pytest.mark.parametrize("name", ["a.png", "a.mp4"])
def test_a_picture_past_the_limit_is_refused(tmp_path, monkeypatch, name):
    red_and_blue().save(tmp_path / "a.png")
    write_video(tmp_path / "a.mp4", [red_and_blue()])
    monkeypatch.setattr(frames, "MAX_PIXELS", 64 * 32 - 1)
    with pytest.raises(Unreadable, match="over the limit of 2,047 pixels"):
        read_frames(Media(tmp_path / name), 1)


def test_sound_alone_is_no_picture(tmp_path):
    with av.open(str(tmp_path / "a.wav"), "w") as container:
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        sound.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000).encode(sound))
    with pytest.raises(Unreadable, match="holds no video"):
        read_frames(Media(tmp_path / "a.wav"), 1)


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv", "a.png", "a.jpg", "a.webp", "a.tiff"])
def test_a_damaged_file_gives_frames_or_a_reason(tmp_path, name):
    path, rng, refused = tmp_path / name, random.Random(0), 0
    if path.suffix in (".mp4", ".avi", ".mkv"):
        write_video(path, numbered(60), codec="mpeg4")
    else:
        red_and_blue().save(path)
    whole = path.read_bytes()
    for _ in range(40):
        cut = rng.randrange(len(whole))
        path.write_bytes(whole[:cut] + rng.choice([b"", rng.randbytes(20) + whole[cut + 20 :]]))
        try:
            assert {frame.mode for frame in read_frames(Media(path), 3)} == {"RGB"}
        except Unreadable:
            refused += 1
    assert refused
