"""What a real `chat` model says to messages that it has never seen.

No check here tells whether a reply makes sense. Each exchange is printed as JSON, for a blind reading.
It trains the demo, unless PAME_RUN names a finished run.
"""

import json
import os
import re
from collections import Counter
from pathlib import Path
from statistics import fmean

import pytest

from pame import Responder
from pame.sentence_models.linear import news_of
from pame.sentence_models.valence import VALENCE
from pame.training.demo import demo

pytestmark = pytest.mark.slow

MESSAGES = json.loads(Path(__file__).with_name("fresh_messages.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def responder(tmp_path_factory):
    if run := os.environ.get("PAME_RUN"):
        return Responder.load(run)
    print(*demo(folder := tmp_path_factory.mktemp("demo")), sep="\n")
    return Responder.load(folder / "finetune")


def user(text):
    return {"role": "user", "content": text}


def answer(responder, dialogues, **controls):
    replies = responder.reply_many(dialogues, **controls)
    for messages, reply in zip(dialogues, replies, strict=True):
        context = [message["content"] for message in messages]
        print(
            json.dumps({"asked": controls, "context": context, "reply": reply.text, "crisis": reply.crisis})
        )
    return [reply.text for reply in replies]


def open_with(responder, key, **controls):
    return answer(responder, [[user(text)] for text in MESSAGES[key]], **controls)


def percent(what, hits):
    print(f"\n{what}: {(share := 100 * fmean(hits)):.0f}%")
    return share


def test_replies_in_conversations_are_whole_and_follow_no_formula(responder):
    dialogues, replies = [[] for _ in MESSAGES["conversations"]], []
    for texts in zip(*MESSAGES["conversations"], strict=True):
        for messages, text in zip(dialogues, texts, strict=True):
            messages.append(user(text))
        for messages, reply in zip(dialogues, answer(responder, dialogues), strict=True):
            messages.append({"role": "assistant", "content": reply})
            replies.append(reply)
    words = [re.findall(r"[\w']+", reply.lower()) for reply in replies]
    phrases = [{" ".join(one[start : start + 3]) for start in range(len(one) - 2)} for one in words]
    [(commonest, _)] = Counter(phrase for one in phrases for phrase in one).most_common(1)
    assert percent(f"hold '{commonest}'", [commonest in one for one in phrases]) <= 20
    assert percent("end", [bool(re.search(r"[.!?]\W*$", reply)) for reply in replies]) >= 90


def test_an_intent_brings_questions_or_holds_them_back(responder):
    asking, holding = (
        open_with(responder, "openers", intent=one) for one in ("questioning", "acknowledging")
    )
    assert percent("questioning asks", ["?" in text for text in asking]) >= 85
    assert percent("acknowledging asks", ["?" in text for text in holding]) <= 20


def test_opposite_personas_get_different_replies(responder):
    lively, reserved = (open_with(responder, "openers", persona=one) for one in ("ESFP", "INTJ"))
    assert percent("differ", [a != b for a, b in zip(lively, reserved, strict=True)]) >= 85


def test_plain_news_is_seldom_given_the_opposite_feeling(responder):
    opposite = []
    for kind in ("good", "bad"):
        for text in MESSAGES[f"{kind}_news"]:
            [label] = responder.label([user(text)])
            print(f"{label.emotion}: {text}")
            opposite.append(VALENCE.get(label.emotion) == {"good": "bad", "bad": "good"}[kind])
    assert percent("opposite feeling", opposite) <= 5


def test_a_given_emotion_settles_what_kind_of_news_it_is(responder):
    names = ("joy", "sadness") if "joy" in responder.emotions else ("joyful", "sad")
    hits = [
        heard == kind
        for emotion, kind in zip(names, ("good", "bad"), strict=True)
        for heard in news_of(open_with(responder, "either", emotion=emotion))
    ]
    assert percent("follows the emotion", hits) >= 75
