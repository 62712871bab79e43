"""That the benchmark compares like with like, and the plainly fine-tuned baseline."""

import json
import random
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoTokenizer, GPT2LMHeadModel

from pame import cpu
from pame.benchmark import paper
from pame.benchmark.paper_workload import draw_workload
from pame.benchmark.products import plain_products, tree_products
from pame.benchmark.rows import (
    IGNORED,
    dialogue_row,
    packed_inputs,
    random_batches,
    rows_of,
    sorted_batches,
    training_inputs,
)
from pame.benchmark.table import markdown
from pame.config import merge
from pame.encoding.batch import collate
from support.made_up import every_reply, lively_bundle, random_dialogues, write_corpus

SMALL = ["model.blocks=1", "model.random_width=16", "model.visual_width=8", "decode.max_steps=2"]


@pytest.mark.parametrize("seed", range(3))
def test_rows_predict_the_trees_replies_from_the_same_words(base, seed):
    bundle, theirs = lively_bundle(base), AutoTokenizer.from_pretrained(base)
    dialogues = random_dialogues(seed, 7)
    trees = bundle.encoder.encode(dialogues, every_reply)
    rows = rows_of(trees, bundle.tokenizer)
    assert [(theirs.decode(row.history), theirs.decode(row.reply)) for row in rows] == [
        ("<|endoftext|>" + "".join(f"{turn.text}\n" for turn in d.turns[:index]), f"{d.turns[index].text}\n")
        for d in dialogues
        for index in every_reply(d)
    ]
    for batches in (random_batches(rows, random.Random(seed)), sorted_batches(rows)):
        predicted = sum(int((training_inputs(batch)["labels"] != IGNORED).sum()) for batch in batches)
        assert predicted == sum(tree.targets for tree in trees)


def test_packed_dialogues_have_the_loss_of_each_reply_alone(base):
    bundle, model = lively_bundle(base), GPT2LMHeadModel.from_pretrained(base).eval()
    trees = bundle.encoder.encode(random_dialogues(0, 7), every_reply)
    rows = rows_of(trees, bundle.tokenizer)
    alone = sum(model(**training_inputs([row])).loss.item() * len(row.reply) for row in rows)
    inputs = packed_inputs([dialogue_row(rows_of([tree], bundle.tokenizer)) for tree in trees])
    assert len(inputs["input_ids"]) < len(trees)
    packed = model(**inputs, use_cache=False).loss.item()
    assert packed == pytest.approx(alone / sum(len(row.reply) for row in rows), abs=1e-5)


def test_products_are_those_that_torch_counts(corpus, monkeypatch):
    monkeypatch.setattr(cpu, "_has_onednn", lambda: False)  # torch does not count its products
    model = {"blocks": 2, "random_width": 64, "visual_width": 32}
    config = merge([("test", {"data": {"name": str(corpus)}, "model": model})])
    work = draw_workload(config, 4)

    def counted(function):
        with FlopCounterMode(display=False) as counter:
            function()
        by_operation = counter.get_flop_counts()["Global"]
        return (by_operation[torch.ops.aten.mm] + by_operation[torch.ops.aten.addmm]) / 2

    batch, network = collate(work.trees), paper._pame(work).network
    predicted = sum(tree.targets for tree in work.trees)
    assert counted(lambda: network(batch)) == pytest.approx(
        tree_products(work, work.trees, len(batch.tokens), predicted), rel=0.002
    )
    inputs, plain = training_inputs(work.rows[:8]), paper._plain(work)
    tokens = inputs["input_ids"].numel()
    assert counted(lambda: plain(**inputs)) == plain_products(work.shape, tokens, tokens)


def test_the_command_reports_ratios_of_what_it_timed(pame, corpus):
    results = json.loads(
        pame("bench", f"data.name={corpus}", *SMALL, "--dialogues=2", "--rounds=1", "--json")
    )
    assert set(results["speedup"]) == {
        *("train_vs_padded", "train_vs_bucketed", "train_vs_dialogue_rows"),
        *("generate_vs_single", "generate_vs_batched"),
    }
    assert {"train_vs_trl", "train_vs_trl_rows", "generate_vs_llama_cpp"} <= set(results["skipped"])
    assert "Skipped train_vs_trl" in markdown(results)
    for key, figures in results["agreement"].items():
        if key.startswith("train"):
            assert figures["loss"] == pytest.approx(figures["pame_loss"], abs=1e-4)
        else:
            assert figures["same_replies"] == figures["replies"] > 0
    for key, ratio in results["speedup"].items():
        task, name = key.split("_vs_")
        ours, theirs = (results[task][own] for own in ("pame", name))
        assert ratio == pytest.approx(
            ours["replies"] / ours["seconds"][0] / (theirs["replies"] / theirs["seconds"][0])
        )
        assert f"{ratio:.2f}x" in markdown(results)
    assert results["train"]["pame"]["padding_share"] == 0 < results["train"]["padded"]["padding_share"]
    assert "has 24" in pame("bench", f"data.name={corpus}", "--race=paper", "--dialogues=25", fails=True)
    assert "'chat-train'?" in pame("bench", "--race=chat-trian", fails=True)
    assert "not those of `chat`" in pame("bench", "--race=chat", *SMALL, fails=True)


@pytest.mark.gpu
def test_the_benchmark_runs_on_a_gpu(pame):
    results = json.loads(pame("bench", "data.name=sample", "--race=paper", "--json"))
    assert results["setup"]["device"] == torch.cuda.get_device_name()
    assert 0 < results["train"]["pame"]["matmul_share"] < 1


def test_plain_fine_tuning_takes_the_steps_of_a_textbook_loop(pame, base, tmp_path):
    """Eight replies make one batch, so their order does not matter."""
    dialogues = random_dialogues(4, 8, turns=(2, 2))
    corpus = write_corpus(tmp_path / "chats", train=dialogues, test=dialogues)
    model, tokenizer = GPT2LMHeadModel.from_pretrained(base).eval(), AutoTokenizer.from_pretrained(base)

    def loss():
        total = count = 0
        for first, second in (dialogue.turns for dialogue in dialogues):
            history, reply = map(tokenizer.encode, (f"<|endoftext|>{first.text}\n", f"{second.text}\n"))
            labels = torch.tensor([[-100] * len(history) + reply])
            total += model(torch.tensor([history + reply]), labels=labels).loss * len(reply)
            count += len(reply)
        return total / count

    before, optimizer = loss().item(), torch.optim.Adam(model.parameters(), 0.003)
    for _ in range(4):
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    settings = [
        "optim.lr=0.003",
        "optim.warmup=0",
        "optim.decay=false",
        "optim.weight_decay=0",
        "model.dropout=0",
    ]
    settings += [f"model.base={base}", "trainer.precision=32-true", "trainer.max_steps=4"]
    figures = json.loads(pame("baseline", corpus, *settings, "--finetune", "--out", "plain"))
    assert figures["reply_loss"] == pytest.approx(loss().item(), abs=1e-3)
    assert figures["reply_loss"] < before - 0.3
    assert all(words in pame("report", "plain") for words in ("Training", "majority class"))
    assert "training_seconds" in Path("plain/test/metrics.json").read_text()
