"""`model/`: a Bundle on disk, or on the Hugging Face Hub."""

import json
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import tokenizers
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.constants import HF_HUB_CACHE
from safetensors import SafetensorError
from safetensors.torch import load_file

from pame.config import ModelConfig
from pame.encoding.chat_tree import ChatHabits
from pame.encoding.template import ChatTemplate
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.turn_text import TurnTokenizer
from pame.errors import UserError, first_line
from pame.features.encoder import Recipe
from pame.features.stream import Senses
from pame.io.atomic import write_text, writing
from pame.io.hub import is_hub_id
from pame.io.paths import Name, with_home
from pame.io.text import read_text
from pame.io.versioned import read_versioned
from pame.model.backbones.base import Shape
from pame.model.backbones.loading import restore_backbone
from pame.model.backbones.text_encoder import restore_text_encoder
from pame.model.bundle import Bundle
from pame.model.network import Network
from pame.personality.history import History
from pame.personality.indicator import Indicator
from pame.runs.migrations import migrate_manifest, migrate_marks
from pame.runs.model_files import (
    FILES,
    HISTORY,
    INDICATOR,
    MANIFEST,
    TOKENIZER,
    TURN_TOKENIZER,
    WEIGHTS,
    find_model,
    require_model,
)
from pame.weights.files import save_weights

FORMAT = 4
_SHAPE_KEYS = ("vocabulary", "positions", "width", "heads", "blocks", "hidden", "epsilon")  # as in Shape


def save_bundle(bundle: Bundle, folder: Path) -> None:
    """The manifest comes last. Within a run, only the weights and the temperature change."""
    network, tokenizer = bundle.network, bundle.tokenizer
    save_weights(network.state_dict(), folder / WEIGHTS)
    write_text(folder / TOKENIZER, tokenizer.backend.to_str())
    bundle.indicator.save(folder / INDICATOR)
    if bundle.history:
        bundle.history.save(folder / HISTORY)
    emotion_encoder = None
    if network.emotion_encoder and bundle.turn_tokenizer:
        write_text(folder / TURN_TOKENIZER, bundle.turn_tokenizer.backend.to_str())
        layout = {key: value for key, value in vars(bundle.turn_tokenizer).items() if key != "backend"}
        emotion_encoder = {"origin": network.emotion_encoder.text.origin, "layout": layout}
    manifest = {
        "format": FORMAT,
        "labels": network.labels,
        "shape": dict(zip(_SHAPE_KEYS, astuple(network.generator.shape), strict=True)),
        "settings": asdict(network.settings),
        "senses": asdict(bundle.senses),
        "emotion_encoder": emotion_encoder,
        "temperature": bundle.temperature,
        "labels_only": bundle.labels_only,
        "corpora": bundle.corpora,
        "backbone": network.generator.origin,
        "tokens": asdict(tokenizer.marks),
        "template": tokenizer.template and asdict(tokenizer.template),
        "habits": asdict(bundle.habits),
    }
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def load_bundle(
    path: Path, frozen_dtype: torch.dtype = torch.float32, base: str | None = None, **changes: Any
) -> Bundle:
    """`path` is a run or its `model/` folder. `base` is where a frozen one now lies, if it has moved.

    `changes` are to model settings that training did not fix.
    """
    folder, manifest = read_manifest(path)
    backend = _read_tokenizer(folder / TOKENIZER)
    try:
        settings, corpora = ModelConfig(**manifest["settings"] | changes), tuple(manifest["corpora"])
        senses, text_encoder, turn_tokenizer = read_senses(manifest), None, None
        if stored := manifest["emotion_encoder"]:
            text_encoder = restore_text_encoder(stored["origin"])
            turn_tokenizer = TurnTokenizer(_read_tokenizer(folder / TURN_TOKENIZER), **stored["layout"])
        template, habits = (
            manifest["template"] and ChatTemplate(**manifest["template"]),
            ChatHabits(**manifest["habits"]),
        )
        tokenizer = Tokenizer(backend, migrate_marks(manifest["tokens"], backend), template)
        shape, origin = Shape(*(manifest["shape"][key] for key in _SHAPE_KEYS)), manifest["backbone"]
        generator = restore_backbone(
            shape, origin | {"base": base} if origin and base else origin, settings, frozen_dtype
        )
        with torch.device("meta"):
            network = Network(generator, settings, manifest["labels"], senses.widths, text_encoder)
        for part in network.own_parts():
            part.to_empty(device="cpu")
        network.load_state_dict(load_file(folder / WEIGHTS))
        learnt = float(manifest["temperature"]), manifest["labels_only"]
    except FileNotFoundError:
        raise UserError(f"There is no {folder / WEIGHTS}. Copy the folder again.") from None
    except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
        cause = first_line(error)
        raise UserError(f"{folder}: {WEIGHTS} or {MANIFEST} is damaged ({cause}). Copy them again.") from None
    history = History.load(folder / HISTORY) if settings.personality_history else None
    indicator, by_id = Indicator.load(folder / INDICATOR), manifest.get("draws_by_id", False)
    return Bundle(
        network.eval(), tokenizer, indicator, senses, history, by_id, corpora, habits, turn_tokenizer, *learnt
    )


def read_senses(manifest: dict[str, Any]) -> Senses:
    stored = manifest["senses"]
    return Senses(**stored | {"recipes": {name: Recipe(**one) for name, one in stored["recipes"].items()}})


def _read_tokenizer(path: Path) -> tokenizers.Tokenizer:
    vocabulary = read_text(path)
    try:
        return tokenizers.Tokenizer.from_str(vocabulary)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(f"{path} is damaged ({error}). Copy the folder again.") from None


def read_manifest(path: Path) -> tuple[Path, dict[str, Any]]:
    folder = require_model(path)
    return folder, migrate_manifest(read_versioned(folder / MANIFEST, FORMAT), folder)


def locate(name: Name) -> Path:
    if not is_hub_id(name):
        return with_home(name)
    try:
        with writing(HF_HUB_CACHE):
            folder = Path(
                snapshot_download(str(name), allow_patterns=[*FILES, *(f"model/{f}" for f in FILES)])
            )
    except Exception as error:  # the client passes on those of its HTTP library, which it has changed before
        raise UserError(
            f"There is no folder {name}, and the Hugging Face Hub did not give it: {first_line(error)}\n"
            "Give a trained run, such as checkpoints/meld, or the id of a PAME model."
        ) from None
    if find_model(folder) is None:
        raise UserError(f"{name} on the Hugging Face Hub has no {MANIFEST}, so it is not a PAME model.")
    return folder
