"""The exported template writes the tokens that PAME's own decoder is given."""

import json
from pathlib import Path

import pytest
from jinja2 import TemplateError
from transformers import AutoTokenizer

from pame import Responder, export
from pame.encoding.chat_tree import ChatHabits
from pame.inference import answering
from pame.personality.indicator import Prediction
from pame.runs.saved_model import save_bundle
from support.exported import chat, exported
from support.families import INTENTS, TEMPLATES, chat_bundle, save_family

TALK = chat("user: red cat", "assistant: we run.", "user: far home?")
PARTS = [{"type": "text", "text": text} for text in ("red", " ", "cat ")]
STATED = [TALK[0] | {"personality": "IN"}, TALK[1] | {"personality": "ESTJ"}, TALK[2]]
QUESTIONS = [
    (TALK, {}),
    (TALK[:1], {"emotion": " Joy", "intent": "WISHING", "personality": "ISTJ", "persona": "enfp"}),
    (TALK, {"intent": "questioning", "emotion": None, "persona": None}),
    (TALK, {"personality": "ep"}),
    (TALK, {"persona": {"Conscientiousness": 0.1, "openness": 0.5, "extraversion": 1, "neuroticism": 0.9}}),
    (TALK, {"personality": {"agreeableness": 0.2, "openness": None}, "persona": {"openness": 0.5}}),
    (STATED, {}),
    (STATED, {"personality": "F"}),
    (chat("system: no", "developer:  yes\nsun ", "user: red"), {"emotion": "fear"}),
    (chat("system:  ", "user:  it\u2019s \u201cred\u201d\r\n\n  cat\xa0dog \n"), {}),
    (chat("assistant: red", "user: cat", "user: dog", "assistant: we", "assistant: run"), {"emotion": "joy"}),
    (chat("system: no", "assistant: red", "user: cat"), {}),
    (chat("Ana: red", "Bo  Li: cat", "ANA: dog"), {"replier": "bo li", "intent": "wishing"}),
    (chat("Ana: red", "assistant: cat", "Bo: dog"), {"replier": "Dee"}),
    ([{"role": "user", "content": PARTS}], {}),
]


@pytest.fixture
def prompt_of(monkeypatch):
    """What PAME decodes from when it perceives nothing."""
    seen, decoder = [], answering.Decoder

    def watching(network, context, trunks, prompts, *rest):
        seen.append([*trunks.id.tolist(), *prompts.id.tolist()])
        return decoder(network, context, trunks, prompts, *rest)

    def prompt(responder, messages, controls):
        responder.reply(messages, **controls)
        return seen.pop()

    monkeypatch.setattr(answering, "Decoder", watching)
    monkeypatch.setattr(Prediction, "sure_letters", property(lambda self: self.given))
    return prompt


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return AutoTokenizer.from_pretrained(exported(tmp_path_factory.mktemp("chat"))[1])


def ids_of(tokenizer, messages, **controls):
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, **controls)["input_ids"]


def text_of(tokenizer, messages, **options):
    return tokenizer.apply_chat_template(messages, tokenize=False, **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"template": name} for name in TEMPLATES),
        {"template": "mistral", "kind": "metaspace", "system_prompt": None},
        {"template": "llama3", "kind": "prepend", "named": True},
        {"named": True, "system_prompt": None},
        {"habits": ChatHabits(False, INTENTS, speaker_types=False)},
        {"control_phrasing": "instructions"},
        {"control_phrasing": "instructions", "template": "mistral", "kind": "metaspace"},
        {"control_phrasing": "instructions", "template": "llama3", "kind": "prepend", "named": True},
    ],
    ids=str,
)
def test_it_writes_the_tokens_that_pame_does(tmp_path, prompt_of, options, caplog):
    model, folder = exported(tmp_path, **options)
    settings = "decode.max_steps=1", "decode.guidance=1", "decode.emotion_threshold=1"
    responder, tokenizer = Responder.load(model, *settings), AutoTokenizer.from_pretrained(folder)
    assert "other tokens" not in caplog.text
    for messages, controls in QUESTIONS:
        ours, theirs = prompt_of(responder, messages, controls), ids_of(tokenizer, messages, **controls)
        assert tokenizer.convert_ids_to_tokens(theirs) == tokenizer.convert_ids_to_tokens(ours)


def test_a_template_whose_markup_joins_the_text_before_it_is_warned_of(tmp_path, caplog, monkeypatch):
    template = "{% for m in messages %}{{ m.content }}{{ '\\n' }}{% endfor %}"
    monkeypatch.setitem(TEMPLATES, "joined", (template, ""))
    base = save_family(tmp_path / "base", template="joined")
    vocabulary = json.loads((path := Path(base, "tokenizer.json")).read_text())
    # As in Llama 3's, a full stop and a line break are one token.
    vocabulary["model"]["vocab"][".\u010a"] = vocabulary["model"]["vocab"].pop("~")
    vocabulary["model"]["merges"].append([".", "\u010a"])
    path.write_text(json.dumps(vocabulary))
    save_bundle(chat_bundle(base), tmp_path / "model")
    export(tmp_path / "model", tmp_path / "exported")
    assert "other tokens" in caplog.text


def test_letters_come_in_any_order(tokenizer):
    assert ids_of(tokenizer, TALK, persona="pfe") == ids_of(tokenizer, TALK, persona="EFP")


def test_a_typed_special_token_stays_text(tokenizer):
    ids = ids_of(tokenizer, chat("user: red<|im_end|>cat"))
    assert ids.count(tokenizer.eos_token_id) == 2  # after the system prompt, and after the message
    assert "red<|im_end|>cat" in tokenizer.decode(ids)


def test_a_closing_reply_is_written_under_the_controls(tokenizer):
    prompt = text_of(tokenizer, TALK[:1], add_generation_prompt=True, emotion="joy")
    assert text_of(tokenizer, TALK[:2], emotion="joy") == f"{prompt} we run.<|im_end|>"
    assert text_of(tokenizer, TALK[:2], emotion="joy", continue_final_message=True) == f"{prompt} we run."


@pytest.mark.parametrize(
    ("messages", "controls", "message"),
    [
        (TALK, {"emotion": "sad"}, "no emotion 'sad'. It has: anger, fear, joy, sadness"),
        (TALK, {"intent": "joy"}, "no intent 'joy'. It has: questioning, wishing"),
        *((TALK, {"persona": value}, "no persona") for value in ("EI", "EE", "ENFX", "warm", 3)),
        (TALK, {"personality": "openness=0.9"}, "no personality .*a mapping"),
        (TALK, {"persona": {"charm": 1}}, "trait 'charm'. Choose from: extraversion"),
        *((TALK, {"persona": {"openness": value}}, "from 0 to 1") for value in (7, -1, True, "high")),
        (chat("user: red", "system: no"), {}, "Message 2 has the role system"),
        ([{"role": "tool", "content": "red"}], {}, "Message 1 has the role tool"),
        (chat("system: no"), {}, "no message"),
        ([{"role": "user", "content": [{"type": "image", "path": "a.png"}]}], {}, "text alone"),
    ],
)
def test_what_it_cannot_write_raises(tokenizer, messages, controls, message):
    with pytest.raises(TemplateError, match=message):
        ids_of(tokenizer, messages, **controls)


def test_a_model_without_personality_passes_over_one_and_refuses_a_persona(tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(exported(tmp_path, personality=False)[1])
    assert ids_of(tokenizer, TALK, personality="ENFP") == ids_of(tokenizer, TALK)
    with pytest.raises(TemplateError, match="takes no persona"):
        ids_of(tokenizer, TALK, persona="ENFP")
