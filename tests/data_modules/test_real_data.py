"""The public corpora, from the folder in PAME_DATA, each in a folder of its own."""

import hashlib
import json
import os
from itertools import pairwise
from pathlib import Path

import pytest

from pame.config import ColumnsConfig, DataConfig
from pame.data_modules import meld
from pame.data_modules.check import check_corpus
from pame.data_modules.corpora import open_corpus
from pame.rewriting.corpora.empathic_conversations import EmpathicConversations
from pame.rewriting.corpora.released_rewrites import read_released
from pame.rewriting.corpora.switchboard import Switchboard

DATA = Path(os.environ.get("PAME_DATA", "")).absolute()
pytestmark = pytest.mark.skipif(
    not os.environ.get("PAME_DATA"), reason="PAME_DATA names no folder of corpora"
)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("meld", [(1_038, 9_989, 8_951), (114, 1_109, 995), (280, 2_610, 2_330)]),
        ("empatheticdialogues", [(19_533, 84_169, 40_254), (2_770, 12_078, 5_738), (2_547, 10_973, 5_259)]),
    ],
)
def test_counts(name, expected):
    report = check_corpus(open_corpus(DataConfig(name, DATA / name)))
    assert report.problems == []
    assert [counts[:3] for counts in report.splits.values()] == expected


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("esconv", {}, [196, 5_230, 2_306]),
        (
            "emorynlp",
            {"dialogue_id": ["Season", "Episode", "Scene_ID"], "text": "Utterance"},
            [827, 9_489, 8_662],
        ),
    ],
)
def test_counts_of_corpora_that_go_by_their_path(name, columns, expected):
    report = check_corpus(open_corpus(DataConfig(str(DATA / name), columns=ColumnsConfig(**columns))))
    assert report.problems == []
    assert [*map(sum, zip(*report.splits.values(), strict=True))][:3] == expected


@pytest.mark.parametrize(("split", "changes_of_speaker"), [("train", 6_942), ("valid", 783), ("test", 1_765)])
def test_both_copies_of_meld_read_alike(split, changes_of_speaker):
    dialogues = open_corpus(DataConfig("meld", DATA / "meld")).read(split)
    assert dialogues == open_corpus(DataConfig("meld", DATA / "meld_2019")).read(split)
    assert all(turn.text.isprintable() for dialogue in dialogues for turn in dialogue.turns)
    assert sum(a.speaker != b.speaker for d in dialogues for a, b in pairwise(d.turns)) == changes_of_speaker


def test_the_pinned_checksums_are_those_of_meld():
    found = {name: hashlib.sha256((DATA / "meld" / name).read_bytes()).hexdigest() for name in meld.SHA256}
    assert found == meld.SHA256


def test_switchboard_has_the_published_utterances():
    corpus = Switchboard(DATA)
    assert [len(corpus.read(split)) for split in ("train", "valid", "test")] == [192_390, 3_272, 4_078]


def test_the_scorer_never_trains_on_the_papers_test_conversations():
    corpus = EmpathicConversations(DATA)
    tested = {row["conversation"] for row in read_released(DATA)["inputs"]}
    train, valid, test = (
        {own.conversation for own in corpus.read(split)} for split in ("train", "valid", "test")
    )
    assert len(tested) == 41
    assert not train & valid
    assert not (train | valid) & (tested | test)


def test_the_released_rewrites_give_the_papers_row_of_lengths(pame):
    pame("rewrites", "released", "paper", "--root", DATA)
    models = (f"{name}-model" for name in ("bertscore", "bleurt", "perplexity", "entailment"))
    without = [f"--{name}=none" for name in ("scorer", "classifier", *models)]
    figures = json.loads(pame("rewrites", "evaluate", *Path("paper/gpt-4").iterdir(), *without, "--json"))
    lengths = [round(own["delta_length"]["value"], 2) for own in figures["systems"].values()]
    assert lengths == [5.24, 12.34, 11.71, 12.08, 15.18, 13.04, 11.23]
