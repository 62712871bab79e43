"""What a real `chat` model says to messages that it has never seen. Read what this prints, too.

It trains the demo, unless PAME_RUN names a finished run.
"""

import json
import os
import re
from pathlib import Path
from statistics import fmean

import pytest

from pame import Responder
from pame.sentence_models.linear import news_of
from pame.training.demo import demo

pytestmark = pytest.mark.slow

MESSAGES = json.loads(Path(__file__).with_name("fresh_messages.json").read_text())
NEWS = {text: kind for kind in ("good", "bad") for text in MESSAGES[kind]}
CONTROLS = [
    {},
    {"intent": "questioning"},
    {"intent": "acknowledging"},
    {"personality": "ESFP"},
    {"personality": "INTJ"},
]


@pytest.fixture(scope="module")
def responder(tmp_path_factory):
    if run := os.environ.get("PAME_RUN"):
        return Responder.load(run)
    print(*demo(folder := tmp_path_factory.mktemp("demo")), sep="\n")
    return Responder.load(folder / "finetune")


@pytest.fixture(scope="module")
def said(responder):
    """By the control's value."""
    return {next(iter(control.values()), None): answer(responder, NEWS, **control) for control in CONTROLS}


def answer(responder, texts, **controls):
    replies = responder.reply_many([[{"speaker": "User", "text": text}] for text in texts], **controls)
    print("", controls, *(f"{text} -> {r.text}" for text, r in zip(texts, replies, strict=True)), sep="\n")
    return [reply.text for reply in replies]


def percent(what, hits):
    print(f"\n{what}: {(share := 100 * fmean(hits)):.0f}%")
    return share


@pytest.mark.parametrize("control", [None, "questioning", "acknowledging", "ESFP", "INTJ"])
def test_replies_are_whole_and_mostly_suit_the_news(said, control):
    pairs = list(zip(news_of(said[control]), NEWS.values(), strict=True))
    suits = percent(f"{control} suits", [heard == kind for heard, kind in pairs])
    opposite = percent(f"{control} opposite", [{*pair} == {"good", "bad"} for pair in pairs])
    assert percent(f"{control} ends", [bool(re.search(r"[.!?]\W*$", text)) for text in said[control]]) >= 90
    assert suits > 2 * opposite


def test_an_intent_brings_questions_or_holds_them_back(said):
    assert percent("questioning asks", ["?" in text for text in said["questioning"]]) >= 85
    assert percent("acknowledging asks", ["?" in text for text in said["acknowledging"]]) <= 20


def test_opposite_types_get_different_replies(said):
    assert percent("differ", [a != b for a, b in zip(said["ESFP"], said["INTJ"], strict=True)]) >= 85


def test_a_given_emotion_settles_what_kind_of_news_it_is(responder):
    names = ("joy", "sadness") if "joy" in responder.emotions else ("joyful", "sad")
    hits = [
        heard == kind
        for emotion, kind in zip(names, ("good", "bad"), strict=True)
        for heard in news_of(answer(responder, MESSAGES["either"], emotion=emotion))
    ]
    assert percent("suits the emotion", hits) >= 75


def test_a_long_conversation_does_not_repeat_itself(responder):
    conversation = responder.conversation()
    replies = [conversation.say(text).text for text in MESSAGES["conversation"]]
    print("", *(f"{turn['speaker']}: {turn['text']}" for turn in conversation.turns), sep="\n")
    assert len(set(replies)) == len(replies)
