import sys

import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from made_up import WORDS
from made_up_media import save_vit
from pame.cli.main import main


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


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path_factory):
    """No test reads or fills the user's cache."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("PAME_CACHE", str(folder))
    return folder


@pytest.fixture
def pame(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder. Returns its output, or the error if `fails`."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["pame", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_:
            main()
        assert bool(exit_.value.code) == fails, exit_.value.code
        return str(exit_.value.code) if fails else capsys.readouterr().out

    return run
