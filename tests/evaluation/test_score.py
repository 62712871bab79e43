import json
import math
import random
import shutil

import pytest

from pame.evaluation.metrics import distinct_figures
from pame.evaluation.normalising import normalise
from pame.io.text import clean_text
from support.files import write_lines


@pytest.fixture
def score(pame, tmp_path):
    def run(*rows):
        (tmp_path / "replies.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return json.loads(pame("score", "replies.jsonl"))

    return run


@pytest.mark.parametrize("seed", range(5))
def test_dist_is_that_of_evaluate(score, seed):
    rng = random.Random(seed)
    words = [
        "You",
        "you",
        "you?",
        "it's",
        "it\u2019s",
        "Straße",
        "STRASSE",
        "cafÃ©",
        "café",
        "\x01",
        "\ufffd",
    ]
    replies = [" ".join(rng.choices(words, k=rng.randint(0, 6))) for _ in range(40)]
    figures = score(*({"reply": reply} for reply in replies))
    for n in (1, 2):
        assert figures[f"dist{n}"] == pytest.approx(distinct_figures(replies)[f"dist{n}"])


def test_figures_worked_by_hand(score):
    figures = score(
        {"reply": "The cat sat on a mat", "reference": "the cat sat on the mat"},
        {"reply": "", "reference": "no"},
    )
    precisions, brevity = 5 / 6 * 3 / 5 * 2 / 4 * 1 / 3, math.exp(1 - 7 / 6)
    assert figures["bleu"] == pytest.approx(100 * brevity * precisions**0.25)
    assert (figures["replies"], figures["empty"], figures["length"]) == (2, 1, 3)
    assert "case:lc" in figures["bleu_signature"]


def test_bleu_needs_every_reference(score, caplog):
    assert score({"reply": "a", "reference": "a"}, {"reply": "b"})["bleu"] is None
    assert "1 of 2 replies lack a reference. The first is at replies.jsonl, line 2" in caplog.text


def test_split_off_punctuation_draws_a_warning(score, caplog):
    score({"reply": "I am sorry."}, {"reply": "Well ... no."})
    assert not caplog.text
    score({"reply": "i am sorry ."}, {"reply": "oh , no"})
    assert "Detokenise" in caplog.text


@pytest.mark.parametrize(
    "text",
    [
        "I\u2019m sorry, that's \"hard\"! You can't say it isn't Ana's well-kept $3.50.",
        "i ' m sorry , that ' s \" hard \" ! you can ' t say it isn ' t ana ' s well - kept $ 3.50 .",
        "i 'm sorry , that 's `` hard '' ! you ca n't say it is n't ana 's well-kept $ 3.50 .",
        "i am sorry , that is hard ! you can not say it is not ana 's well-kept $ 3.50 .",
    ],
)
def test_every_tokenizers_text_is_normalised_to_one(pame, text):
    expected = "i am sorry, that is hard! you can not say it is not ana's well kept $3.50."
    assert normalise(clean_text(text)) == expected
    write_lines("a.jsonl", [{"reply": text, "reference": expected.upper()}])
    figures = json.loads(pame("score", "a.jsonl", "--normalise"))
    assert [figures[key] for key in ("bleu1", "bleu", "rouge_l", "length")] == pytest.approx([100] * 3 + [17])


def test_rouge_says_when_it_cannot_read_the_script(score, caplog):
    assert score({"reply": "очень жаль", "reference": "очень жаль"})["rouge_l"] == 0
    assert "ROUGE-L reads only a to z" in caplog.text


def test_empathy_is_the_scorers_mean_once_there_is_one(score, raters, by_rule, tmp_path):
    rows = {"reply": "Sadly, no."}, {"reply": "No."}
    assert score(*rows)["empathy"] is None
    shutil.copytree(raters / "empathy", tmp_path / "checkpoints/empathy/model")
    assert score(*rows)["empathy"] == 1.5
