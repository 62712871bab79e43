"""A run -> a folder that transformers, llama.cpp, Ollama and vLLM read."""

import json
import logging
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tokenizers
import torch
from transformers import AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast

from pame.config import DecodeConfig
from pame.encoding.tokenizer import Marks
from pame.errors import UserError, curing_out_of_memory, suggest
from pame.exporting.card import card
from pame.exporting.chat_template import chat_template
from pame.exporting.folder import filling, require_unused
from pame.exporting.modelfile import modelfile
from pame.exporting.wording import Wording
from pame.gpu import HOST
from pame.inference.controls import read_controls, settle_controls
from pame.inference.decoding import check_decoding
from pame.inference.question import read_question
from pame.io.atomic import write_text
from pame.io.paths import Name, with_home
from pame.model.backbones.loading import loading_base
from pame.model.backbones.stock import Stock
from pame.model.bundle import Bundle
from pame.personality.indicator import Prediction
from pame.runs.saved_model import load_bundle, locate, read_manifest
from pame.runs.settings import inference_config
from pame.weights.memory import warn_unless_it_fits

DTYPES = ("float32", "bfloat16", "float16")
_STAYS = ("guidance", "emotion_threshold", "batch_size")
SETTINGS = ["model.base", "model.system_prompt"]
SETTINGS += [f"decode.{key}" for key in asdict(DecodeConfig()) if key not in _STAYS]
_MORE_MEMORY = "Exporting holds the model in fp32, at 4 GB for each billion weights. Use a larger machine."

log = logging.getLogger(__name__)


def export(run: Name, folder: Name, *settings: str, dtype: str = "float32") -> Path:
    """Write a `chat` model's generator, with its adapters merged, to a new or empty `folder`.

    `settings` are `key=value` overrides of its decoding, its system prompt, or where its base lies.
    """
    require_unused(target := with_home(folder))
    if dtype not in DTYPES:
        raise UserError(f"There is no dtype '{dtype}'. {suggest(dtype, DTYPES)}")
    manifest = read_manifest(source := locate(run))[1]
    if reason := _refusal(manifest):
        raise UserError(f"{run} cannot be exported: {reason}")
    config = inference_config(source, settings)
    if idle := [item for item in settings if item.partition("=")[0].strip() not in SETTINGS]:
        raise UserError(f"{idle[0]} has no effect on an export. It takes: {', '.join(SETTINGS)}.")
    if config.model.lora_rank:
        with loading_base(config.model.base) as base:
            warn_unless_it_fits(base, torch.float32, None, HOST, {})
    with filling(target) as partial, curing_out_of_memory(_MORE_MEMORY):
        # Adapters that were trained in four bits are merged into the full weights.
        bundle = load_bundle(
            source, base=config.model.base, system_prompt=config.model.system_prompt, bits=None
        )
        network = bundle.network
        check_decoding(network, config.decode)
        wording, positions = Wording.of(bundle), network.generator.shape.max_positions
        _save_model(bundle, config.decode, dtype, partial)
        _save_tokenizer(bundle, chat_template(wording), partial)
        write_text(partial / "Modelfile", modelfile(wording, config.decode, positions))
        write_text(partial / "README.md", card(manifest, wording, positions))
        _warn_of_other_tokens(bundle, partial)
    return target


def _refusal(manifest: Mapping[str, Any]) -> str | None:
    if manifest["labels_only"]:
        return (
            "its last training taught it to label turns and not to reply, and an export has no emotion head. "
            "Use it with `pame label`."
        )
    if not manifest["settings"]["chat_template"]:
        return (
            "the paper's model has learnt vectors for controls, a mask and a residual of its own, which "
            "transformers has no place for. Train one with `-c chat`, or use `pame serve`."
        )
    if manifest["backbone"] is None:
        return (
            "its blocks are PAME's own, from random weights. Train one without `tiny` or model.random_width."
        )
    return None


