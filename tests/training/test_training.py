"""The two stages, through the command line."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml

from pame.config import named_configs
from pame.runs.saved_model import load_bundle
from pame.training import hardware, stages
from support.faces import write_with_faces
from support.families import save_encoder
from support.made_up import LABELS, batch_of, random_dialogues, small, write_corpus, write_dialogues
from support.runs import before_step, crash, files, record, rows, same, weights


def test_the_seed_decides_the_run(finetune):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        finetune(f"run.dir={name}", f"seed={seed}")
    assert same(weights("a"), weights("b"))
    assert rows("a") == rows("b")
    assert not same(weights("a"), weights("c"))


@pytest.mark.parametrize("stage", ["pretrain", "finetune"])
@pytest.mark.parametrize("name", [name for name in named_configs() if name != "demo"])  # which needs `chat`
def test_every_config_takes_a_step(name, stage, base, vit, tmp_path):
    corpus = write_with_faces(tmp_path / "faces.jsonl", random_dialogues(1, 6))
    overrides = [f"model.base={base}", f"vision.encoder={vit}", f"data.name={corpus}"]
    overrides += ["init_from=null", f"run.dir={tmp_path / 'run'}", "trainer.max_steps=1"]
    overrides += [f"model.emotion_encoder={save_encoder(tmp_path / name)}"] * (name == "emotion")
    run = stages.train_stage(stage, None, overrides, [name])
    assert record(run)["steps"] == 1
    assert load_bundle(run).network.emotion_head.weight.any()  # it started at zero


def test_a_run_folder(finetune):
    assert finetune() == "run\n"
    model = ["README.md", "model.json", "model.safetensors", "personality.safetensors", "tokenizer.json"]
    expected = ["config.yaml", "last.ckpt", "metrics.csv", *(f"model/{name}" for name in model), "run.json"]
    assert sorted(str(path.relative_to("run")) for path in files("run")) == expected
    # Colleagues who can read one file can read them all.
    assert len({path.stat().st_mode for path in files("run")}) == 1
    assert [row["step"] for row in rows("run") if row["loss"]] == ["1", "2", "3"]
    assert [row["step"] for row in rows("run") if row["valid_loss"]] == ["3"]


def test_the_loss_weighs_reply_and_emotion(finetune):
    finetune()
    for row in rows("run")[:3]:
        expected = float(row["reply_loss"]) + 0.5 * float(row["emotion_loss"])
        assert float(row["loss"]) == pytest.approx(expected, rel=1e-5)


def test_a_runs_config_repeats_it(finetune, pame, corpus):
    finetune("seed=3")
    pame("finetune", corpus, "-c", "run/config.yaml", "run.dir=again")
    assert same(weights("run"), weights("again"))


def test_a_finished_run_is_replaced_only_on_request(finetune, pame):
    finetune()
    pame("evaluate", "run")
    before = files("run")
    assert "run.overwrite=true" in finetune("seed=1", fails=True)
    assert "Did you mean" in finetune("run.overwrite=true", "trainer.max_stesp=1", fails=True)
    assert files("run") == before
    finetune("seed=1", "run.overwrite=true")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["seed"] == 1
    assert not Path("run/test").exists()


def test_leave_to_overwrite_is_not_saved_with_the_run(finetune, pame, corpus):
    finetune("run.overwrite=true")
    assert "holds a finished run" in pame("finetune", corpus, "-c", "run/config.yaml", "seed=1", fails=True)


def test_a_replaced_run_outlasts_failed_attempts(finetune, monkeypatch):
    finetune()
    before = list(files("run").values())
    with monkeypatch.context() as patch:
        before_step(patch, 4, crash)
        for seed in (1, 2):
            finetune("run.overwrite=true", "trainer.max_epochs=2", f"seed={seed}", fails=True)
    assert sorted(files("run/replaced-run").values()) == sorted(before)
    # The same command continues, and so takes no first step again.
    before_step(monkeypatch, 0, crash)
    finetune("run.overwrite=true", "trainer.max_epochs=2", "seed=2")
    assert (record("run")["steps"], Path("run/replaced-run").exists()) == (6, False)


def test_a_split_that_has_shifted_is_not_scored(pame, base):
    dialogues = random_dialogues(0, 50)
    pame("finetune", write_dialogues(Path("chats.jsonl"), dialogues[:40]), *small(base), "run.dir=run")
    pame("evaluate", "run")
    assert "were in the training split" in pame("evaluate", "run", "data.split_seed=1", fails=True)
    write_dialogues(Path("chats.jsonl"), dialogues)
    assert "were in the training split" in pame("evaluate", "run", fails=True)
    pame("evaluate", "run", "--split", "train")
    pame("finetune", "chats.jsonl", "init_from=run/model", "trainer.max_steps=1", "run.dir=child")
    assert "were in the training split" in pame("evaluate", "child", fails=True)


def test_a_switch_that_differs_from_the_parent_is_named(finetune, pame, corpus, caplog, monkeypatch):
    finetune()
    monkeypatch.setenv("HOME", str(Path.cwd()))
    pame("finetune", corpus, "init_from=~/run", "-c", "no_residual", "trainer.max_steps=1", "optim.new_lr=0")
    assert "model.residual differs" in caplog.text
    parent, child = (load_bundle(Path(run)).network.residual for run in ("run", "checkpoints/chats"))
    assert (parent.from_fusion.any(), child.from_fusion.any()) == (True, False)


def test_text_states_are_standardised_once_and_inherited(finetune, pame, corpus):
    finetune("optim.lr=0", "optim.word_lr=0", "optim.new_lr=0")
    bundle = load_bundle(Path("run"))
    network, batch = bundle.network, batch_of(bundle, random_dialogues(1, 24), pictures=None)
    trunk = batch.tokens[~batch.tokens.in_branch]
    states = network.read_text(trunk, network.context(batch, batch.label, use_cache=False))[1][trunk.is_text]
    deviation, mean = torch.std_mean(network.fusion.standardise(states), 0, correction=0)
    assert max((deviation - 1).abs().max(), mean.abs().max()) < 1e-3 < states.mean(0).abs().max()
    pame("finetune", corpus, "init_from=run", "trainer.max_steps=2", "data.train_dialogues=9")
    child = load_bundle(Path("checkpoints/chats")).network
    assert same(child.fusion.standardise.state_dict(), network.fusion.standardise.state_dict())


def test_a_folder_of_other_files_is_left_alone(finetune):
    Path("run/model").mkdir(parents=True)
    assert "not a PAME run's" in finetune("run.overwrite=true", fails=True)
    assert Path("run/model").is_dir()


def test_finetuning_starts_from_the_pretrained_run_with_new_labels(pame, corpus, base, tmp_path):
    assert "make pretrain" in pame("finetune", corpus, fails=True)
    relabelled = [
        replace(d, turns=tuple(replace(t, emotion=t.emotion and f"very {t.emotion}") for t in d.turns))
        for d in random_dialogues(5, 16)
    ]
    first = write_corpus(tmp_path / "first", train=relabelled, valid=relabelled)
    assert pame("pretrain", *small(base), f"data.name={first}") == "checkpoints/pretrain\n"
    assert (
        pame("finetune", corpus, "optim.lr=0", "optim.word_lr=0", "trainer.max_epochs=1")
        == "checkpoints/chats\n"
    )
    parent, child = (load_bundle(Path("checkpoints", name)).network for name in ("pretrain", "chats"))
    assert (parent.labels[0], child.labels) == ("very anger", LABELS)
    assert same(parent.generator.state_dict(), child.generator.state_dict())
    assert "model.blocks is 12 here, but 2" in pame("finetune", corpus, "-c", "cpu", fails=True)


def test_training_stops_early_and_keeps_the_best_model(finetune, pame):
    # The replies are random, so all that a long run can do is learn them by heart.
    finetune("trainer.max_epochs=60", "optim.lr=0.02", "trainer.precision=32-true")
    losses = {int(row["step"]): float(row["valid_loss"]) for row in rows("run") if row["valid_loss"]}
    best = min(losses, key=losses.get)
    assert (record("run")["best_step"], record("run")["steps"]) == (best, best + 2 * 3)
    figures = json.loads(pame("evaluate", "run", "--split", "valid"))
    assert figures["reply_loss"] + 0.5 * figures["emotion_loss"] == pytest.approx(losses[best], rel=1e-5)


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_its_checkpoints(finetune, monkeypatch):
    saved = {}

    def poison(module):
        saved.update(files("run"))
        module.network.generator.norm.weight.data[0] = torch.nan

    before_step(monkeypatch, 4, poison)
    message = finetune("trainer.max_epochs=2", fails=True)
    assert "not finite" in message
    assert "optim.lr" in message
    assert Path("run/last.ckpt") in saved
    assert files("run") == saved


def test_a_huge_learning_rate_saves_no_broken_weights(finetune):
    assert "not finite" in finetune("optim.lr=1e38", "trainer.max_steps=1", fails=True)
    assert not Path("run/model").exists()


@pytest.mark.parametrize(
    ("split", "content", "message"),
    [
        ("train", None, "There is no"),
        ("train", "", "train.jsonl is empty"),
        ("valid", '{"turns": [{"speaker": "A", "text": "Hi"}]}', "the valid split has no reply"),
        ("valid", '{"turns": [{"speaker": "A", "text": "Hi", "emotion": "joyy"}]}', "Did you mean 'joy'"),
        ("train", '{"turns": [{"speaker": "A"}]}', "line 1, turn 1: the text is missing"),
    ],
)
def test_bad_data_stops_before_anything_is_replaced(finetune, corpus, split, content, message):
    finetune()
    before, path = files("run"), corpus / f"{split}.jsonl"
    if content is None:
        path.unlink()
    else:
        path.write_text(content)
    assert message in finetune("run.overwrite=true", fails=True)
    assert files("run") == before


def test_a_missing_column_is_named(pame, base):
    Path("dev_sent_emo.csv").write_text("Utterance,Speaker,Dialogue_ID,Utterance_ID\nHi,A,0,0\n")
    assert "no column Emotion" in pame("finetune", "meld", *small(base), "data.root=.", fails=True)


def test_a_corpus_without_labels_trains_and_answers(pame, base, tmp_path):
    bare = [
        replace(d, turns=tuple(replace(t, emotion=None) for t in d.turns)) for d in random_dialogues(1, 8)
    ]
    pame("finetune", write_corpus(tmp_path / "bare", train=bare, valid=bare, test=bare), *small(base))
    figures = json.loads(pame("evaluate", "checkpoints/bare"))
    assert (figures["labelled"], figures["emotion_accuracy"]) == (0, None)
    assert figures["replies"] == sum(len(dialogue.turns) - 1 for dialogue in bare)


def test_the_default_recipe_on_a_cpu_warns_and_says_that_it_is_text_only(pame, corpus, base, caplog):
    caplog.set_level(logging.INFO)
    settings = [f"model.base={base}", "init_from=null", "trainer.max_steps=1", "trainer.accelerator=cpu"]
    pame("finetune", corpus, *settings)
    assert "will take about 1 min on this CPU. CONFIG=cpu" in caplog.text
    assert "Training is text-only" in caplog.text
    caplog.clear()
    pame("finetune", corpus, "-c", "cpu", *settings, "run.dir=cpu")
    assert "CONFIG=cpu" not in caplog.text


@pytest.mark.parametrize(
    ("cpu", "precision"),
    [
        ({"cpu_name": "AMD EPYC", "avx512_bf16": True}, "bf16-mixed"),
        ({"cpu_name": "AMD EPYC", "avx512_bf16": False}, "32-true"),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": True}, "bf16-mixed"),
        ({"cpu_name": "Intel Xeon", "avx512_bf16": True, "amx_bf16": False}, "32-true"),
    ],
)
def test_a_cpu_trains_in_bf16_only_if_that_is_faster(monkeypatch, cpu, precision):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    assert hardware.training_precision("cpu") == precision
