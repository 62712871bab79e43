"""`pame labellers train`, on a made-up corpus."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from pame.cli.main import app
from pame.errors import UserError
from pame.sentence_models.linear import INTENTS, LinearClassifier

COPIES = {"train": 5, "valid": 4, "test": 1}


@pytest.fixture(autouse=True)
def _corpora(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labelled = ["Dialog_ID,Type,Actor,Text,Label"]
    for split, copies in COPIES.items():
        rows = ["conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags"]
        for number, label in enumerate([*INTENTS, "neutral", "proud"] * copies):
            id, emotion = f"{split}{number}", ("joyful", "sad", "sad", "joyful", "surprised")[number % 5]
            rows += [f"{id},1,{emotion},news,0,I have news,,", f"{id},2,{emotion},news,1,how {emotion},,"]
            labelled += [
                f"{id},utterance,speaker,I have news,sad",
                f"{id},utterance,listener,{label},{label}",
            ]
        Path(f"{split}.csv").write_text("\n".join(rows))
    Path("intents").mkdir()
    Path("intents/all.csv").write_text("\n".join(labelled))


def train(*arguments):
    result = CliRunner().invoke(
        app, ["labellers", "train", *arguments, "--root", "."], catch_exceptions=False
    )
    return json.loads(result.stdout)


@pytest.mark.parametrize(("name", "texts"), [("intent_labeller", 50), ("intent_checker", 40)])
def test_each_intent_model_learns_from_the_listeners_of_its_own_split(name, texts):
    report = train(name, "--intents", "intents")
    assert (report["training_texts"], report["test_texts"], report["accuracy"]) == (texts, 10, 100)
    assert LinearClassifier.load(Path(report["weights"])).predict(["wishing", "proud"]) == [
        "wishing",
        "other",
    ]


def test_the_news_checker_leaves_mixed_emotions_out_and_is_not_overwritten_unasked():
    report = train("news_checker")
    assert (report["training_texts"], report["suits"], report["opposite"]) == (40, 100, 0)
    first = Path(report["weights"]).read_bytes()
    with pytest.raises(UserError, match="--overwrite"):
        train("news_checker")
    train("news_checker", "--overwrite")
    assert Path(report["weights"]).read_bytes() == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["news"], "Unknown labeller"),
        (["intent_checker"], "--intents"),
        (["intent_checker", "--intents", "absent"], "No CSV file"),
        (["news_checker", "--out", "intents"], "is a folder"),
    ],
)
def test_mistakes_name_their_cure(arguments, message):
    with pytest.raises(UserError, match=message):
        train(*arguments)
