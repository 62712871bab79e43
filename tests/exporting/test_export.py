"""`pame export`: the weights, the generation settings, the card, and what is refused."""

import errno
import json
import re
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from pame import Responder, export
from pame.exporting import export as exporting
from support.exported import chat, exported, save_chat
from support.families import FAMILIES
from support.served import save_chat_model, save_model

TALK = chat("user: red cat", "assistant: we run.", "user: far home?")
CONTROLS = [
    {"emotion": "joy", "personality": "ISTJ"},
    {"emotion": "fear", "personality": "ISTJ", "intent": "wishing", "persona": "EF"},
]
GREEDY = ("decode.top_p=0", "decode.max_steps=8")
EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_chat(tmp_path_factory.mktemp("chat"), base={"rope_theta": 77.0})


def replies_of(folder):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
    for controls in CONTROLS:
        prompt = tokenizer.apply_chat_template(
            TALK, add_generation_prompt=True, return_tensors="pt", **controls
        )
        ids = model.generate(**prompt)[0, prompt["input_ids"].shape[1] :]
        yield tokenizer.decode(ids, skip_special_tokens=True).strip()


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ({}, ["model.system_prompt=far sun"]),
        ({"family": "gpt2", "template": "mistral", "named": True}, []),
        ({"family": "qwen3", "template": "think", "lora_rank": None}, []),
        ({}, ["decode.repetition_penalty=1.5", "decode.no_repeat_ngram_size=2", "decode.min_steps=4"]),
        ({}, ["decode.num_beams=3"]),
        ({"family": "mixtral", "base": EXPERTS}, []),
        *(pytest.param({"family": name}, [], marks=pytest.mark.slow) for name in FAMILIES),
    ],
    ids=str,
)
def test_plain_transformers_gives_pames_greedy_replies(tmp_path, options, settings):
    model, folder = exported(tmp_path, *GREEDY, *settings, **options)
    responder = Responder.load(model, *GREEDY, *settings, "decode.guidance=1")
    ours = [responder.reply(TALK, **controls).text for controls in CONTROLS]
    shutil.rmtree(tmp_path / "base")
    assert list(replies_of(folder)) == ours
    assert all(ours)
    assert not re.search("pame|lora", (folder / "config.json").read_text() + str([*weights_of(folder)]))


def weights_of(folder):
    return load_file(Path(folder, "model.safetensors"))


def test_the_command_writes_all_that_a_server_needs(pame, model, capsys):
    assert pame("export", model, "out/chat", "decode.temperature=0.3") == "out/chat\n"
    files = {file.name: file for file in Path("out/chat").iterdir()}
    assert files.keys() == {
        *("config.json", "generation_config.json", "model.safetensors", "Modelfile", "README.md"),
        *("chat_template.jinja", "tokenizer.json", "tokenizer_config.json"),
    }
    assert len({file.stat().st_mode for file in files.values()}) == 1
    assert not [name for name, file in files.items() if str(model.parent).encode() in file.read_bytes()]
    assert json.loads(files["config.json"].read_text())["rope_theta"] == 77
    found, tokenizer = GenerationConfig.from_pretrained("out/chat"), AutoTokenizer.from_pretrained("out/chat")
    assert (found.do_sample, found.temperature, found.top_p, found.top_k) == (True, 0.3, 0.9, 0)
    assert tokenizer.convert_ids_to_tokens(found.eos_token_id) == ["<|im_end|>", "</s>"]
    parameters = re.findall("^PARAMETER (.*)", files["Modelfile"].read_text(), re.MULTILINE)
    assert {"temperature 0.3", "repeat_penalty 1.0", 'stop "<|im_end|>"', 'stop "</s>"'} <= set(parameters)
    [example] = re.findall(r"```python\n(.*?)```", files["README.md"].read_text(), re.DOTALL)
    exec(example.replace("THIS FOLDER, OR ITS HUB ID", "out/chat"), {})
    assert capsys.readouterr().out.strip()


def test_a_smaller_dtype_rounds_once_after_the_merge(pame, model):
    pame("export", model, "small", "--dtype", "bfloat16")
    small, whole = weights_of("small"), weights_of(export(model, "whole"))
    assert all(torch.equal(small[name], weight.bfloat16()) for name, weight in whole.items())
    assert AutoModelForCausalLM.from_pretrained("small").dtype == torch.bfloat16


def test_a_model_that_cannot_be_exported_is_refused_with_the_reason(pame, model, base, tmp_path):
    labeller = shutil.copytree(model, tmp_path / "labeller")
    manifest = labeller / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"labels_only": True}))
    for refused, reason in {
        save_model(tmp_path / "paper", base): "the paper's model .* `-c chat`",
        save_chat_model(tmp_path / "tiny", base, random_width=16): "random weights",
        labeller: "label turns",
    }.items():
        assert re.search(f"cannot be exported: .*{reason}", pame("export", refused, "out", fails=True))
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--dtype=int8", "no dtype 'int8'"),
        ("decode.guidance=2", "decode.guidance=2 has no effect"),
        ("seed=1", "seed=1 has no effect"),
        ("decode.max_steps=400", "has room for"),
    ],
)
def test_a_wrong_setting_is_named(pame, model, argument, message):
    assert message in pame("export", model, "out", argument, fails=True)


def test_nothing_is_overwritten(pame, model):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("mine")
    assert "already holds README.md" in pame("export", model, "mine", fails=True)
    assert "is a file" in pame("export", model, "mine/README.md", fails=True)
    assert [file.read_text() for file in Path("mine").iterdir()] == ["mine"]


def test_a_failed_export_can_be_repeated(pame, model, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(exporting, "card", full)
        assert "Cannot write out: No space" in pame("export", model, "out", fails=True)
    pame("export", model, "out")
