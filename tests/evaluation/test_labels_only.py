"""A model that names emotions and writes no reply, in `evaluate`, the report and the card."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import ModelCard
from scipy import stats
from sklearn.metrics import f1_score, precision_recall_fscore_support

from pame.dialogue import SPLITS, Numbers
from pame.evaluation.ledger import LabelEntry, Ledger
from pame.evaluation.metrics import label_measures
from pame.evaluation.report.resampling import change
from support.made_up import LABELS, random_dialogues, small, write_corpus
from support.pages import Page, numbers

COLUMNS = {
    "Accuracy": "emotion_accuracy",
    "Weighted F1": "emotion_weighted_f1",
    "Macro F1": "emotion_macro_f1",
}


def with_pulse(dialogues):
    """The words are random, and `pulse` shows the label."""

    def turn(turn):
        vector = np.array([turn.emotion == label for label in LABELS], dtype=np.float32)
        return replace(turn, features={"pulse": Numbers(vector.tobytes(), len(vector))})

    return [replace(dialogue, turns=tuple(map(turn, dialogue.turns))) for dialogue in dialogues]


@pytest.mark.parametrize("turns", [3, 1], ids=["emotion encoder", "one-turn dialogues"])
def test_labels_alone_are_scored_compared_and_shuffled(pame, base, raters, turns):
    sizes = {"train": 96 // turns, "valid": 8, "test": 40}
    splits = {name: with_pulse(random_dialogues(size, size, (turns, turns))) for name, size in sizes.items()}
    corpus = write_corpus(Path("chats"), **splits)
    settings = [*small(base), "optim.reply_weight=0", "optim.new_lr=0.01"]
    settings += [f"model.emotion_encoder={raters / 'roberta'}"] * (turns > 1)
    pame("finetune", corpus, *settings, "run.dir=run", "trainer.max_steps=30")
    pame(
        "finetune", corpus, *settings, "run.dir=text", "trainer.max_steps=1", "model.without_streams=[pulse]"
    )
    plain, text = (json.loads(pame("evaluate", run)) for run in ("run", "text"))
    shuffled = json.loads(pame("evaluate", "run", "--shuffle", "pulse"))
    pame("baseline", corpus, f"model.base={base}", "--out", "majority")
    assert plain["replies"] == 0
    assert "no replies" in pame("score", "run", fails=True)

    pame("report", "run", "text", "majority", "--out", "report")
    page = Page(Path("report/report.html").read_text(encoding="utf-8"))
    figures, changes, controls, by_class = page.tables[:4]
    assert [*figures] == ["run", "text", "majority"]
    assert [*controls["run, pulse"]][1:] == [*COLUMNS]
    for column, key in COLUMNS.items():
        for cell, other in ((changes["text"][column], text), (controls["run, pulse"][column], shuffled)):
            value, low, high = numbers(cell)[:3]
            assert value == pytest.approx(other[key] - plain[key], abs=0.006)
            assert low < value < high < 0
    assert "pulse has a measurable cost in emotion accuracy and weighted F1" in page.text
    assert page.text.count("are the majority class's") == 1
    labels = Ledger.load(Path("run/test")).labels
    expected = precision_recall_fscore_support(
        [entry.label for entry in labels], [entry.predicted for entry in labels], zero_division=0
    )
    for column, wanted in zip(("Precision", "Recall", "F1"), expected[:3], strict=True):
        assert [numbers(by_class[name][column])[0] for name in LABELS] == pytest.approx(
            100 * wanted, abs=0.006
        )

    card = ModelCard.load("run/model/README.md")
    assert card.data.pipeline_tag == "text-classification"
    assert " | ".join(["test", *(f"{plain[key]:.2f}" for key in COLUMNS.values())]) in card.text
    assert ".label(" in card.text
    assert "ppl" not in card.text


def test_macro_f1_counts_a_class_that_is_only_predicted_in_its_value_and_its_test():
    rng = random.Random(3)
    gold = rng.choices("bc", k=7)
    sides = [[rng.choice([label, label, *wrong]) for label in gold] for wrong in ("ac", "bde")]
    assert {*sides[0]} - {*gold} != {*sides[1]} - {*gold}
    one, other = (
        label_measures([LabelEntry(f"d{n}:0", f"d{n}", gold[n], side[n]) for n in range(len(gold))])
        for side in sides
    )

    def gap(first, second):
        return 100 * (f1_score(gold, first, average="macro") - f1_score(gold, second, average="macro"))

    codes = [[*map(ord, side)] for side in sides]
    gold = [*map(ord, gold)]
    expected = stats.permutation_test(codes, gap, permutation_type="samples")
    found = change([one["emotion_macro_f1"]], [other["emotion_macro_f1"]])
    assert (found.value, found.p) == pytest.approx((expected.statistic, expected.pvalue))


def test_an_ablation_of_labels_alone_has_no_rows_for_the_generator(pame, base, raters, caplog):
    splits = {name: with_pulse(random_dialogues(seed, 4)) for seed, name in enumerate(SPLITS)}
    settings = [*small(base), "optim.reply_weight=0", f"model.emotion_encoder={raters / 'roberta'}"]
    pame("ablate", write_corpus(Path("chats"), **splits), *settings, "trainer.max_steps=1", "--dir", "table")
    assert sorted(path.name for path in Path("table").iterdir()) == ["full", "no_pulse"]
    labelled = sum(turn.emotion is not None for dialogue in splits["train"] for turn in dialogue.turns)
    assert f"chats: {labelled} labels in" in caplog.text
    assert "| full, pulse |" in pame("report", "table/full", "table/no_pulse")
