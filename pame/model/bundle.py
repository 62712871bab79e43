"""A network with all that inference needs, and its folder on disk."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from pame.config import ModelConfig
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import TreeEncoder
from pame.errors import UserError, first_line
from pame.features.encoder import Recipe
from pame.io.atomic import replacing, write_text
from pame.io.text import read_text
from pame.io.versioned import read_versioned
from pame.model.backbones.gpt2 import Generator, Shape
from pame.model.network import Network
from pame.personality.history import History
from pame.personality.indicator import Indicator

FORMAT = 2  # 1 lacked `corpora` and the settings of the speakers' history and the mixture, which are then off
MANIFEST = "model.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
HISTORY = "speakers.json"
INDICATOR = "personality.safetensors"


@dataclass
class Bundle:
    network: Network
    tokenizer: Tokenizer
    indicator: Indicator
    vision: Recipe | None = None  # how its pictures were encoded, if it has been trained on any
    history: History | None = None  # with `model.personality_history`
    draws_by_id: bool = False  # as format 1 did, so that its recorded replies can be made again
    corpora: tuple[str, ...] = ()  # that it and its parents were trained on, in order

    @property
    def encoder(self) -> TreeEncoder:
        network = self.network
        sizes = network.generator.shape.positions, network.settings.speakers
        return TreeEncoder(
            self.tokenizer, self.indicator, network.labels, *sizes, self.history, self.draws_by_id
        )

    def save(self, folder: Path) -> None:
        """Only the weights change within a run, and the manifest comes last, so none is ever half new."""
        with replacing(folder / WEIGHTS) as partial:
            partial.touch()
            usual = partial.stat().st_mode
            save_file(self.network.state_dict(), partial)
            partial.chmod(usual)  # the library leaves it readable by its owner alone
        write_text(folder / TOKENIZER, self.tokenizer.backend.to_str())
        self.indicator.save(folder / INDICATOR)
        if self.history:
            self.history.save(folder / HISTORY)
        manifest = {
            "format": FORMAT,
            "labels": self.network.labels,
            "shape": asdict(self.network.generator.shape),
            "settings": asdict(self.network.settings),
            "vision": self.vision and asdict(self.vision),
            "corpora": self.corpora,
        }
        write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")

    @staticmethod
    def load(path: Path) -> "Bundle":
        """`path` is a run or its `model/` folder."""
        folder, manifest = read_manifest(path)
        vocabulary = read_text(folder / TOKENIZER)
        try:
            tokenizer = Tokenizer(tokenizers.Tokenizer.from_str(vocabulary))
        except Exception as error:  # the library raises nothing narrower
            raise UserError(f"{folder / TOKENIZER} is damaged ({error}). Copy the folder again.") from None
        try:
            settings = ModelConfig(**manifest["settings"])
            vision = Recipe(**manifest["vision"]) if manifest.get("vision") else None
            with torch.device("meta"):
                generator = Generator(Shape(**manifest["shape"]), settings.dropout)
                network = Network(generator, settings, manifest["labels"])
            network.to_empty(device="cpu").load_state_dict(load_file(folder / WEIGHTS))
        except FileNotFoundError:
            raise UserError(f"There is no {folder / WEIGHTS}. Copy the folder again.") from None
        except (SafetensorError, RuntimeError, KeyError, TypeError) as error:
            cause = first_line(error)
            raise UserError(
                f"{folder}: {WEIGHTS} or {MANIFEST} is damaged ({cause}). Copy them again."
            ) from None
        history = History.load(folder / HISTORY) if settings.personality_history else None
        indicator, corpora = Indicator.load(folder / INDICATOR), tuple(manifest.get("corpora", ()))
        return Bundle(network.eval(), tokenizer, indicator, vision, history, manifest["format"] == 1, corpora)


def find_model(path: Path) -> Path | None:
    return next((folder for folder in (path / "model", path) if (folder / MANIFEST).is_file()), None)


def read_manifest(path: Path) -> tuple[Path, dict[str, Any]]:
    folder = find_model(path)
    if folder is None:
        raise UserError(f"No model/{MANIFEST} in {path}. Give a trained run, such as checkpoints/meld.")
    return folder, read_versioned(folder / MANIFEST, FORMAT)
