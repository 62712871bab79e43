"""`make test-slow`: the figures of docs/pictures.md, with pretrained encoders. Run it on an idle machine."""

import json
import statistics
import subprocess
import sys
import time

import numpy as np
import pytest

from pame.config import VisionConfig
from pame.dialogue import Dialogue, Media, Turn
from pame.features.frames import read_frames
from pame.features.store import PictureStore
from support.faces import write_with_faces
from support.made_up import random_dialogues, small
from support.made_up_media import write_iemocap, write_meld, write_video

pytestmark = pytest.mark.slow

READ_A_CLIP = """
import json, pathlib, re, statistics, sys, timeit
from pame.dialogue import Media
from pame.features.frames import read_frames
times = timeit.repeat(lambda: read_frames(Media(pathlib.Path(sys.argv[1])), 4), number=1, repeat=7)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([statistics.median(times), peak / 1000]))
"""
PREPARE = """
import json, re, sys, time
from pame.cli.arguments import corpus_config
from pame.data_modules.corpora import open_corpus
from pame.features.store import PictureStore
config = corpus_config(sys.argv[1], None, None, sys.argv[2:])
library = PictureStore(config.vision)
library.encoder
start, dialogues = time.perf_counter(), open_corpus(config.data).dialogues
pictures = library.stream("chats", "all", dialogues).by_turn.values()
seconds, size = time.perf_counter() - start, sum(picture().nbytes for picture in pictures)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([seconds, peak / 1000, size / 1e6]))
"""


def report(capsys, text):
    with capsys.disabled():
        print(f"\n{text}")


def measure(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def write_scene(path, seconds, height):
    """A textured pan in H.264 at 24 frames a second, with the encoder's usual key frame every 250."""
    width = height * 16 // 9 // 2 * 2
    texture = (
        np.random.default_rng(0)
        .integers(0, 255, (height // 8, width // 4, 3), np.uint8)
        .repeat(8, 0)
        .repeat(8, 1)
    )
    frames = (np.ascontiguousarray(texture[:, n % width : n % width + width]) for n in range(24 * seconds))
    return write_video(path, frames, 24, options={"preset": "veryfast"})


@pytest.mark.parametrize(("dataset", "chance"), [("meld", 25), ("iemocap", 100 / 6)])
def test_an_emotion_that_only_the_speakers_face_shows(pame, base, tmp_path, capsys, dataset, chance):
    if dataset == "meld":
        root = write_meld(tmp_path / "data", (24, 4, 20), size=160)
    else:
        root = write_iemocap(tmp_path / "data", turns=12, dialogues=4, size=160)
    settings = [*small(base), f"data.root={root}", "vision.encoder=facebook/dinov2-small", "vision.frames=1"]
    settings += ["trainer.max_epochs=20", "data.batch_size=4", "optim.patience=null"]
    accuracy = {}
    for name, configs in (("seeing", []), ("blind", ["-c", "no_vision"])):
        pame("finetune", dataset, *settings, *configs, f"run.dir={name}")
        figures = json.loads(pame("evaluate", name))
        accuracy[name] = figures["emotion_accuracy"]
    report(capsys, f"{dataset}: {accuracy} on {figures['labelled']} turns")
    assert accuracy["seeing"] >= 90
    assert accuracy["blind"] < chance + 15


def test_a_long_clip_costs_no_more_than_twice_a_short_one(tmp_path, capsys):
    short, long = (measure(READ_A_CLIP, write_scene(tmp_path / f"{s}.mp4", s, 360)) for s in (3, 300))
    report(capsys, f"seconds and MB to read a clip: 3 s {short}, 300 s {long}")
    assert long[0] <= 2 * short[0]
    assert long[1] <= 2 * short[1]


def test_extraction_keeps_up_with_the_bare_encoder(tmp_path, capsys):
    clip = Media(write_scene(tmp_path / "a.mp4", 3, 720))
    dialogues = [Dialogue("d", (Turn("A", "yes", media=clip),) * 12)]
    library = PictureStore(VisionConfig(encoder="google/vit-base-patch16-224"))
    batch = [library.encoder.prepare(frame) for frame in read_frames(clip, 4)] * 4
    library.encoder.states(batch)
    rates = []
    for attempt in range(3):
        start = time.perf_counter()
        for _ in range(3):
            library.encoder.states(batch)
        middle = time.perf_counter()
        assert library.stream("scene", str(attempt), dialogues).encoded == 12
        rates.append((48 / (middle - start), 48 / (time.perf_counter() - middle)))
    bare, whole = map(statistics.median, zip(*rates, strict=True))
    report(capsys, f"frames a second: bare encoder {bare:.2f}, extraction {whole:.2f}")
    assert whole >= 0.8 * bare


def test_ten_times_the_corpus_takes_ten_times_as_long_and_no_more_memory(tmp_path, vit, capsys):
    costs = []
    for count in (100, 1000):
        path = write_with_faces(
            tmp_path / f"{count}/chats.jsonl", random_dialogues(count, count, turns=(5, 5))
        )
        costs.append(measure(PREPARE, path, f"vision.encoder={vit}", "vision.grid=16"))
    report(capsys, f"seconds, peak MB and MB of features read: 500 turns {costs[0]}, 5,000 turns {costs[1]}")
    (seconds, peak, _), (more_seconds, more_peak, size) = costs
    assert more_seconds <= 12 * seconds
    assert more_peak - peak < size / 10
