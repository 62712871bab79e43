"""`intent`, `persona`, `replier` and `system`, by every way to ask."""

import json
import random
from pathlib import Path

import pytest

from pame import Responder, UserError
from pame.personality.indicator import SURE, Indicator, Prediction
from support.files import parse_lines, read_lines, write_lines
from support.made_up import write_corpus
from support.served import INTENTS, said, save_chat_model, save_model, sentence

TURNS = said("red cat", "we run", "far home", speakers=["Ana", "Bo", "Cy"])
SCORES = {"extraversion": 0.9, "agreeableness": 0.2, "neuroticism": 0.7}
ASKED = [
    {"intent": "Questioning"},
    {"persona": "intj"},
    {"persona": SCORES},
    {"replier": "ana"},
    {"system": "we run\nfar"},
    {"intent": "wishing", "persona": "EF", "replier": "Dee", "system": "no"},
]


@pytest.fixture(scope="module")
def model(tmp_path_factory, base):
    return save_chat_model(tmp_path_factory.mktemp("chat"), base)


@pytest.fixture(scope="module")
def responder(model):
    return Responder.load(model, "decode.max_steps=8", device="cpu")


@pytest.fixture(scope="module")
def paper(tmp_path_factory, base):
    return save_model(tmp_path_factory.mktemp("paper"), base)


def brief(reply):
    return reply.text, reply.controls, reply.cut_off


def generated(pame, model, dialogues, *settings):
    rows = parse_lines(pame("generate", model, write_lines("in.jsonl", dialogues), *settings))
    return [(row["reply"], row["controls"], row["cut_off"]) for row in rows]


@pytest.mark.parametrize("asked", ASKED)
def test_an_option_changes_the_reply_alike_by_every_way_to_ask(pame, model, responder, asked):
    expected, dialogue = brief(responder.reply(TURNS, **asked)), {"turns": TURNS, **asked}
    assert expected[0] != responder.reply(TURNS).text
    replies = [
        responder.reply(dialogue),
        responder.reply({key.upper(): value for key, value in dialogue.items()}),
        *responder.reply_many([TURNS], **asked),
        responder.candidates(TURNS, 2, **asked)[0],
        responder.candidates(dialogue, 2)[0],
        responder.stream(TURNS, **asked).finish(),
        responder.stream(dialogue).finish(),
        responder.conversation(TURNS[:-1], **asked).say(**TURNS[-1]),
        responder.conversation(TURNS[:-1]).say(**TURNS[-1], **asked),
        responder.conversation(dialogue | {"turns": TURNS[:-1]}).say(**TURNS[-1]),
    ]
    assert [*map(brief, replies)] == [expected] * len(replies)
    assert generated(pame, model, [dialogue], "decode.max_steps=8") == [expected]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"guidance": 2.0},
        {"num_beams": 3, "length_penalty": 2.0},
        {"top_k": 3, "min_steps": 5},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "emotion_threshold": 0.0},
    ],
)
def test_each_dialogue_of_a_batch_has_its_own_controls(pame, model, responder, options):
    dialogues = [{"turns": said("red " * n, "no"), **keys} for n, keys in enumerate([{}, *ASKED], start=1)]
    alone = [brief(responder.reply(dialogue, **options)) for dialogue in dialogues]
    assert [*map(brief, responder.reply_many(dialogues, **options))] == alone
    assert [brief(responder.stream(dialogue, **options).finish()) for dialogue in dialogues] == alone
    settings = [f"decode.{key}={value}" for key, value in (options | {"max_steps": 8}).items()]
    assert generated(pame, model, dialogues, *settings) == alone


def test_a_reply_names_its_controls_and_an_option_beats_a_key(responder):
    options = {"emotion": "joy", "intent": "consoling", "persona": "IN", "replier": "Ana"}
    reply = responder.reply({"turns": TURNS, **ASKED[-1]}, system="yes", **options)
    assert reply.controls == options
    assert reply == responder.reply(TURNS, system="yes", **options)
    assert (responder.intents, responder.takes_persona) == (INTENTS, True)


def test_a_replier_is_read_as_a_speaker_is(responder):
    turns = said("red", "no", "yes", "we", speakers=["O\u2019Neil", 2.0, "Bo", "Cy"])
    for given, name in (("o\u2019neil ", "O'Neil"), (2.0, "2"), (None, "Bo")):
        assert responder.reply(turns, replier=given).controls["replier"] == name
        assert responder.reply({"turns": turns, "replier": given}).controls["replier"] == name


@pytest.mark.parametrize("named", [True, False])
def test_a_cached_conversation_equals_one_computed_afresh(tmp_path, base, named):
    """256 positions make the window move every few turns."""
    responder = Responder.load(save_chat_model(tmp_path, base, named, positions=256), "decode.max_steps=4")
    rng, conversation, options = random.Random(0), responder.conversation(), {}
    choices = {
        "system": [None, "red", "we run\nfar home"],
        "replier": [None, "Bo", "Cy", "User"],
        "intent": [None, *INTENTS],
        "persona": [None, "EF"],
        "personality": [None, "INTJ"],
    }
    for _ in range(40):
        options |= {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.25}
        turn = {"speaker": "User", "text": sentence(rng, 4)}
        afresh = responder.reply([*conversation.turns, turn], **options)
        cached = conversation.say(**turn, **options)
        assert brief(cached) == brief(afresh)
        assert cached.emotion_probabilities == pytest.approx(afresh.emotion_probabilities, abs=1e-4)
    assert len(conversation._cache.turns) < len(conversation.turns) / 3


