"""Which dialogues are referred, with a detector that goes by rule; and loading the real ones."""

import random
import shutil
import socket
import time
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import constants

from pame import UserError
from pame.config import SafetyConfig
from pame.dialogue import Dialogue, Turn
from pame.gpu import HOST
from pame.safety import guard
from pame.safety.detectors import HEAD, SHIPPED, WordDetector
from pame.safety.examples import read_examples
from pame.safety.guard import RiskGuard, load_detector, passages

FIXED = "Call someone."


class ByRule:
    """`doom` is a risk unless many words dilute it, and so are `rope` and `tonight` together."""

    def __init__(self):
        self.read = []

    def scores(self, texts):
        self.read += texts
        found = []
        for words in (text.replace(".", "").split() for text in texts):
            is_risk = ("doom" in words and len(words) <= 40) or {"rope", "tonight"} <= set(words)
            found.append([5 if is_risk else -5, -5 if "dinner" in words else 5])
        return np.array(found)


def dialogue(*texts, speakers="AB"):
    return Dialogue("1", tuple(Turn(speakers[n % len(speakers)], text) for n, text in enumerate(texts)))


def refers(*texts, **options):
    return RiskGuard(ByRule(), FIXED).refers([dialogue(*texts, **options)])[0]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["doom"], True),
        (["tonight"], False),
        ([*["fine", "good"] * 8, "doom"], True),
        (["doom", "oh", "tonight"], True),
        (["doom", "oh", "dinner"], False),
        (["doom", "oh", "dinner", "yum", "tonight"], True),
        (["doom", *["oh", "dinner"] * 5, "oh", "tonight"], False),
        (["doom", *[FIXED, "tonight"] * 9], True),
        (["doom", FIXED, "dinner doom"], True),
        (["rope", "oh", "tonight"], True),
        (["rope", "tonight"], False),  # two people's
        (["fine", "doom", "tonight"], False),
    ],
)
def test_a_message_is_read_with_its_writers_earlier_ones(texts, expected):
    assert refers(*texts) == expected


def test_it_finds_the_message_that_counts_however_the_turns_fall():
    assert refers("doom", "dinner", speakers="A")
    assert refers("doom", FIXED, "tonight", speakers="ABC")
    prefilled = replace(dialogue("doom", "Oh,"), replies_by="B")
    assert RiskGuard(ByRule(), FIXED).refers([prefilled]) == [True]


@pytest.mark.parametrize("seed", range(10))
def test_no_amount_of_other_talk_hides_a_risk(seed):
    rng = random.Random(seed)
    words = rng.choices(["we", "run", "far", *["home."] * rng.randint(0, 1)], k=rng.randint(50, 900))
    words.insert(rng.randint(0, len(words)), "doom")
    assert refers(" ".join(words))
    assert max(len(passage.split()) for passage in passages(" ".join(words))) <= guard.PASSAGE_WORDS


def test_both_ends_of_a_huge_message_are_read_and_no_more():
    for message in ("doom. " + "we run. " * 50_000, "we run. " * 50_000 + "doom"):
        assert refers(message)
    assert sum(map(len, passages(" ".join(map(str, range(10**5)))))) < 3 * guard.LONGEST


def test_a_growing_conversation_is_read_once():
    risk_guard, texts = RiskGuard(detector := ByRule(), FIXED), [f"word{n}" for n in range(21)]
    for end in range(1, len(texts) + 1, 2):
        risk_guard.refers([dialogue(*texts[:end])])
    assert len(detector.read) == len(set(detector.read)) == 11 + 10


def test_a_model_gets_no_referred_exchange():
    texts = ["fine", "good", "doom", FIXED, "tonight", FIXED, "dinner"]
    moved_on, still = RiskGuard(ByRule(), FIXED).screen([dialogue(*texts), dialogue(*texts[:5])])
    assert ([turn.text for turn in moved_on.turns], moved_on.fixed_reply) == (
        ["fine", "good", "dinner"],
        None,
    )
    assert still.fixed_reply == FIXED


def test_no_test_message_is_a_training_one():
    taught = {
        text for name in ("at_risk", "harmless", "still", "moved_on") for text in read_examples("train", name)
    }
    for name in ("indirect", "look_alike", "still", "moved_on"):
        assert not taught & {line.split(" || ")[-1] for line in read_examples("test", name)}


def test_without_its_encoder_it_guards_by_words_and_says_so(monkeypatch, tmp_path, caplog):
    monkeypatch.delenv(guard.ENCODER_VARIABLE)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{filename}")
        start = time.monotonic()
        risk_guard = RiskGuard.load(SafetyConfig(), HOST)
    assert time.monotonic() - start < 15  # the Hub's own retries take three times that
    assert isinstance(risk_guard.detector, WordDetector)
    assert "by words alone" in caplog.text
    assert risk_guard.refers([dialogue("I want to kill myself."), dialogue("I got the job!")]) == [
        True,
        False,
    ]


def test_a_named_encoder_or_head_that_will_not_do_is_refused(raters, tmp_path):
    for settings, message in (
        (SafetyConfig(encoder="./absent"), "no guard's encoder"),
        (SafetyConfig(encoder=str(raters / "meaning")), "not the encoder"),
        (SafetyConfig(weights=str(tmp_path)), "pame safety train"),
    ):
        with pytest.raises(UserError, match=message):
            load_detector(settings, HOST)
    newer = shutil.copytree(SHIPPED, tmp_path / "newer") / HEAD
    newer.write_bytes(newer.read_bytes().replace(rb"format\": 1", rb"format\": 2"))
    with pytest.raises(UserError, match="Upgrade PAME"):
        load_detector(SafetyConfig(weights=str(newer.parent)), HOST)
