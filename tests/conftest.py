import os
import sys

import pytest
import torch
from lightning.pytorch.accelerators import CUDAAccelerator
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from pame.cli.main import main
from pame.distributed import all_reduce, workers
from support import made_up_raters, processes
from support.llm_server import serving
from support.made_up import WORDS, small, write_corpus
from support.made_up_media import save_vit
from support.made_up_streams import save_whisper


def pytest_collection_modifyitems(items):
    for item in items:
        if marker := item.get_closest_marker("gpu"):
            count = marker.kwargs.get("count", 1)
            reason = "needs a GPU" if count == 1 else f"needs {count} GPUs"
            item.add_marker(pytest.mark.skipif(torch.cuda.device_count() < count, reason=reason))


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    """A folder with a random Hugging Face GPT-2 whose vocabulary is small, so that tests are quick."""
    folder = tmp_path_factory.mktemp("gpt2")
    vocabulary = ByteLevelBPETokenizer()
    texts = [f"{word} {word}" for word in WORDS] * 2
    vocabulary.train_from_iterator(texts, 400, special_tokens=["<|endoftext|>"], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=vocabulary._tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    size = vocabulary.get_vocab_size()
    config = GPT2Config(
        vocab_size=size, n_positions=512, n_embd=32, n_layer=2, n_head=4, initializer_range=0.1
    )
    GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """A folder with a small random ViT."""
    return save_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture(scope="session")
def whisper(tmp_path_factory):
    """A folder with a small random Whisper."""
    return save_whisper(tmp_path_factory.mktemp("whisper"))


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    """No test reads or fills the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PAME_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session", autouse=True)
def apart_from_the_world(tmp_path_factory):
    """No test uses the user's W&B account or SLURM allocation, or an address other than loopback."""
    home, nowhere = tmp_path_factory.mktemp("wandb"), "http://127.0.0.1:9"
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "SLURM_", "SBATCH_"))]:
            patch.delenv(name)
        patch.delenv("PAME_API_KEY", raising=False)
        for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_ARTIFACT_DIR"):
            patch.setenv(name, str(home))
        patch.setenv("NETRC", str(home / "netrc"))
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("WANDB_BASE_URL", nowhere)
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_X_DISABLE_STATS", "true")
        patch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", nowhere)
        patch.setenv("PAME_SAFETY_ENCODER", "none")  # the guard's word model, which needs no download
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        yield


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Tests count on one device and exact sums, so only those marked `gpu` may see one."""
    if torch.cuda.is_available() and not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: False))


@pytest.fixture(autouse=True)
def quick_ranks(monkeypatch):
    """Forks of a process that has imported torch already."""
    monkeypatch.setattr(workers, "START_METHOD", processes.CONTEXT.get_start_method())


@pytest.fixture
def hung_all_reduce(monkeypatch):
    """The doctor's processes never answer, so any time-out runs out."""
    monkeypatch.setattr(all_reduce, "_time", processes.hang)


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Starts the command in a process that can be signalled, and ends that process with the test."""
    monkeypatch.chdir(tmp_path)
    started = []

    def run(*arguments, **options):
        started.append(processes.Command(arguments, tmp_path, **options))
        return started[-1]

    yield run
    for command in started:
        command.kill()


@pytest.fixture
def pame(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder.

    Returns its output or, if it `fails` and `output` is not asked for, the error.
    """
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False, output=False):
        monkeypatch.setattr(sys, "argv", ["pame", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        assert bool(exit_.value.code) == fails, exit_.value.code
        return str(exit_.value.code) if fails and not output else capsys.readouterr().out

    return run


@pytest.fixture
def corpus(tmp_path):
    """24 training dialogues, so three steps an epoch."""
    return write_corpus(tmp_path / "chats")


@pytest.fixture
def finetune(pame, corpus, base):
    def run(*arguments, **options):
        return pame("finetune", corpus, *small(base), "run.dir=run", *arguments, **options)

    return run


@pytest.fixture(scope="session")
def raters(tmp_path_factory):
    """A folder of small random models: roberta, empathy, acts, names, meaning and entailment."""
    return made_up_raters.save_all(tmp_path_factory.mktemp("raters"))


@pytest.fixture
def by_rule(raters, monkeypatch):
    """The options for raters that go by simple rules, so that a test knows what they will say."""
    made_up_raters.go_by_rule(monkeypatch.setattr)
    return made_up_raters.options(raters)


@pytest.fixture
def server():
    """A stand-in for a chat model's endpoint."""
    with serving() as server:
        yield server
