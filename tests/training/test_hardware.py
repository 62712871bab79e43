"""The settings that fit a run to its hardware, and `pame doctor`. `test_gpu.py` has what needs a GPU."""

import sys
from types import SimpleNamespace

import pytest
import torch

from pame.config import Config
from pame.distributed import all_reduce, trainer
from pame.model.network import Network
from pame.training.stepping import SteppingModule
from support.files import parse_lines
from support.made_up import batch_of, lively_bundle, random_dialogues
from support.runs import WITHOUT_DROPOUT, before_step, distance, same, weights


def test_checkpointing_activations_changes_no_bit_even_with_dropout(finetune):
    finetune("run.dir=kept")
    finetune("hardware.checkpoint_activations=true")
    assert same(weights("run"), weights("kept"))


def test_checkpointing_activations_keeps_less(base):
    bundle, kept = lively_bundle(base), {False: [], True: []}
    batch = batch_of(bundle, random_dialogues(0, 8))
    for is_on, sizes in kept.items():
        if is_on:
            bundle.network.generator.checkpoint_activations()
        bundle.network.train()
        with torch.autograd.graph.saved_tensors_hooks(lambda t, s=sizes: s.append(t.nbytes), lambda _: None):
            bundle.network.read_text(
                batch.tokens, bundle.network.context(batch, batch.label, use_cache=False)
            )
    assert sum(kept[True]) < sum(kept[False]) / 3


@pytest.mark.slow
def test_compiled_blocks_train_alike_and_compile_once(finetune):
    settings = [*WITHOUT_DROPOUT, "trainer.max_epochs=2"]
    finetune(*settings, "run.dir=eager")
    torch._dynamo.utils.counters.clear()
    finetune(*settings, "hardware.compile=true")
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2
    assert distance(weights("run"), weights("eager")) < 1e-5


@pytest.mark.parametrize("allowed", [True, False])
def test_tf32_holds_for_training_alone(finetune, monkeypatch, allowed):
    seen = []
    before_step(monkeypatch, 0, lambda _: seen.append(torch.backends.cuda.matmul.allow_tf32))
    finetune(f"hardware.tf32={allowed}")
    assert (seen, torch.backends.cuda.matmul.allow_tf32) == ([allowed], False)


def test_under_16_mixed_adam_updates_all_weights_at_once_where_torch_can(monkeypatch):
    weight, calls = torch.nn.Parameter(torch.ones(2)), []
    monkeypatch.setattr(
        sys.modules["torch.optim.optimizer"], "_get_foreach_kernels_supported_devices", lambda: ["cpu"]
    )
    monkeypatch.setattr(
        sys.modules["torch.optim.adam"], "_multi_tensor_adam", lambda *_, **__: calls.append(1)
    )
    module = SimpleNamespace(
        config=Config(),
        trainer=SimpleNamespace(precision="16-mixed"),
        rated_parameters=lambda: [(0.1, weight)],
    )
    weight.sum().backward()
    SteppingModule.configure_optimizers(module).step()
    assert calls


def test_ddp_is_set_up_on_the_stream_that_trains(monkeypatch):
    strategy = trainer._Parallel(compress=False)
    strategy.model = network = SteppingModule(Config())
    monkeypatch.setattr(strategy, "determine_ddp_device_ids", lambda: [0])
    monkeypatch.setattr(strategy, "_register_ddp_hooks", lambda: None)
    monkeypatch.setattr(torch.cuda, "Stream", lambda: pytest.fail("a side stream"))
    monkeypatch.setattr(torch.nn.parallel.DistributedDataParallel, "__init__", remember)
    strategy.configure_ddp()
    assert strategy.model.given == (network, [0], True)


def remember(ddp, module, device_ids, **options):
    torch.nn.Module.__init__(ddp)
    ddp.given = (module, device_ids, options["find_unused_parameters"])


def test_running_out_of_memory_in_scoring_names_its_own_setting(finetune, pame, corpus, monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    finetune()
    monkeypatch.setattr(Network, "prefill", exhausted)
    assert "Lower decode.batch_size" in finetune("run.dir=other", fails=True)
    assert "Lower decode.batch_size" in pame("evaluate", "run", fails=True)
    assert "Lower decode.batch_size" in pame("generate", "run", corpus / "test.jsonl", fails=True)


def findings(output):
    return {finding["topic"]: finding for finding in parse_lines(output)}


def test_the_doctor_reports_on_a_sound_machine(pame, corpus, base):
    settings = [f"data.name={corpus}", f"model.base={base}", "trainer.accelerator=cpu"]
    found = findings(pame("doctor", *settings, "trainer.precision=32-true", "--json"))
    assert found["Device"]["text"].startswith("cpu")
    assert found["Precision"]["text"] == "32-true"
    assert f"{all_reduce.MEGABYTES} MB between 2 CPU processes" in found["All-reduce"]["text"]
    assert "24 train, 6 valid, 6 test" in found["Data"]["text"]
    assert "is here" in found["Base model"]["text"]
    assert found["W&B"]["text"] == "disabled, as WANDB_MODE is disabled"


def test_the_doctor_gives_up_on_a_slow_all_reduce_and_goes_on(pame, corpus, hung_all_reduce):
    (corpus / "test.jsonl").write_text("{")
    output = pame("doctor", f"data.name={corpus}", "--timeout=0.01", "--json", fails=True, output=True)
    found = findings(output)
    assert [topic for topic, finding in found.items() if not finding["ok"]] == ["All-reduce", "Data"]
    assert "did not finish in 0.01 s" in found["All-reduce"]["text"]
    assert "NCCL_P2P_DISABLE=1" in found["All-reduce"]["text"]
    assert "test.jsonl" in found["Data"]["text"]
