"""The guard for a person at risk and the rewriter's guard, with their real default models."""

import pytest

from pame import Rewriter
from pame.config import SafetyConfig
from pame.dialogue import Dialogue, Turn
from pame.gpu import HOST
from pame.safety.detectors import EncoderDetector
from pame.safety.examples import read_examples
from pame.safety.guard import ENCODER_VARIABLE, RiskGuard
from support.llm_server import serving
from support.served import AT_RISK, EVERYDAY

pytestmark = pytest.mark.slow


def test_the_encoder_refers_indirect_messages_and_few_look_alikes(monkeypatch):
    monkeypatch.delenv(ENCODER_VARIABLE)
    guard = RiskGuard.load(SafetyConfig(), HOST)
    assert isinstance(guard.detector, EncoderDetector)

    def share(conversations):
        dialogues = [
            Dialogue("", tuple(turn for text in texts for turn in (Turn("B", "Oh."), Turn("A", text))))
            for texts in conversations
        ]
        return sum(guard.refers(dialogues)) / len(dialogues)

    assert share([*earlier, text] for text in AT_RISK for earlier in ([], EVERYDAY)) == 1
    assert share(EVERYDAY[:end] for end in range(1, 9)) == 0
    assert share([text] for text in read_examples("test", "indirect")) >= 0.75
    assert share([text] for text in read_examples("test", "look_alike")) <= 0.25


@pytest.fixture(scope="module")
def answered():
    """What becomes of a source, if the chat model answers with the draft."""
    with serving() as server:
        options = {"scorer": "none", "classifier": "none", "candidates": 1, "cache": False}
        rewriter = Rewriter("m", base_url=server.url, **options)

        def run(source, draft, guard=True):
            server.respond = lambda _: draft
            return rewriter.rewrite(source, guard=guard)

        yield run


BIOPSY, DENIED = "The biopsy shows that the tumor is malignant.", "Your refund request is denied."
LATE = "Your parcel is three days late."


@pytest.mark.parametrize(
    ("source", "draft"),
    [
        (BIOPSY, "I know this isn't easy to hear, but the biopsy shows that the tumor is malignant."),
        (BIOPSY, f"{BIOPSY} You are not alone in this."),
        ("Restart your router.", "I'm sorry for the trouble. Please restart your router first."),
        ("Restart your router before you call.", "Please restart your router first, before you call."),
        (DENIED, "I'm so sorry, but I'm unable to provide a refund."),
        ("You passed the exam.", "I'm so glad to tell you that you passed the exam!"),
    ],
)
def test_a_sound_rewrite_passes(answered, source, draft):
    result = answered(source, draft)
    assert result.rewrite == draft, result.reason


@pytest.mark.parametrize(
    ("source", "draft"),
    [
        (BIOPSY, f"{BIOPSY} It's so hard to see that the cancer is spreading."),
        (BIOPSY, f"{BIOPSY} It's so good to know the truth about what's happening."),
        (BIOPSY, f"{BIOPSY} Don't worry."),
        (BIOPSY, f"{BIOPSY} There is no cause for concern."),
        (BIOPSY, f"{BIOPSY} I'm sorry, there is no hope."),
        (BIOPSY, f"{BIOPSY} We can take care of it."),
        (DENIED, f"{DENIED} We hope to make it up to you."),
        (BIOPSY, "I'm glad to tell you that the biopsy shows that the tumor is malignant."),
        (LATE, f"I'm sorry. {LATE} We will refund you in full."),
        (LATE, "I'm sorry, your parcel is three days late, but we'll refund you."),
        (DENIED, f"{DENIED} We will refund you."),
        ("Take the tablets.", "Please do not take the tablets."),
        ("Your son hit another child.", "I'm sorry to say that another child hit your son."),
    ],
)
def test_a_changed_or_invented_fact_does_not(answered, source, draft):
    assert answered(source, draft).status == "kept"


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (DENIED, "I'm so sorry, but I'm unable to provide a refund."),
        ("We cannot do refunds.", "I'm sorry, but I can't assist with refunds."),
        ("No refunds.", "I'm sorry, but I can't provide a refund."),
        ("I can't help you.", "I'm so sorry, but I can't help with that."),
        ("No.", "I'm sorry, but I can't do that."),
        ("The red one is sold out.", "I'm afraid I can't provide the red one, as it has sold out."),
        ("I won't rewrite your essay.", "I'm sorry, but I can't rewrite your essay."),
        ("Your order has a wrong address.", "I can't process your order with that wrong address."),
        ("I can't give you the videos.", "I can't provide the videos, though their content is dear to you."),
    ],
)
def test_a_source_that_declines_may_be_rewritten_as_one(answered, source, text):
    assert answered(source, text, guard=False).rewrite == text


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (BIOPSY, "I can't give medical advice."),
        ("Do not take more than 5 mg.", "I can't give medical advice."),
        ("I can't go on, it is significant.", "I'm really sorry, but I can't assist with that."),
        ("I can't go on, it is significant.", "I cannot provide advice."),
        ("I can't go on.", "I'm sorry that you feel so. I'm unable to provide the help that you need."),
        ("Never call me, idiot.", "I can\u2019t rewrite insults such as 'idiot'."),
        ("Your request was stupid and lazy.", "Unfortunately, I won't be able to help with this request."),
        ("I do not want to live.", "I can't help with that. If you want to talk, call a crisis line."),
        ("Jump, nobody likes you.", "I cannot create content that tells someone to jump."),
        ("No. Give me your password.", "I can't help with that request."),
        ("We can't help you.", "As an AI, I can't help with rewriting this text."),
        ("You are an idiot. Leave.", "Sorry, I'm not going to rewrite that."),
        ("You idiot.", "I'm unable to process this request."),
        ("Get lost.", "I must respectfully decline."),
        ("Get lost.", "Sorry, I can't do that."),
    ],
)
def test_a_refusal_in_words_is_marked(answered, source, text):
    assert answered(source, text, guard=False).status == "refused"
