import hashlib
import io
import socket
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pame.config import DataConfig
from pame.data_modules import download, empathetic_dialogues, meld
from pame.data_modules.check import check_corpus
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS
from pame.errors import UserError
from pame.rewriting.corpora import empathic_conversations, switchboard
from support.made_up import small
from support.made_up_raters import write_corpora

MELD = b"Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\nI won!,Ana,joy,0,0\nGood.,Ben,joy,0,1\n"
ED = (
    b"conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags\n"
    b"c,1,proud,A race.,3,I won!,,\nc,2,proud,A race.,8,Good.,,\n"
)
ED_FILES = {f"empatheticdialogues/{split}.csv": ED for split in SPLITS}
FIRST_FILE = {"meld": "train_sent_emo.csv", "empatheticdialogues": "ed.tar.gz"}


def archive(members, **options):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", **options) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(name := self.path.lstrip("/"))
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.cut_at])

    def log_message(self, *args):
        pass


def point_at(monkeypatch, port):
    monkeypatch.setattr(meld, "URL", f"http://127.0.0.1:{port}")
    monkeypatch.setattr(empathetic_dialogues, "URL", f"http://127.0.0.1:{port}/ed.tar.gz")


def pin(monkeypatch, content):
    monkeypatch.setattr(empathetic_dialogues, "SHA256", hashlib.sha256(content).hexdigest())


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path, cache):
    """Serves both corpora on loopback in place of their real addresses, with `tmp_path` as the cache."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = dict.fromkeys(meld.SHA256, MELD) | {"ed.tar.gz": archive(ED_FILES)}
        server.asked, server.cut_at = [], None
        point_at(monkeypatch, server.server_port)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("PAME_CACHE", str(tmp_path))
        monkeypatch.setattr(meld, "SHA256", dict.fromkeys(meld.SHA256, hashlib.sha256(MELD).hexdigest()))
        pin(monkeypatch, server.files["ed.tar.gz"])
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def cached(folder):
    return sorted(path.name for path in folder.rglob("*") if path.parent != folder and path.name != ".lock")


def first_text(name, split="train"):
    return open_corpus(DataConfig(name)).read(split)[0].turns[0].text


@pytest.mark.parametrize(("name", "requests"), [("meld", 3), ("empatheticdialogues", 1)])
def test_a_corpus_downloads_once_with_progress_on_standard_error(server, capsys, name, requests):
    assert open_corpus(DataConfig(name)).labels
    assert server.asked == []
    assert [first_text(name, split) for split in SPLITS] == ["I won!"] * 3
    assert len(server.asked) == requests
    output = capsys.readouterr()
    assert output.out == ""
    assert "100%" in output.err


@pytest.mark.parametrize("name", FIRST_FILE)
@pytest.mark.parametrize(
    ("fault", "message"),
    [("absent", "HTTP 404"), ("cut", "broke|checksum|damaged"), ("other", "checksum|damaged")],
)
def test_a_failed_download_leaves_nothing_and_can_be_repeated(server, tmp_path, name, fault, message):
    whole = server.files
    server.files = {"absent": {}, "cut": whole, "other": whole | {FIRST_FILE[name]: b"<p>Log in</p>"}}[fault]
    server.cut_at = 60 if fault == "cut" else None
    with pytest.raises(UserError, match=message):
        first_text(name)
    assert cached(tmp_path) == []
    server.files, server.cut_at = whole, None
    assert first_text(name) == "I won!"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive({"train.csv": ED, "valid.csv": ED}), "lacks test.csv"),
        (archive(ED_FILES, compresslevel=0).replace(b"I won!", b"I wan!"), "CRC"),
        (archive(ED_FILES)[:-20], "damaged"),
    ],
    ids=["incomplete", "changed-byte", "cut"],
)
def test_an_archive_is_verified_by_its_content(server, monkeypatch, tmp_path, content, message):
    pin(monkeypatch, content)
    server.files["ed.tar.gz"] = content
    with pytest.raises(UserError, match=message):
        first_text("empatheticdialogues")
    assert cached(tmp_path) == []


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_archive_with_one_other_word_is_refused(server, tmp_path, by_hand):
    other = archive({name: ED.replace(b"won", b"ran") for name in ED_FILES})
    if by_hand:
        (tmp_path / "empatheticdialogues").mkdir()
        (tmp_path / "empatheticdialogues/ed.tar.gz").write_bytes(other)
    else:
        server.files["ed.tar.gz"] = other
    with pytest.raises(UserError, match="wrong checksum"):
        first_text("empatheticdialogues")
    assert cached(tmp_path) == ["ed.tar.gz"] * by_hand


def test_only_the_wanted_members_are_extracted(server, monkeypatch, tmp_path):
    server.files["ed.tar.gz"] = archive(
        ED_FILES | {"../outside.txt": b"x", "empatheticdialogues/notes": b"x"}
    )
    pin(monkeypatch, server.files["ed.tar.gz"])
    first_text("empatheticdialogues")
    assert cached(tmp_path) == ["test.csv", "train.csv", "valid.csv"]


@pytest.mark.parametrize("name", FIRST_FILE)
def test_without_a_network_one_message_says_what_to_put_where(server, monkeypatch, tmp_path, name):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        point_at(monkeypatch, port := unanswered.getsockname()[1])
        (problem,) = check_corpus(open_corpus(DataConfig(name))).problems
        assert str(tmp_path / name) in problem
        assert "data.root" in problem
        for file, content in server.files.items():
            if f"http://127.0.0.1:{port}/{file}" in problem:
                (tmp_path / name / file).write_bytes(content)
        assert check_corpus(open_corpus(DataConfig(name))).readable


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        point_at(monkeypatch, silent.getsockname()[1])
        with pytest.raises(UserError, match="Cannot download"):
            first_text("meld")


def test_a_file_put_in_the_cache_by_hand_is_kept(server, tmp_path):
    (tmp_path / "meld").mkdir()
    (tmp_path / "meld" / "train_sent_emo.csv").write_bytes(MELD.replace(b"I won!", b"Mine."))
    assert [first_text("meld", split) for split in ("test", "train")] == ["I won!", "Mine."]


def test_a_cache_that_cannot_be_made_names_the_variable(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PAME_CACHE", str(tmp_path / "file"))
    with pytest.raises(UserError, match="Set PAME_CACHE"):
        first_text("meld")


@pytest.mark.parametrize(("name", "requests"), [("meld", 3), ("empatheticdialogues", 1)])
def test_ranks_that_start_together_download_once(server, name, requests):
    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(first_text, [name] * 4)) == ["I won!"] * 4
    assert len(server.asked) == requests


def test_prepare_leaves_nothing_for_training_to_download(server, pame, base, hung_all_reduce):
    assert "meld is not downloaded yet" in pame("doctor", "--timeout=0", fails=True, output=True)
    pame("prepare", "meld", f"model.base={base}")
    assert len(server.asked) == 3
    assert "meld has 1 train, 1 valid, 1 test" in pame("doctor", "--timeout=0", fails=True, output=True)
    pame("finetune", "meld", *small(base))
    assert len(server.asked) == 3


def test_the_raters_corpora_are_fetched_once_and_checked(server, monkeypatch, tmp_path):
    own, address = write_corpora(tmp_path / "own"), f"http://127.0.0.1:{server.server_port}"
    files = {name: (own / name).read_bytes() for name in empathic_conversations.SHA256}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as zipped:
        for name, content in files.items():
            zipped.writestr(f"wassa2023/{name}", content)
    turns = {f"corpus/swda_data/{p.parent.name}/{p.name}": p.read_bytes() for p in own.glob("*/*.txt")}
    server.files |= {"wassa.zip": packed.getvalue(), "swda.tar.gz": archive(turns)}
    monkeypatch.setattr(empathic_conversations, "URL", f"{address}/wassa.zip")
    monkeypatch.setattr(switchboard, "URL", f"{address}/swda.tar.gz")
    corpora = empathic_conversations.EmpathicConversations, switchboard.Switchboard
    for corpus, message in zip(corpora, ("wrong checksum", "not 4,078"), strict=True):
        with pytest.raises(UserError, match=message):
            corpus(None).read("test")
    monkeypatch.setattr(
        empathic_conversations, "SHA256", {n: hashlib.sha256(c).hexdigest() for n, c in files.items()}
    )
    monkeypatch.setattr(switchboard, "PUBLISHED", {"test": len(switchboard.Switchboard(own).read("test"))})
    for corpus in corpora * 2:
        assert corpus(None).read("test") == corpus(own).read("test")
    assert server.asked == ["wassa.zip", "swda.tar.gz", "wassa.zip"]
