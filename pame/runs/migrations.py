"""What earlier releases stored -> the newest format, as it is read.

Format 1 of `last.ckpt` is Lightning's own checkpoint at an epoch's end, which has today's keys and more. A
setting that a stored config or manifest lacks takes its default, which is how that release behaved.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tokenizers

from pame.config import Config, DataConfig, Layer, ModelConfig, file_layers, flatten, merge
from pame.data_modules.terms import UNRECORDED, corpus_entry
from pame.dialogue import VISION
from pame.encoding.tokenizer import Marks
from pame.model.backbones.gpt2_weights import gpt2_tokenizer


def migrate_manifest(manifest: dict[str, Any], folder: Path) -> dict[str, Any]:
    if manifest["format"] == 1:
        # Its recorded replies can then be made again.
        manifest = manifest | {"draws_by_id": True, "corpora": _corpora_of_run(folder.parent)}
    if manifest["format"] <= 3:
        manifest = manifest | {"settings": asdict(ModelConfig()) | manifest.get("settings", {})}
    if manifest["format"] <= 2:
        manifest = manifest | {"backbone": None, "tokens": None, "template": None, "habits": {}}
        recipes = {VISION: recipe} if (recipe := manifest.pop("vision", None)) else {}
        widths = dict.fromkeys(recipes, manifest["settings"]["visual_width"])
        manifest["senses"] = {"widths": widths, "recipes": recipes, "hears_clips": False}
        manifest |= {"emotion_encoder": None, "temperature": 1.0, "labels_only": False}
    return manifest


def migrate_marks(stored: dict[str, Any] | None, backend: tokenizers.Tokenizer) -> Marks:
    """Up to format 2 they were not stored, as every tokenizer was GPT-2's."""
    return Marks(**stored) if stored else gpt2_tokenizer(backend).marks


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """`run.json`. None stands for what is not known."""
    return {"data": None, "precision": None, "id": None, "module": None, "phrasing": "labels"} | record


def predates_streams(settings: Sequence[Layer]) -> bool:
    """Such a run ignored its corpus's `audio` and `features`, so leaving those out changes nothing."""
    return not any("model.without_streams" in flatten(layer) for _, layer in settings)


def keep_former_batch(config: Config, continues: Callable[[Config], bool]) -> None:
    """A run of format 1 pretrained with the general default, and its command has to continue it."""
    former = deepcopy(config)
    former.data.batch_size = DataConfig.batch_size
    if continues(former):
        config.data.batch_size = former.data.batch_size


def _corpora_of_run(folder: Path) -> list[str]:
    """The run, if it is still around the model, knows the last one."""
    if not all((folder / name).exists() for name in ("run.json", "config.yaml")):
        return [UNRECORDED]
    config = merge(file_layers(str(folder / "config.yaml")))
    return [*[UNRECORDED] * bool(config.init_from), corpus_entry(config.data.name)]
