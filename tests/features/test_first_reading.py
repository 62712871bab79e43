"""Stores and runs from before frames were read as a player shows them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from pame.config import VisionConfig
from pame.dialogue import Dialogue, Media, Turn
from pame.features import shards, store
from pame.features.encoder import Unreadable
from pame.features.media import fingerprint
from pame.features.store import PictureStore
from support.faces import write_with_faces
from support.made_up import random_dialogues, small
from support.made_up_media import write_video
from support.odd_media import CASES, directory, quarters, write_exif, write_tracks
from support.runs import before_step, crash, record, rows


@pytest.fixture
def ordinary(tmp_path):
    Image.new("I;16", (8, 8), 999).save(tmp_path / "16.png")
    return [
        CASES / "cfr.mp4",
        CASES / "quarters.png",
        tmp_path / "16.png",
        write_exif(tmp_path / "turned.jpg", quarters(), directory([(274, 3, 1, b"\5")])),
        write_video(tmp_path / "turned.mp4", [quarters()] * 9, rotation=90),
        write_video(tmp_path / "a.avi", [quarters()] * 9, 30, "mpeg4", {"bf": "2"}),
    ]


@pytest.fixture
def misread(tmp_path):
    Image.new("F", (8, 8), 0.5).save(tmp_path / "float.tiff")
    film = {"pictures": [quarters()] * 9}
    return [
        *(CASES / name for name in ("vfr.mp4", "sar.mp4", "hlg.mov", "pq.avif", "bt2020.mp4", "tiled.heic")),
        tmp_path / "float.tiff",
        write_exif(tmp_path / "text.jpg", quarters(), directory([(274, 2, 2, b"6")])),
        write_tracks(tmp_path / "mirrored.mp4", film | {"turn": (0, True)}),
        write_tracks(tmp_path / "poster.mp4", {"pictures": [np.flip(quarters())]}, film),
    ]


def released_store(vit, paths):
    """A shard in the released layout, whose features are their turns' numbers. Returns how to open it."""
    dialogue = Dialogue("d", tuple(Turn("A", "yes", media=Media(path)) for path in paths))
    first = PictureStore(VisionConfig(encoder=vit))
    (folder := first.root / first.recipe.key / "chats/all").mkdir(parents=True)
    features = {
        f"d:{n}:{fingerprint(Media(path))}": torch.full((4, 5, 24), n).half() for n, path in enumerate(paths)
    }
    save_file(features, folder / "a.safetensors", {"pame-features": json.dumps({"format": 1})})

    def kept_and_encoded():
        stream = PictureStore(VisionConfig(), first.recipe).stream("chats", "all", [dialogue])
        return [path for n, path in enumerate(paths) if (stream(dialogue, n)() == n).all()], stream.encoded

    return kept_and_encoded


def test_only_misread_files_are_encoded_again_and_all_are_checked_once(
    vit, ordinary, misread, monkeypatch, caplog
):
    open_store = released_store(vit, ordinary + misread)
    assert open_store() == (ordinary, len(misread))
    assert f"10 files, such as {misread[0]}, were not read as a player shows them" in caplog.text
    monkeypatch.delattr(store, "is_read_alike")
    assert open_store() == (ordinary, 0)


def test_ordinary_files_need_no_encoder_and_no_right_to_write(vit, ordinary, monkeypatch, caplog):
    def refuse(_):
        raise PermissionError(13, "Permission denied")

    open_store = released_store(vit, ordinary)
    monkeypatch.setattr(PictureStore, "load_encoder", None)
    monkeypatch.setattr(shards, "replacing", refuse)
    assert open_store() == (ordinary, 0)
    assert "cannot be written (Permission denied)" in caplog.text


def test_a_run_continues_when_a_file_has_become_readable_but_not_when_one_is_lost(
    pame, base, vit, monkeypatch
):
    corpus = write_with_faces(Path("data/chats.jsonl"), random_dialogues(0, 12, turns=(3, 3)))
    for path in Path("data/pictures").glob("*_1.png"):
        write_exif(path, quarters(), b"not EXIF at all")
    command = ["finetune", corpus, *small(base), f"vision.encoder={vit}", "run.dir=run"]
    command += ["data.batch_size=4", "trainer.max_epochs=2"]

    def read_as_released(_, media, count):
        if media.path.stem.endswith("_1"):
            raise Unreadable("cannot be decoded (not a TIFF file)")
        return store.read_frames(media, count)

    with monkeypatch.context() as patch:
        patch.setattr(PictureStore, "reading", "")
        patch.setattr(PictureStore, "read", read_as_released)
        before_step(patch, 4, crash)
        pame(*command, fails=True)
    begun = rows("run")[0]
    shutil.copytree("data/pictures", "whole")
    for path in Path("data/pictures").glob("*_0.png"):
        path.unlink()
    assert "the corpus has changed since" in pame(*command, fails=True)
    shutil.copytree("whole", "data/pictures", dirs_exist_ok=True)
    before_step(monkeypatch, 0, crash)
    pame(*command)
    assert (record("run")["turns_with_picture"], rows("run")[0]) == (record("run")["turns"], begun)
