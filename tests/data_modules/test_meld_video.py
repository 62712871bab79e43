import json
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from pame.config import DataConfig
from pame.data_modules import meld
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS
from pame.errors import UserError
from support.made_up import small
from support.made_up_media import MELD_FOLDERS, meld_members, tar_gz, write_meld


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    root = write_meld(tmp_path_factory.mktemp("MELD"))
    # A clip without a row, large enough for a download to break off in.
    (root / "train_splits/dia99_utt0.mp4").write_bytes(random.Random(0).randbytes(400_000))
    return root


@pytest.fixture
def root(release, tmp_path):
    return shutil.copytree(release, tmp_path / "root")


def contents(root=None, **settings):
    corpus = open_corpus(DataConfig("meld", root, **settings))
    turns = [turn for split in SPLITS for dialogue in corpus.read(split) for turn in dialogue.turns]
    return [(turn.emotion, turn.media and turn.media.path.read_bytes()) for turn in turns]


def write(root, members):
    for name, content in members.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


@pytest.mark.parametrize(
    ("clips", "tables"),
    [
        ("{folder}", "."),
        ("MELD.Raw/{folder}", "MELD.Raw"),
        ("MELD.Raw/{folder}", "."),
        ("{split}/{folder}", "."),
        ("MELD.Raw/{split}/{folder}", "MELD.Raw/{split}"),
        ("{split}", "."),
        ("videos/{folder}", "."),
    ],
)
def test_every_usual_layout_reads_alike(release, tmp_path, clips, tables):
    for split, folder in MELD_FOLDERS.items():
        shutil.copytree(release / folder, tmp_path / clips.format(split=split, folder=folder))
        shutil.copy(release / f"{split}_sent_emo.csv", tmp_path / tables.format(split=split))
    assert contents(tmp_path) == contents(release)
    assert all(clip for _, clip in contents(tmp_path))


def test_archives_are_unpacked_once_into_the_cache(release, tmp_path, cache):
    inner = write(tmp_path / "inner", meld_members(release))
    outer = write(tmp_path / "outer", {"MELD.Raw.tar.gz": tar_gz(meld_members(release))})
    for root in (inner, inner / "MELD.Raw", outer, outer / "MELD.Raw.tar.gz"):
        assert contents(root) == contents(release)
    assert len(list(cache.glob("meld/unpacked-*"))) == 2
    assert [path.name for path in outer.iterdir()] == ["MELD.Raw.tar.gz"]


def test_clips_may_lie_apart_from_the_tables(release, tmp_path):
    for table in release.glob("*.csv"):
        shutil.copy(table, tmp_path)
    assert not any(clip for _, clip in contents(tmp_path))
    assert contents(tmp_path, clips=release) == contents(release)
    with pytest.raises(UserError, match=r"data\.clips: there is no train_splits"):
        contents(tmp_path, clips=tmp_path)


def test_the_recut_test_clip_wins_and_stubs_are_ignored(root):
    folder = root / MELD_FOLDERS["test"]
    write(folder, {"final_videos_testdia0_utt1.mp4": b"recut", "._dia0_utt2.mp4": b"stub"})
    turns = open_corpus(DataConfig("meld", root)).read("test")[0].turns
    assert [turn.media.path.name for turn in turns[1:3]] == [
        "final_videos_testdia0_utt1.mp4",
        "dia0_utt2.mp4",
    ]


def test_check_names_lost_clips_and_lost_folders(pame, root):
    (root / "dev_splits_complete/dia1_utt3.mp4").unlink()
    shutil.rmtree(root / MELD_FOLDERS["test"])
    problems = "\n".join(json.loads(pame("data", "check", "meld", "--root", root, "--json"))["problems"])
    assert "dia1_utt3.mp4 (dialogue valid_dia1, turn 4): missing" in problems
    assert (
        f"8 of 8 clips or images are missing, such as dia0_utt0.mp4. PAME looked in {root}/output_rep"
        in problems
    )