def _save_model(bundle: Bundle, decode: DecodeConfig, dtype: str, folder: Path) -> None:
    generator = bundle.network.generator
    assert isinstance(generator, Stock)
    generator.merge_adapters()
    model = generator.model.to(getattr(torch, dtype))
    model.generation_config = _generation_config(decode, bundle.tokenizer.marks)
    for key in ("bos_token_id", "eos_token_id"):
        setattr(model.config.get_text_config(), key, getattr(model.generation_config, key))
    model.save_pretrained(folder)
    for weights in folder.glob("*.safetensors"):
        shutil.copymode(folder / "config.json", weights)  # the library leaves them to their owner alone
    # Ollama and transformers 4 know only the older keys, and without them take a default in silence.
    if "rope_theta" in (rope := getattr(model.config, "rope_parameters", None) or {}):
        scaling = {key: value for key, value in rope.items() if key != "rope_theta"}
        older = {"rope_theta": rope["rope_theta"]}
        _update(
            folder / "config.json",
            older | ({"rope_scaling": scaling} if rope["rope_type"] != "default" else {}),
        )


def _generation_config(decode: DecodeConfig, marks: Marks) -> GenerationConfig:
    search: dict[str, Any] = {"do_sample": False}
    if decode.num_beams > 1:
        search |= {"num_beams": decode.num_beams, "length_penalty": decode.length_penalty}
    elif decode.top_p > 0:
        search = {
            "do_sample": True,
            "temperature": decode.temperature,
            "top_p": decode.top_p,
            "top_k": decode.top_k,
        }
    return GenerationConfig(
        **search,
        max_new_tokens=decode.max_steps,
        min_new_tokens=decode.min_steps,
        repetition_penalty=decode.repetition_penalty,
        no_repeat_ngram_size=decode.no_repeat_ngram_size,
        suppress_tokens=list(marks.banned) or None,
        bos_token_id=marks.bos,
        eos_token_id=[marks.end, *marks.other_ends] if marks.other_ends else marks.end,
        pad_token_id=marks.end,
    )


def _save_tokenizer(bundle: Bundle, template: str, folder: Path) -> None:
    backend = tokenizers.Tokenizer.from_str(bundle.tokenizer.backend.to_str())
    end = backend.id_to_token(bundle.tokenizer.end)
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token=backend.id_to_token(bundle.tokenizer.bos),
        eos_token=end,
        pad_token=end,
        padding_side="left",
        model_max_length=bundle.network.generator.shape.max_positions,
        model_input_names=["input_ids", "attention_mask"],
        chat_template=template,
        sanitize_control_tokens=True,  # a special token that is typed in a message stays text
    ).save_pretrained(folder)
    # The name that transformers 4 knows too, under which many converters and servers run.
    _update(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"})


def _update(path: Path, fields: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({**json.loads(path.read_bytes()), **fields}, indent=2) + "\n")


def _warn_of_other_tokens(bundle: Bundle, folder: Path) -> None:
    """PAME tokenizes each message apart, and others the whole prompt. Mostly that is the same."""
    roles, texts = ("user", "assistant", "user"), ("Hi.", "Hello!", "Why?")
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    labels: dict[str, Sequence[str]] = {"emotion": bundle.network.labels, "intent": bundle.habits.intents}
    asked: dict[str, Any] = {control: known[0] for control, known in labels.items() if known}
    speaker = Prediction((0.5,) * 4, 0).stating("ENFP")
    controls = settle_controls(bundle, read_controls(bundle, asked), None, speaker)
    [tree] = bundle.encoder.encode(
        [read_question(messages).dialogue], lambda _: [len(messages)], hindsight=lambda _: controls
    )
    theirs = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, add_generation_prompt=True, return_dict=False, personality=speaker.type, **asked
    )
    if theirs != tree.rows[:, 0].tolist():
        log.warning(
            "Warning: transformers splits this model's prompts into other tokens than PAME does, so the "
            "replies can differ."
        )
