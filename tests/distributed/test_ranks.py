"""Several processes give the result of one."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from pame.distributed import workers
from pame.distributed.launchers import launcher_layout
from pame.errors import UserError
from pame.model.backbones.layers import HeadProjections
from pame.model.network import emotion_losses
from support import processes
from support.faces import write_with_faces
from support.made_up import batch_of, lively_bundle, random_dialogues, small, write_corpus, write_dialogues
from support.runs import (
    WITHOUT_DROPOUT,
    assert_same_metrics,
    distance,
    record,
    rows,
    same,
    saved_step,
    weights,
)

ABLATIONS = ["no_personality", "no_vision", "no_personality_vision", "no_mask", "no_residual"]


def unlabelled(dialogues):
    return [replace(d, turns=tuple(replace(t, emotion=None) for t in d.turns)) for d in dialogues]


@pytest.fixture
def uneven(tmp_path, base):
    """Steps of 8, 8 and 1 dialogues, so that a rank is left with nothing, and five to validate on."""
    corpus = write_corpus(tmp_path / "uneven", train=random_dialogues(1, 17), valid=random_dialogues(2, 5))
    return ["finetune", corpus, *small(base), *WITHOUT_DROPOUT, "trainer.max_epochs=2", "decode.batch_size=4"]


def assert_agree(run, other):
    assert distance(weights(run), weights(other)) < 1e-5
    assert_same_metrics(rows(run), rows(other))


@pytest.mark.parametrize(
    "split",
    [
        "trainer.devices=2",
        "trainer.accumulate_grad_batches=3",
        "trainer.devices=3 trainer.accumulate_grad_batches=2",
        "trainer.devices=2 hardware.pass_tokens=70 hardware.checkpoint_activations=true",
    ],
)
def test_how_a_step_is_split_does_not_change_it(pame, uneven, split):
    pame(*uneven, "run.dir=one")
    assert pame(*uneven, "run.dir=split", *split.split()) == "split\n"
    assert_agree("one", "split")
    pame(*uneven, "run.dir=other", "data.batch_size=9")
    assert distance(weights("one"), weights("other")) > 1e-3


def test_the_gradient_is_not_scaled_by_the_number_of_ranks(pame, uneven):
    """Adam and clipping would hide that from the weights."""
    for devices in (1, 2):
        settings = ["trainer.max_steps=1", "trainer.gradient_clip_val=null", f"trainer.devices={devices}"]
        pame(*uneven, *settings, f"run.dir=run{devices}")
    one, two = (torch.load(f"{run}/last.ckpt")["optimizer_states"][0]["state"] for run in ("run1", "run2"))
    torch.testing.assert_close(one, two, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize("config", ["tiny", *ABLATIONS])
def test_every_ablation_trains_where_a_rank_has_no_picture_or_label(pame, base, vit, config):
    corpus = Path("mixed")
    for split, (seed, bare) in {"train": (1, 4), "valid": (2, 2)}.items():
        path = write_with_faces(corpus / f"{split}.jsonl", random_dialogues(seed, 1, turns=(6, 6)))
        rest = write_dialogues(Path("rest.jsonl"), unlabelled(random_dialogues(seed + 10, bare)))
        path.write_text(path.read_text() + rest.read_text())
    write_dialogues(corpus / "test.jsonl", random_dialogues(3, 1))
    command = ["finetune", corpus, *small(base), "-c", config, *WITHOUT_DROPOUT, f"vision.encoder={vit}"]
    command += ["data.batch_size=2", "trainer.max_epochs=2"]
    pame(*command, "run.dir=two", "trainer.devices=2")
    assert len(list(Path(os.environ["PAME_CACHE"]).rglob("*.safetensors"))) == 2 * ("vision" not in config)
    pame(*command, "run.dir=one")
    assert_agree("one", "two")


def test_two_ranks_drop_out_as_two_passes_do_and_not_alike(pame, uneven):
    for name, split in (
        ("ranks", "devices=2"),
        ("passes", "accumulate_grad_batches=2"),
        ("one", "devices=1"),
    ):
        pame(*uneven, "model.dropout=0.3", f"trainer.{split}", f"run.dir={name}")
    assert_agree("ranks", "passes")
    assert distance(weights("ranks"), weights("one")) > 1e-3


def test_compressed_gradients_are_close_and_not_equal(pame, uneven):
    for compress in (True, False):
        pame(
            *uneven, "trainer.devices=2", f"hardware.compress_gradients={compress}", f"run.dir=run{compress}"
        )
    assert not same(weights("runTrue"), weights("runFalse"))
    assert record("runTrue")["valid_loss"] == pytest.approx(record("runFalse")["valid_loss"], rel=1e-3)


def test_gradients_arrive_in_the_order_in_which_ddp_sends_them(base):
    bundle, arrived = lively_bundle(base), []
    for name, parameter in bundle.network.named_parameters():
        parameter.register_post_accumulate_grad_hook(lambda _, name=name: arrived.append(name))
    batch = batch_of(bundle, random_dialogues(0, 3))
    output = bundle.network(batch)
    (output.token_losses.sum() + emotion_losses(output.emotion_logits, batch.label).sum()).backward()
    sent = [name for name, _ in bundle.network.named_parameters()][::-1]
    blocks = [name for name in sent if ".blocks." in name]
    assert set(sent[: sent.index(blocks[0])]) <= set(arrived[: min(map(arrived.index, blocks))])


@pytest.mark.parametrize("dialogues", [1, 7])
def test_evaluation_scores_each_reply_once_on_any_number_of_ranks(pame, finetune, corpus, dialogues):
    finetune()
    write_dialogues(corpus / "test.jsonl", random_dialogues(3, dialogues))
    figures, replies = json.loads(pame("evaluate", "run")), Path("run/test/replies.jsonl").read_text()
    Path("run/test/replies.jsonl").unlink()
    shared = json.loads(pame("evaluate", "run", "trainer.devices=2", "decode.batch_size=3"))
    assert shared.pop("emotion_classes") == figures.pop("emotion_classes")
    assert shared == pytest.approx(figures, rel=1e-5)
    assert Path("run/test/replies.jsonl").read_text() == replies


def test_a_mistake_is_reported_once(start, uneven):
    Path(uneven[1], "train.jsonl").write_text('{"turns": [{"speaker": "A"}]}')
    failed = start(*uneven, "trainer.devices=2")
    assert failed.wait() == 1
    assert failed.output.count("the text is missing") == 1
    assert "Traceback" not in failed.output
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(("devices", "rank"), [(1, 0), (2, 0), (2, 1)])
def test_running_out_of_memory_names_the_setting(start, uneven, devices, rank):
    first = partial(processes.closing_like_nccl, processes.before_step, 1, rank, processes.exhaust_memory)
    failed = start(*uneven, f"trainer.devices={devices}", first=first)
    assert failed.wait() == 1
    assert "Out of memory. Lower hardware.pass_tokens" in failed.output
    assert "Traceback" not in failed.output


@pytest.mark.parametrize(
    "first",
    [
        partial(processes.before_step, 4, 1, partial(processes.send_self, signal.SIGKILL)),
        partial(processes.hang_leader_and_kill_other, 4),
    ],
)
def test_the_death_of_a_rank_ends_the_run(start, uneven, first):
    failed = start(*uneven, "trainer.devices=2", "run.dir=run", first=first)
    assert failed.wait() == 1
    assert "Local rank 1 was killed by signal 9" in failed.output
    assert saved_step("run") == 3


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_rank_outlives_a_killed_leader(start, uneven):
    leader = start(
        *uneven, "trainer.devices=2", first=partial(processes.before_step, 1, 1, processes.wait_for_ever)
    )
    leader.wait_until(lambda: Path("waiting-1").exists() and Path("waiting-1").read_text())
    memory = Path("/proc", Path("waiting-1").read_text().strip(), "status")
    assert "zombie" not in memory.read_text()
    leader.kill()

    def has_ended():
        try:
            return "zombie" in memory.read_text()
        except (FileNotFoundError, ProcessLookupError):
            return True

    processes.wait_until(has_ended, memory.read_text)


def test_two_torchrun_nodes_train_together(pame, uneven):
    pame(*uneven, "run.dir=one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", "-m", "pame", *uneven, "run.dir=two"],
            stdout=subprocess.PIPE,
            text=True,
        )
        for node in (0, 1)
    ]
    try:
        assert [node.communicate(timeout=processes.DEADLINE)[0] for node in nodes] == ["two\n", ""]
    finally:
        for node in nodes:
            node.terminate()
    assert [node.returncode for node in nodes] == [0, 0]
    assert record("two")["ranks"] == 2
    assert_agree("one", "two")


def test_ranks_start_as_they_do_outside_the_tests(pame, uneven, monkeypatch):
    monkeypatch.setattr(workers, "START_METHOD", "spawn")
    environment = dict(os.environ)
    pame(*uneven, "run.dir=run", "trainer.devices=2")
    assert (record("run")["ranks"], dict(os.environ)) == (2, environment)


def srun(nodes, tasks_a_node):
    """The variables of each task."""
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NODELIST": "127.0.0.1"}
    step |= {"SLURM_STEP_NUM_NODES": str(nodes), "SLURM_STEP_NUM_TASKS": str(nodes * tasks_a_node)}
    step |= {"SLURM_STEP_TASKS_PER_NODE": f"{tasks_a_node}(x{nodes})"}
    step |= {"MASTER_PORT": str(find_free_network_port())}
    return [
        step | {"SLURM_NODEID": str(node), "SLURM_LOCALID": str(task)}
        for node in range(nodes)
        for task in range(tasks_a_node)
    ]


@pytest.mark.parametrize(("tasks_a_node", "settings"), [(2, []), (1, ["trainer.devices=2"])])
def test_the_tasks_of_srun_are_one_run(pame, start, uneven, tasks_a_node, settings):
    pame(*uneven, "run.dir=one")
    for task in [start(*uneven, *settings, "run.dir=four", env=env) for env in srun(2, tasks_a_node)]:
        task.succeed()
    assert record("four")["ranks"] == 4
    assert_agree("one", "four")


def test_tasks_with_their_own_settings_are_refused_unless_they_ask_to_be_apart(start, uneven):
    def tasks(*settings):
        return [start(*uneven, *settings, f"run.dir=run{n}", env=env) for n, env in enumerate(srun(1, 2))]

    for task in tasks():
        assert task.wait() == 1
        assert "Ranks 0 and 1 differ in run.dir" in task.output
    for task in tasks("trainer.devices=1", "trainer.num_nodes=1"):
        task.succeed()
    assert record("run0")["ranks"] == record("run1")["ranks"] == 1


def test_settings_that_contradict_the_launcher_are_refused(pame, uneven, monkeypatch):
    for name, value in srun(2, 2)[0].items():
        monkeypatch.setenv(name, value)
    assert "torchrun or srun started 2" in pame(*uneven, "trainer.devices=3", fails=True)
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "3,1")
    with pytest.raises(UserError, match="--ntasks-per-node"):
        launcher_layout()


def test_the_cleared_gradients_are_those_that_are_only_rounding_error(base, monkeypatch):
    bundle = lively_bundle(base)
    batch = batch_of(bundle, random_dialogues(0, 3))

    def gradients():
        loss, parameters = bundle.network(batch).token_losses.mean(), list(bundle.network.parameters())
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, parameters, materialize_grads=True)])

    def plain(layer, states):
        return (
            torch.nn.functional.linear(states, layer.weight, layer.bias).unflatten(-1, layer.parts).unbind(-3)
        )

    ours = gradients()
    monkeypatch.setattr(HeadProjections, "forward", plain)
    cleared = (whole := gradients())[whole != ours]
    assert len(cleared) > 5 * 32  # three blocks, and three layers of attention outside them
    assert cleared.abs().max() < 1e-6


def test_all_ranks_close_their_connection_together(start, uneven):
    run = start(*uneven, "trainer.devices=2", first=partial(processes.closing_like_nccl, int))
    run.succeed()
    assert sorted(path.name for path in Path().glob("closing-*")) == ["closing-0", "closing-1"]


def test_a_long_wait_for_other_ranks_names_the_cures(start, uneven):
    waiting = start(*uneven, env=srun(2, 1)[0], first=processes.without_patience)
    waiting.wait_until(lambda: "NCCL_P2P_DISABLE=1" in waiting.output)


def test_a_command_typed_into_an_srun_shell_is_alone(start, uneven):
    env = srun(1, 2)[0] | {"SLURM_PTY_PORT": "1"}
    start(*uneven, "run.dir=run", env=env, first=processes.take_a_terminal).succeed()
    assert record("run")["ranks"] == 1
