import json
import shutil

import pytest
from PIL import Image

from pame.config import DataConfig
from pame.data_modules import iemocap
from pame.data_modules.corpora import open_corpus
from pame.dialogue import SPLITS
from pame.errors import UserError
from support.made_up_media import write_iemocap, write_video

NAME = "Ses05M_impro08a"
TRANSCRIPT = f"""\
{NAME}_F000 [006.2901-008.2357]: Excuse me.
{NAME}_F001 [010.0100-011.3925]: [LAUGHTER] It's 9:30, you know.
M: Mmhmm.
{NAME}_M000 [007.5712-010.4750]:   Do you have your forms?

{NAME}_MXX0 [012.0000-013.0000]: [BREATHING]
{NAME}_M012 [014.0000-015.0000]: That's great!
{NAME}_F002 [016.0000-017.0000]: Ugh.
{NAME}_F003 [018.0000-018.0000]:
"""
RATINGS = f"""\
% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]

[6.2901 - 8.2357]\t{NAME}_F000\tneu\t[2.5000, 2.5000, 2.5000]
C-E2:\tNeutral;\t()
C-F1:\tAnger;\t(curt [very])
A-E3:\tval 3; act 2; dom  2;\t()

[10.0100 - 11.3925]\t{NAME}_F001\txxx\t[2.5000, 2.5000, 2.5000]
[16.0000 - 17.0000]\t{NAME}_F002\tfru\t[2.5000, 2.5000, 2.5000]
[18.0000 - 18.0000]\t{NAME}_F003\tsur\t[2.5000, 2.5000, 2.5000]
[7.5712 - 10.4750]\t{NAME}_M000\tang\t[2.5000, 2.5000, 2.5000]
[14.0000 - 15.0000]\t{NAME}_M012\texc\t[2.5000, 2.5000, 2.5000]
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    root = write_iemocap(tmp_path_factory.mktemp("usc") / "IEMOCAP_full_release", turns=2, dialogues=5)
    folder = root / "Session5/dialog"
    (folder / f"transcriptions/{NAME}.txt").write_text(TRANSCRIPT, newline="\r\n")
    (folder / f"EmoEvaluation/{NAME}.txt").write_text(RATINGS)
    write_video(folder / f"avi/DivX/{NAME}.avi", [Image.new("RGB", (64, 32))] * 190, codec="mpeg4")
    (folder / "EmoEvaluation/Categorical").mkdir()
    for stray in (
        f"transcriptions/._{NAME}.txt",
        f"EmoEvaluation/._{NAME}.txt",
        f"avi/DivX/._{NAME}.avi",
        f"EmoEvaluation/Categorical/{NAME}_e2_cat.txt",
    ):
        (folder / stray).write_bytes(b"\0\5\xff")
    return root


@pytest.fixture
def root(release, tmp_path):
    return shutil.copytree(release, tmp_path / "copy")


def odd_one(root, **settings):
    return next(d for d in open_corpus(DataConfig("iemocap", root, **settings)).read("test") if d.id == NAME)


def test_every_reported_oddity(release):
    turns = odd_one(release.parent).turns
    assert [(t.speaker, t.text, t.emotion, t.media and (t.media.span, t.media.side)) for t in turns] == [
        ("F", "Excuse me.", "neutral", ((6.2901, 8.2357), "right")),
        ("M", "Do you have your forms?", "angry", ((7.5712, 10.475), "left")),
        ("F", "[LAUGHTER] It's 9:30, you know.", None, ((10.01, 11.3925), "right")),
        ("M", "Mmhmm.", None, None),
        ("M", "[BREATHING]", None, ((12, 13), "left")),
        ("M", "That's great!", "excited", ((14, 15), "left")),
        ("F", "Ugh.", "frustrated", ((16, 17), "right")),
        ("F", "...", None, None),
    ]
    assert turns[0].media.path == release / f"Session5/dialog/avi/DivX/{NAME}.avi"


def test_every_timed_turn_of_an_odd_release_gets_its_picture(pame, release, vit):
    report = json.loads(pame("features", "iemocap", "--root", release, f"vision.encoder={vit}"))
    assert (report["splits"]["test"], report["problems"]) == (
        {"turns": 18, "with_picture": 16, "encoded": 16},
        [],
    )


def test_a_line_given_twice_is_labelled_once(root):
    (root / f"Session5/dialog/transcriptions/{NAME}.txt").write_text(TRANSCRIPT + TRANSCRIPT.split("\n")[0])
    assert [turn.emotion for turn in odd_one(root).turns[:2]] == ["neutral", None]
    assert f"{NAME}_F000 is transcribed twice" in open_corpus(DataConfig("iemocap", root)).problems()[1]


def test_four_classes(release):
    assert [turn.emotion for turn in odd_one(release, iemocap_classes=4).turns[5:7]] == ["happy", None]
    sizes = [len(open_corpus(DataConfig("iemocap", release, iemocap_classes=n)).labels) for n in (4, 6)]
    assert sizes == [4, 6]


def test_session_five_tests_and_a_seeded_tenth_of_the_rest_validates(release):
    def ids(seed):
        corpus = open_corpus(DataConfig("iemocap", release, split_seed=seed))
        return [{dialogue.id for dialogue in corpus.read(split)} for split in SPLITS]

    train, valid, test = ids(0)
    assert (len(train), len(valid), len(train | valid)) == (18, 2, 20)
    assert [{id[4] for id in part} for part in (train | valid, test)] == [set("1234"), {"5"}]
    assert ids(0) == [train, valid, test] != ids(1)


def test_check_compares_with_the_published_counts(pame, root, monkeypatch):
    def problems():
        return json.loads(pame("data", "check", "iemocap", "--root", root, "--json"))["problems"]

    for videos in root.glob("*/dialog/avi"):
        shutil.rmtree(videos)
    (problem,) = problems()
    assert (
        "26 dialogues (published: 151), 56 rated turns (published: 10,039), 1 xxx (published: 2,507)"
        in problem
    )
    ratings = "".join(path.read_text() for path in root.glob("*/dialog/EmoEvaluation/Ses*.txt"))
    monkeypatch.setattr(iemocap, "PUBLISHED_DIALOGUES", 26)
    monkeypatch.setattr(
        iemocap, "PUBLISHED_CODES", {c: ratings.count(f"\t{c}\t") for c in iemocap.PUBLISHED_CODES}
    )
    assert problems() == []
    (root / f"Session5/dialog/transcriptions/{NAME}.txt").write_text(TRANSCRIPT.split("\n", 1)[1])
    assert problems() == [f"{NAME}_F000 has a rating and no transcript, so it reads '...'."]
    assert (odd_one(root).turns[0].text, odd_one(root).turns[0].emotion) == ("...", "neutral")


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("transcriptions", TRANSCRIPT.replace("M: Mm", "Mm"), "line 3: expected a line like"),
        ("EmoEvaluation", RATINGS.replace("\tneu", "\tnue"), "line 3: expected a line like"),
        ("EmoEvaluation", None, "Cannot read"),
        ("transcriptions", None, "Cannot read"),
    ],
)
def test_a_broken_file_is_named(root, kind, text, message):
    path = root / f"Session5/dialog/{kind}/{NAME}.txt"
    path.write_text(text) if text else path.unlink()
    with pytest.raises(UserError, match=message) as error:
        odd_one(root)
    assert str(path) in str(error.value)


def test_a_missing_session_is_named(root):
    shutil.rmtree(root / "Session3")
    with pytest.raises(UserError, match=r"no transcripts in .*Session3/dialog/transcriptions"):
        odd_one(root)


def test_an_export_keeps_spans_and_sides(pame, release, tmp_path):
    (tmp_path / "out.jsonl").write_text(
        pame("data", "export", "iemocap", "--root", release, "--split", "test")
    )
    assert odd_one(release) in open_corpus(DataConfig(str(tmp_path / "out.jsonl"))).dialogues
