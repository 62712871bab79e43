import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest

from pame.config import Config, file_layers, flatten, merge, named_configs
from pame.runs.settings import training_config
from support.files import ROOT
from support.made_up import small


def test_later_layers_win(tmp_path):
    mine = tmp_path / "mine.yaml"
    mine.write_text("seed: 4\ndata: {batch_size: 5}\npretrain: {seed: 6}\n", encoding="utf-8-sig")
    config = training_config("finetune", "meld", ["cpu", str(mine)], ["init_from=null", "optim.lr=2e-5"])
    assert (config.model.blocks, config.data.batch_size, config.seed, config.optim.lr) == (12, 5, 4, 2e-5)
    assert training_config("pretrain", None, [str(mine)]).seed == 6
    assert training_config("pretrain", None, [str(mine)], ["seed=7"]).seed == 7


def test_a_file_may_dot_its_keys(tmp_path):
    (mine := tmp_path / "mine.yaml").write_text("data.batch_size: 5\npretrain:\n  trainer.max_epochs: 7\n")
    config = training_config("pretrain", None, [str(mine)])
    assert (config.data.batch_size, config.trainer["max_epochs"]) == (5, 7)


def test_nothing_carries_over_from_one_reading_to_the_next(tmp_path):
    (mine := tmp_path / "mine.yaml").write_text("seed: 4\nextra: {a: [1]}\npretrain: {wandb.tags: [x]}\n")
    first = asdict(merge(layers := file_layers(str(mine), "pretrain")))
    layers[0][1]["extra"]["a"].append(2)
    assert asdict(merge(file_layers(str(mine), "pretrain"))) == first
    assert merge([]) == Config()
    mine.write_text("seed: 5\n")
    assert merge(file_layers(str(mine))) == Config(seed=5)


def test_the_default_and_paper_recipes():
    assert training_config("pretrain").model.blocks == 24
    paper = training_config("pretrain", None, ["paper"])
    assert (paper.optim.lr, paper.optim.weight_decay, paper.data.batch_size) == (1e-5, 0, 8)
    assert paper.trainer["max_epochs"] == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optim.lrr=1"], "unknown key 'optim.lrr'. Did you mean 'optim.lr'?"),
        (["dat.root=x"], "Did you mean 'data.root'?"),
        (["trainer.max_step=1"], "Did you mean 'trainer.max_steps'?"),
        (["traner.max_steps=1"], "Did you mean 'trainer.max_steps'?"),
        (["max_steps=10"], "Did you mean 'trainer.max_steps'?"),
        (["lr=1"], "Did you mean 'optim.lr'?"),
        (["trainer.precision=bf16-true"], "Choose from: 32-true, bf16-mixed"),
        (["trainer.val_check_interval=500"], "an epoch has 9 steps"),
        (["seed=abc"], "seed"),
        (["data=3"], "data holds keys"),
        (["model.without_streams=audio"], "takes a list in square brackets, as in [audio]"),
        (["trainer=3"], "trainer holds keys"),
        (["data.batch_size=0"], "data.batch_size is 0, and must be at least 1"),
        (["decode.top_p=8"], "from 0 to 1"),
        (["decode.max_steps=999"], "decode.max_steps is 999"),
        (["trainer.max_epochs=0"], "no step to take"),
        (["trainer.max_epochs=many"], "trainer.max_epochs=many"),
        (["trainer.accumulate_grad_batches=0"], "a whole number from 1"),
        (["trainer.num_nodes=2"], "needs this command on every node"),
        (["trainer.devices=2", "trainer.val_check_interval=00:00:01:00"], "as a number"),
        (["trainer.gradient_clip_val=-1"], "must be a number from 0"),
        (["trainer.check_val_every_n_epoch=0"], "a whole number from 1"),
        (["trainer.min_steps=few"], "trainer.min_steps=few is not a whole number"),
        (["trainer.enable_progress_bar=maybe"], "is not true or false"),
        (["trainer.limit_val_batches=1.5"], "Lightning refuses trainer.limit_val_batches=1.5: "),
        (["trainer.accelerator=tpu"], "Lightning refuses trainer.accelerator=tpu: "),
        (["trainer.strategy=deepspeed"], "PAME uses DDP"),
        (["trainer.logger=csv"], "pass `loggers=`"),
        (["trainer.gpus=1"], "Choose from: trainer.accelerator"),
        (["optim.momentum=1"], "optim.decay, optim.emotion_weight"),
        (["model.top_p=1"], "Did you mean 'decode.top_p'?"),
        (["slurm.gpus=2"], "Add --slurm"),
        (["--dry-run"], "Add --slurm"),
        ([f"run.dir={__file__}/run"], "is a file, not a folder"),
        (["wandb.mode=of"], "must be auto or online or offline or disabled"),
        (["model.base=./nowhere"], "There is no base model"),
        (["vision.backend=timm"], "must be transformers or lavis"),
        (["data.iemocap_classes=5"], "must be 6 or 4"),
        (["cpu"], "-c NAME"),
        (["-c", "cpuu"], "Did you mean 'cpu'?"),
    ],
)
def test_a_wrong_setting_is_named_and_nothing_is_written(pame, base, arguments, message):
    assert message in pame("finetune", "sample", *small(base), *arguments, fails=True)
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model: {blocs: 2}", "unknown key 'model.blocs'"),
        ("a: [", "not valid YAML"),
        ("- a", "not a list"),
        ("lr = 1", "`key: value` lines"),
    ],
)
def test_a_wrong_config_file_is_named(pame, content, message):
    Path("mine.yaml").write_text(content)
    assert re.search(f"mine.yaml: .*{message}", pame("pretrain", "-c", "mine.yaml", fails=True))


def test_the_manual_lists_every_key_and_config():
    manual = (ROOT / "docs/configuration.md").read_text()
    fields = re.findall(r"`(\w+)`", (ROOT / "docs/own-corpus.md").read_text())
    manual += "".join(f"`data.columns.{field}`" for field in fields)
    assert [
        name for name in [*flatten(asdict(Config())), *named_configs()] if f"`{name}`" not in manual
    ] == []


def test_help_imports_no_torch():
    script = "import sys; from pame.cli.main import app; app(['--help'], standalone_mode=False)"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (
            ["finetune", "DATASET=my chats", "CONFIG=cpu no_mask", "ARGS=seed=1"],
            'finetune "my chats" -c cpu -c no_mask seed=1\n',
        ),
        (["evaluate"], 'evaluate "checkpoints/meld"'),
        (["evaluate", "DATASET=data/calls.csv"], 'evaluate "checkpoints/calls"'),
        (["evaluate", "DATASET=data_modules/samples/sample/"], 'evaluate "checkpoints/sample"'),
    ],
)
def test_make_passes_its_variables_on(arguments, command, monkeypatch):
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    printed = subprocess.check_output(["make", "--dry-run", *arguments], cwd=ROOT, text=True)
    assert f"pame {command}" in printed
