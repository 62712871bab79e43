"""`pame features`: what is encoded, when, and what survives."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from pame.config import DataConfig, VisionConfig
from pame.data_modules.corpora import open_corpus
from pame.dialogue import Dialogue, Media, Turn
from pame.errors import UserError
from pame.features.media import require_most
from pame.features.store import PictureStore
from support.faces import write_with_faces
from support.made_up import random_dialogues
from support.made_up_media import save_vit, write_video

TURNS = 24
# Saves a shard for each turn, and is slow enough to be caught at it.
SLOWLY = """
import time
from pame.cli.main import main
from pame.features import extract
from pame.features import shards as store
extract.SHARD_TURNS, add = 1, store.Shards.add
store.Shards.add = lambda *arguments: (add(*arguments), time.sleep(0.1))
main()
"""


@pytest.fixture
def corpus(tmp_path):
    return write_with_faces(tmp_path / "data/chats.jsonl", random_dialogues(0, 6, turns=(4, 4)))


@pytest.fixture
def features(pame, corpus, vit):
    def run(*arguments, corpus=corpus):
        report = json.loads(pame("features", corpus, f"vision.encoder={vit}", *arguments))
        return report["splits"]["all"] | {"problems": report["problems"]}

    return run


def stored(folder):
    shards = [load_file(path) for path in Path(folder).rglob("*.safetensors")]
    everything = {name: tensor for shard in shards for name, tensor in shard.items()}
    assert len(everything) == sum(map(len, shards))  # nothing was encoded twice
    return everything


def start(corpus, vit):
    arguments = ["features", corpus, f"vision.encoder={vit}", "vision.batch_size=1"]
    return subprocess.Popen([sys.executable, "-c", SLOWLY, *arguments], stdout=subprocess.PIPE)


def test_nothing_is_encoded_twice_even_after_a_move(features, corpus, tmp_path):
    assert features() == {"turns": TURNS, "with_picture": TURNS, "encoded": TURNS, "problems": []}
    assert features("data.split_seed=1", "vision.batch_size=3")["encoded"] == 0
    assert features(corpus=shutil.move(corpus.parent, tmp_path / "moved") / corpus.name)["encoded"] == 0


def test_other_settings_and_encoders_get_features_of_their_own(features, tmp_path):
    features()
    for change in (
        "vision.frames=2",
        "vision.grid=1",
        f"vision.encoder={save_vit(tmp_path / 'other', seed=1)}",
    ):
        assert features(change)["encoded"] == TURNS


def test_a_changed_file_is_noticed_even_at_the_same_size_and_time(features, corpus):
    path = corpus.parent / "pictures/d0-1_2.png"
    Image.new("RGB", (20, 20), "red").save(path, "BMP")
    features()
    before = path.stat()
    Image.new("RGB", (20, 20), "blue").save(path, "BMP")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert features()["encoded"] == 1


def test_each_turn_gets_its_own_features_however_they_were_batched(tmp_path, vit):
    images = [Image.new("RGB", (32, 32), (40 * n, 255 - 40 * n, 0)) for n in range(6)]
    turns = []
    for number, image in enumerate(images):
        path = tmp_path / f"{number}.{'mp4' if number % 2 else 'png'}"
        write_video(path, [image] * 5) if number % 2 else image.save(path)
        turns.append(Turn("A", "yes", media=Media(path)))
    dialogue = Dialogue("d", tuple(turns))
    library = PictureStore(VisionConfig(encoder=vit, frames=3, batch_size=7, workers=3))
    pictures = library.stream("mixed", "train", [dialogue])
    alone = [library.encoder.encode([library.encoder.prepare(image)], 2)[0].repeat(3, 1) for image in images]
    distances = torch.tensor(
        [[(pictures(dialogue, n)() - one).abs().max() for one in alone] for n in range(6)]
    )
    assert distances.argmin(1).tolist() == list(range(6))
    assert distances.diagonal().max() < 0.1


def test_features_stay_on_disk(corpus, vit):
    dialogues = open_corpus(DataConfig(str(corpus))).dialogues
    library = PictureStore(VisionConfig(encoder=vit))
    picture = library.stream("chats", "all", dialogues)(dialogues[0], 0)
    assert picture().shape == (4 * 5, 24)
    shutil.rmtree(library.root)
    with pytest.raises(FileNotFoundError):
        picture()


def test_bad_files_are_listed_by_name_and_tried_again(features, corpus):
    lost, empty, corrupt = (corpus.parent / f"pictures/d0-{n}_0.png" for n in range(3))
    whole = corrupt.read_bytes()
    lost.unlink()
    empty.write_bytes(b"")
    corrupt.write_bytes(whole[:200])
    report = features()
    assert report["with_picture"] == TURNS - 3
    assert report["problems"][:2] == [
        f"{lost} (dialogue d0-0, turn 1): missing",
        f"{empty} (dialogue d0-1, turn 1): empty",
    ]
    assert report["problems"][2].startswith(f"{corrupt} (dialogue d0-2, turn 1): cannot be decoded")
    corrupt.write_bytes(whole)
    assert features()["encoded"] == 1


def test_most_files_missing_is_an_error_that_says_where(pame, corpus):
    (corpus.parent / "pictures").rename(corpus.parent / "elsewhere")
    message = pame("features", corpus, fails=True)
    assert (
        f"24 of 24 clips or images are missing, such as d0-0_0.png. PAME looked in {corpus.parent}/pictures."
        in message
    )


def test_files_missing_in_several_places_name_a_real_one():
    turns = tuple(Turn("A", "yes", media=Media(Path(path))) for path in ("/no/a.mp4", "/nor/b.mp4"))
    with pytest.raises(UserError, match=r"such as a\.mp4\. PAME looked in /no\."):
        require_most([Dialogue("d", turns)])


def test_a_corpus_without_media_has_no_features(pame):
    assert "sample has no clips or images" in pame("features", "sample", fails=True)


def test_a_damaged_shard_is_made_again_and_a_newer_one_is_refused(features, pame, corpus, vit, cache):
    features()
    (shard,) = cache.rglob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-9])
    assert features()["encoded"] == TURNS
    save_file({"a": torch.zeros(1)}, shard, {"pame-features": '{"format": 99}'})
    assert "Upgrade PAME" in pame("features", corpus, f"vision.encoder={vit}", fails=True)


def test_a_killed_extraction_resumes(features, corpus, vit, cache):
    with start(corpus, vit) as process:
        while process.poll() is None and len(list(cache.rglob("*.safetensors"))) < 3:
            time.sleep(0.01)
        process.kill()
    done = len(stored(cache))
    assert 3 <= done < TURNS
    assert features()["encoded"] == TURNS - done
    features("vision.store=unbroken")
    torch.testing.assert_close(stored(cache), stored("unbroken"), atol=3e-3, rtol=3e-3)


def test_two_processes_at_once_share_the_store(features, corpus, vit, cache):
    processes = [start(corpus, vit) for _ in range(2)]
    reports = [json.loads(process.communicate()[0])["splits"]["all"] for process in processes]
    assert [report["with_picture"] for report in reports] == [TURNS, TURNS]
    features("vision.store=alone")
    torch.testing.assert_close(stored(cache), stored("alone"), atol=3e-3, rtol=3e-3)