def test_emptied_folders_are_not_taken_for_a_text_only_copy(pame, root):
    for path in root.rglob("*.mp4"):
        path.unlink()
    assert f"PAME looked in {root}/train_splits" in pame("features", "meld", "--root", root, fails=True)


def test_a_table_is_not_taken_for_the_archive(root):
    with pytest.raises(UserError, match="or the folder that holds"):
        contents(root / "train_sent_emo.csv")


def test_text_only_work_unpacks_nothing(pame, release, base, tmp_path, cache):
    tables = {table.name: table.read_bytes() for table in release.glob("*.csv")}
    root = write(tmp_path / "root", tables | {"MELD.Raw.tar.gz": tar_gz(meld_members(release))})
    pame("finetune", "meld", *small(base), "-c", "no_vision", f"data.root={root}")
    pame("evaluate", "checkpoints/meld")
    pame("baseline", "meld", f"model.base={base}", f"data.root={root}")
    assert not list(cache.rglob("*.mp4"))


def test_unpacking_writes_only_known_files_in_its_own_folder(release, tmp_path, cache):
    odd = {
        "../../escaped.txt": b"x",
        "../../train_splits/dia98_utt0.mp4": b"x",
        "train_splits/dia97_utt0.mp4": "../../elsewhere",
    }
    archive = write(tmp_path, {"a.tar.gz": tar_gz(meld_members(release) | odd)}) / "a.tar.gz"
    assert contents(archive) == contents(release)
    (folder,) = cache.glob("meld/unpacked-*")
    written = {
        path.relative_to(folder) for path in cache.rglob("*") if not path.is_dir() and path.name != ".lock"
    }
    expected = {path.relative_to(release) for path in release.rglob("*.*")}
    assert written == expected | {Path("train_splits/dia98_utt0.mp4")}


@pytest.mark.parametrize(
    "damage", [lambda whole: whole[:-30], lambda whole: whole[:9000] + b"oops" + whole[9004:]]
)
def test_a_damaged_archive_leaves_nothing(release, tmp_path, cache, damage):
    write(tmp_path, {"a.tar.gz": damage(tar_gz(meld_members(release)))})
    with pytest.raises(UserError, match=r"a\.tar\.gz is damaged"):
        contents(tmp_path / "a.tar.gz")
    assert not list(cache.rglob("*.mp4"))


class Ranges(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        self.send_response(416 if start >= len(server.content) else 206 if start else 200)
        self.send_header("Content-Length", str(len(server.content) - start))
        self.end_headers()
        self.wfile.write(server.content[start : server.cut_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(release, cache, monkeypatch):
    """Serves the video on loopback. The tables are in the cache already."""
    write(cache / "meld", {table.name: table.read_bytes() for table in release.glob("*.csv")})
    with HTTPServer(("127.0.0.1", 0), Ranges) as server:
        server.content, server.starts = tar_gz(meld_members(release)), []
        server.resumes, server.cut_at = True, None
        for name in ("URL", "VIDEO_URL"):
            monkeypatch.setattr(meld, name, f"http://127.0.0.1:{server.server_port}/MELD.Raw.tar.gz")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_continues(pame, server, release, cache, resumes):
    server.resumes, server.cut_at = resumes, 300_000
    assert "The same command continues" in pame("data", "download", "meld", "--video", fails=True)
    assert not any(clip for _, clip in contents())
    server.cut_at = None
    for _ in range(2):
        assert pame("data", "download", "meld", "--video") == f"{cache / 'meld'}\n"
    assert [start > 200_000 for start in server.starts] == [False, resumes]
    assert contents() == contents(release)
    assert not list(cache.rglob("*.tar.gz*"))


def test_a_download_that_was_whole_is_not_repeated(pame, server, release, cache):
    write(cache / "meld/download", {"MELD.Raw.tar.gz.partial": server.content})
    pame("data", "download", "meld", "--video")
    assert (server.starts, contents()) == ([len(server.content)], contents(release))


def test_a_damaged_download_stops_no_other_command(pame, server):
    server.content = server.content[:-30]
    assert "is damaged" in pame("data", "download", "meld", "--video", fails=True)
    assert not any(clip for _, clip in contents())