def test_with_the_replier_the_papers_model_answers_as_evaluate_does(pame, finetune, corpus):
    turns = said("red cat", "we run", "far home", "no rain", "yes", "sun", "dog", speakers="ABC")
    write_lines(write_corpus(corpus) / "test.jsonl", [{"id": "d", "turns": turns}])
    finetune("trainer.max_epochs=1")
    save_model(Path("run/model"), json.loads(Path("run/model/model.json").read_text())["settings"]["base"])
    pame("evaluate", "run")
    [file] = [path for path in Path("run").rglob("*.jsonl") if "test" in str(path)]
    responder, written = Responder.load("run"), [row["reply"] for row in read_lines(file)]
    stops = range(1, len(turns))
    assert [responder.reply(turns[:stop], replier=turns[stop]["speaker"]).text for stop in stops] == written
    assert [responder.reply(turns[:stop]).text for stop in stops] != written


def test_the_persona_mirrors_a_given_type_whole_and_a_guess_only_where_sure(responder, monkeypatch):
    def guess(*chances):
        monkeypatch.setattr(
            Indicator,
            "predict_running",
            lambda _, said, __: [[Prediction(chances, 1)] * len(t) for t in said],
        )

    guess(SURE + 0.01, 0.5, 0.99 - SURE, SURE - 0.01)
    for given, persona in ((None, "EF"), ("ISTP", "ISTP"), ("IP", "IFP"), (SCORES, "ET")):
        assert responder.reply(TURNS, personality=given).controls["persona"] == persona
    assert responder.reply(TURNS, personality="ISTP", persona="N").controls["persona"] == "N"
    guess(0.6, 0.4, 0.6, 0.4)
    assert "persona" not in responder.reply(TURNS).controls


@pytest.mark.parametrize("scores", [SCORES, {"neuroticism": 1}])
@pytest.mark.parametrize("key", ["personality", "persona"])
def test_neuroticism_is_warned_of_once(pame, model, responder, caplog, key, scores):
    def converse():
        conversation = responder.conversation(**{key: scores})
        conversation.say("red")
        conversation.say("no")

    dialogues = [{"turns": [TURNS[0] | {"personality": scores}], "persona": scores}] * 3
    for ask in (
        converse,
        lambda: responder.reply_many([TURNS] * 3, **{key: scores}),
        lambda: responder.candidates(TURNS, 3, **{key: scores}),
        lambda: responder.reply_many(dialogues),
        lambda: generated(pame, model, dialogues, "decode.max_steps=1"),
    ):
        caplog.clear()
        ask()
        assert caplog.text.count("neuroticism") == 1


def test_a_system_prompt_and_intents_are_saved_and_taken_up(responder, tmp_path):
    conversation = responder.conversation([TURNS[0] | {"intent": "Wishing"}], system="we run\nfar")
    conversation.save(path := tmp_path / "chats.jsonl")
    responder.conversation(read_lines(path)[0]).save(path)
    assert read_lines(path) == [{"system": "we run\nfar", "turns": [TURNS[0] | {"intent": "wishing"}]}] * 2


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"intent": "questionning"}, "Did you mean 'questioning'"),
        ({"persona": "kind"}, "no persona 'KIND'"),
        ({"persona": {"openness": 70}}, "from 0 to 1"),
        ({"replier": "x" * 101}, "1 to 100 characters"),
        ({"system": "red " * 400}, "Shorten the prompt"),
    ],
)
def test_a_mistake_is_named_before_any_reply(pame, model, responder, asked, message):
    for ask in (responder.reply, responder.stream):
        with pytest.raises(UserError, match=message):
            ask(TURNS, **asked)
        with pytest.raises(UserError, match=message):
            ask({"turns": TURNS, **asked})
    file = write_lines("in.jsonl", [{"turns": TURNS}, {"turns": TURNS, **asked}])
    assert message in pame("generate", model, file, fails=True)
    assert pame("generate", model, file, "decode.batch_size=1", fails=True, output=True) == ""


@pytest.mark.parametrize("options", [{"system": ["red"]}, {"replier": "\0"}, {"replier": True}])
def test_an_option_of_another_kind_is_refused(responder, options):
    with pytest.raises(UserError, match="Give"):
        responder.conversation(**options)


@pytest.mark.parametrize("asked", ASKED[:3])
def test_the_papers_model_names_the_recipe_for_a_control_that_it_lacks(pame, paper, asked):
    responder = Responder.load(paper)
    assert (responder.intents, responder.takes_persona) == ((), False)
    with pytest.raises(UserError, match="`-c chat`"):
        responder.reply(TURNS, **asked)
    assert "`-c chat`" in pame(
        "generate", paper, write_lines("in.jsonl", [{"turns": TURNS, **asked}]), fails=True
    )


@pytest.mark.parametrize(
    "own",
    [
        {"persona": ["I like cats."]},
        {"persona": "I like cats."},
        {"persona": {"age": 30}},
        {"intent": "book_flight"},
        {"system": "red " * 4000},
        {"replier": {"id": 1}},
        {"content": "x"},
    ],
    ids=lambda own: str(own)[:30],
)
def test_the_papers_model_still_answers_a_file_with_keys_of_its_own(pame, paper, caplog, own):
    plain = generated(pame, paper, [{"turns": TURNS}] * 2)
    assert generated(pame, paper, [{"turns": TURNS, **own}] * 2) == plain
    assert [*map(brief, Responder.load(paper).reply_many([{"turns": TURNS, **own}] * 2))] == plain
    assert caplog.text.count(*own) == 2
