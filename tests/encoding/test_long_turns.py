"""A turn that is too long stops training before its first step, or is cut."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from pame import Responder, UserError
from pame.dialogue import Dialogue, Turn
from pame.encoding.long_turns import fit_turns
from pame.encoding.turn_text import TurnTokenizer
from pame.evaluation.ledger import Ledger
from support.files import parse_lines, read_lines
from support.made_up import lively_bundle, random_dialogues, write_dialogues

LONG = Dialogue(
    "long", (Turn("A", "red " * 199 + "red", "joy"), Turn("B", "cat " * 299 + "cat"), Turn("A", "no"))
)
CUT = "data.cut_long_turns=true"


@pytest.mark.parametrize(("split", "settings"), [("test", []), ("valid", ["data.valid_dialogues=1"])])
def test_it_is_found_in_a_split_that_training_does_not_use(finetune, corpus, split, settings):
    write_dialogues(corpus / f"{split}.jsonl", [LONG, *random_dialogues(2, 20)])
    message = finetune(*settings, fails=True)
    assert f"The {split} split: Dialogue long, turn 1 has 200 tokens" in message
    assert CUT in message
    assert not Path("run/run.json").exists()


def test_the_setting_cuts_it_everywhere_and_says_how_many(pame, finetune, corpus, caplog):
    for split in ("train", "test"):
        write_dialogues(corpus / f"{split}.jsonl", [LONG, *random_dialogues(1, 8)])
    finetune(CUT, "decode.max_steps=2")
    pame("evaluate", "run")
    assert read_lines("run/test/replies.jsonl")[0]["reference"].split() == ["cat"] * 170
    file = write_dialogues(Path("ask.jsonl"), [LONG])
    rows = parse_lines(pame("label", "run", file))
    assert [len(row["text"].split()) for row in rows] == [170, 170, 1]
    reply = json.loads(pame("generate", "run", file))["reply"]
    counted = [line.partition(": over-long")[::2] for line in caplog.messages if "over-long" in line]
    assert [source for source, _ in counted] == ["The train split", "The test split", *["ask.jsonl"] * 2]
    assert all(rest.endswith(": 2.") for _, rest in counted)
    assert Responder.load("run").reply(read_lines(file)[0]).text == reply
    assert CUT in pame("label", "run", file, "data.cut_long_turns=false", fails=True)


def test_the_emotion_encoders_limit_counts_with_the_speakers_name(base):
    encoder = lively_bundle(base).encoder
    encoder.turn_tokenizer = TurnTokenizer(encoder.tokenizer.backend, 0, 0, 40, names_speakers=True)
    dialogue = replace(LONG, turns=(Turn("A long name", "red " * 35 + "red"), Turn("B", "red " * 35 + "red")))
    with pytest.raises(UserError, match=r"turn 1 has \d+ tokens, and the emotion encoder takes 40"):
        fit_turns(encoder, [dialogue], "", cuts=False)
    [fitted] = fit_turns(encoder, [dialogue], "", cuts=True)
    assert [*map(len, encoder.turn_tokenizer.encode(fitted))] == [40, 40]
    assert fitted.turns[1] == dialogue.turns[1]
    assert dialogue.turns[0].text.startswith(fitted.turns[0].text)


@pytest.mark.parametrize("options", [[], ["--finetune", "trainer.max_steps=1"]])
def test_a_baseline_is_scored_on_the_turns_as_a_run_has_them(pame, finetune, corpus, base, options):
    for split in ("train", "test"):
        write_dialogues(corpus / f"{split}.jsonl", [LONG, *random_dialogues(1, 8)])
    finetune(CUT, "decode.max_steps=2")
    pame("evaluate", "run")
    command = ["baseline", corpus, f"model.base={base}", "--out", "out", *options]
    assert CUT in pame(*command, fails=True)
    pame(*command, CUT)
    ours, theirs = (Ledger.load(Path(name, "test")).replies for name in ("run", "out"))
    assert [(entry.id, entry.subwords) for entry in theirs] == [(entry.id, entry.subwords) for entry in ours]
