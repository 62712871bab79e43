"""Training, evaluating and loading the empathy scorer and the dialog-act classifier."""

import json
import random
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from scipy.stats import pearsonr
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from pame.errors import UserError
from pame.rewriting.corpora.empathic_conversations import GOLD, EmpathicConversations
from pame.rewriting.corpora.switchboard import Switchboard
from pame.rewriting.raters.data import pack
from pame.rewriting.raters.module import packed_logits
from pame.sentence_models.acts import NAMES, SWITCHBOARD, paper_act
from pame.sentence_models.trained import ActClassifier, EmpathyScorer
from support import wandb_files
from support.made_up_raters import write_corpora
from support.runs import assert_identical, before_step, crash, distance, record
from support.served import sentence


@pytest.fixture
def data(tmp_path):
    return write_corpora(tmp_path / "data")


@pytest.fixture
def train(pame, raters, data):
    def run(kind, *settings, by=pame, **options):
        usual = [f"model.base={raters / 'roberta'}", f"data.root={data}", "trainer.precision=32-true"]
        return by(kind, "train", *usual, "data.batch_size=16", "optim.lr=0.003", *settings, **options)

    return run


@pytest.mark.parametrize("seed", range(3))
def test_packed_sentences_get_the_logits_of_each_alone(raters, seed):
    model = AutoModelForSequenceClassification.from_pretrained(raters / "acts").eval()
    rng, tokenizer = random.Random(seed), AutoTokenizer.from_pretrained(raters / "acts")
    rows = [tokenizer(sentence(rng, rng.choice([3, 30, 120]))).input_ids for _ in range(rng.randint(1, 20))]
    packed = pack([(ids, number) for number, ids in enumerate(rows)])
    alone = torch.cat([model(torch.tensor([ids])).logits for ids in rows])
    assert sorted(packed.target.tolist()) == list(range(len(rows)))
    torch.testing.assert_close(packed_logits(model, packed), alone[packed.target.long()], atol=1e-5, rtol=0)


def test_the_scorer_learns_and_is_a_hugging_face_model(pame, train, data):
    assert train("empathy", "trainer.max_epochs=6").strip().endswith("checkpoints/empathy")
    figures, test = json.loads(pame("empathy", "evaluate")), EmpathicConversations(data).read("test")
    theirs = pipeline(
        "text-classification", "checkpoints/empathy/model", function_to_apply="none", device="cpu"
    )
    scores = [own["score"] for own in theirs([own.text for own in test])]
    assert figures["pearson"] == pytest.approx(pearsonr(scores, [own.target for own in test])[0], abs=1e-4)
    assert figures["pearson"] > 0.8
    assert json.loads(pame("empathy", "predict", test[0].text))["empathy"] == pytest.approx(
        scores[0], abs=1e-3
    )


def test_the_classifier_learns_and_logs_to_wandb(pame, train, start):
    # In a process of its own, or later tests would inherit this one's W&B service.
    train(
        "acts",
        "trainer.max_epochs=8",
        "optim.word_lr=0.01",
        "optim.new_lr=0.01",
        "wandb.mode=offline",
        by=start,
    ).succeed()
    assert json.loads(pame("acts", "evaluate"))["accuracy"] > 90
    assert json.loads(pame("acts", "predict", "red cat"))["category"] == "Question"
    assert json.loads(pame("acts", "predict", "red cat", "--threshold=1"))["act"] == "none"
    [log] = Path("checkpoints/acts/wandb").rglob("offline-run-*/*.wandb")
    history = [wandb_files.as_dict(r.history.item) for r in wandb_files.records(log) if r.HasField("history")]
    assert len(history) == record("checkpoints/acts")["steps"]
    assert "valid_accuracy" in history[-1]


def test_a_broken_run_ends_as_an_unbroken_one(train, monkeypatch):
    settings = ["trainer.max_epochs=2", "checkpoint.every_steps=4"]
    train("empathy", *settings, "run.dir=unbroken")
    with monkeypatch.context() as patch:
        before_step(patch, 22, crash)
        train("empathy", *settings, "run.dir=run", fails=True)
    train("empathy", *settings, "run.dir=run")
    assert_identical("run", "unbroken")


def test_two_ranks_train_what_one_does(train):
    for devices in (1, 2):
        train(
            "acts",
            "model.dropout=0",
            "trainer.max_steps=3",
            f"trainer.devices={devices}",
            f"run.dir=r{devices}",
        )
    one, two = (
        {
            key: value
            for key, value in load_file(f"r{n}/model/model.safetensors").items()
            if "key.bias" not in key
        }
        for n in (1, 2)  # a key's bias has no gradient but rounding, which Adam magnifies
    )
    assert distance(one, two) < 1e-4


def test_tags_of_one_act_add_up(raters):
    classifier = ActClassifier(raters / "acts")
    chances = pipeline("text-classification", str(raters / "acts"), top_k=None, device="cpu")(["red cat"])[0]
    expected = sum(own["score"] for own in chances if own["label"].startswith("qy"))
    assert classifier.likeliest(["red cat"]) == [("qy", pytest.approx(expected, abs=1e-5))]


def test_every_switchboard_tag_maps_to_an_act_of_the_paper():
    assert len(SWITCHBOARD) == 41
    assert {paper_act(tag) for tag in SWITCHBOARD} <= set(NAMES)
    assert [*map(paper_act, ["a", "qrr", "Apology"])] == ["fa", "qr", "fa"]


def test_the_papers_test_conversations_are_kept_out(data):
    corpus = EmpathicConversations(data)
    used = {own.conversation for split in ("train", "valid") for own in corpus.read(split)}
    assert {own.conversation for own in corpus.everything()} - used == {"36", "1"}


def test_damaged_corpora_are_named(data):
    (data / GOLD).write_text("0\t0\t1\n")
    with pytest.raises(UserError, match="has 1 rows"):
        EmpathicConversations(data).read("test")
    (data / "test/2000.txt").write_text("A|red|question\n")
    with pytest.raises(UserError, match=r"2000\.txt, line 1"):
        Switchboard(data).read("test")


def test_the_wrong_kind_of_model_or_setting_is_named(train, raters, base):
    for load, name, message in (
        (EmpathyScorer, "acts", "4 labels"),
        (ActClassifier, "empathy", "no dialog acts"),
        (EmpathyScorer, "roberta", "lacks"),
        (EmpathyScorer, "absent", "pame empathy train"),
    ):
        with pytest.raises(UserError, match=message):
            load(raters / name)
    assert "dialogue model" in train("acts", "model.blocks=2", fails=True)
    assert "no RoBERTa" in train("acts", f"model.base={base}", fails=True)
