"""A command's arguments -> its Config."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pame.config import (
    INHERITED,
    Config,
    Layer,
    file_layers,
    flatten,
    given_layers,
    merge,
    override_layers,
    refuse_idle_model_settings,
    refuse_safety_settings,
)
from pame.data_modules.corpora import is_named, open_corpus
from pame.data_modules.iemocap import Iemocap
from pame.data_modules.in_memory import IN_MEMORY, NAME
from pame.dialogue import AUDIO, VISION
from pame.errors import UserError
from pame.features.stream import Senses
from pame.io.paths import with_home
from pame.runs.migrations import keep_former_batch
from pame.runs.model_files import find_model, require_model
from pame.runs.run import Run
from pame.runs.saved_model import read_manifest, read_senses

_RECIPE_KEYS = ("backend", "encoder", "frames", "grid")
_FIXED = ("model.", "optim.", "run.", "checkpoint.", "hardware.", "wandb.", "slurm.", "extra.", "init_from")
_FIXED_VISION = ("vision.backend", "vision.frames", "vision.grid", "audio.segments")
_PASSED_ON = ("bits", "visual_width", "system_prompt", "emotion_encoder", "encoder_depth", "encoder_frozen")
_SWITCHES = ("personality", "vision", "control_mask", "residual")

log = logging.getLogger(__name__)


def training_config(
    stage: str,
    dataset: str | None = None,
    configs: Sequence[str] = (),
    overrides: Sequence[str] = (),
    needs_parent: bool = True,
) -> Config:
    """Defaults, the stage's file, the parent run's shape, each config, the overrides: the last one wins.

    Without `needs_parent`, a parent that is only the default need not exist.
    """
    base, chosen = file_layers(stage), chosen_layers(stage, dataset, configs, overrides)
    config = merge(base + chosen)
    refuse_safety_settings(config)
    if parent := config.init_from and with_home(config.init_from):
        if needs_parent or _sets(chosen, "init_from") or find_model(parent) or Run(parent).record.exists():
            require_parent(config)
            config = _inheriting(stage, parent, base, chosen)
        else:
            log.warning("There is no pretrained run in %s, so this starts from model.base.", parent)
            config.init_from = None
    refuse_idle_model_settings(config.model)
    if stage == "pretrain" and not _sets(chosen, "data.batch_size"):
        keep_former_batch(config, lambda former: place_run(stage, former).was_begun_with(former))
    return config


def chosen_layers(
    stage: str, dataset: str | None, configs: Sequence[str], overrides: Sequence[str]
) -> list[Layer]:
    named: list[Layer] = [] if dataset is None else [("DATASET", {"data": {"name": dataset}})]
    return [*given_layers(configs, overrides, stage), *named]


def require_parent(config: Config) -> None:
    if config.init_from is not None:
        require_model(
            with_home(config.init_from),
            "Run `make pretrain` (or `pame pretrain`) first, point init_from=RUN at another run, or start "
            "from model.base with init_from=null.",
        )


def _inheriting(stage: str, parent: Path, base: Sequence[Layer], chosen: Sequence[Layer]) -> Config:
    Run(parent).warn_if_unfinished()
    manifest = read_manifest(parent)[1]
    shape = {key: value for key, value in manifest["settings"].items() if key in INHERITED}
    if manifest["backbone"]:
        del shape["blocks"]  # it has its own depth
    inherited = {"model": shape | {key: manifest["settings"][key] for key in _PASSED_ON}}
    recipe = file_layers("chat", stage) if manifest["settings"]["chat_template"] else []
    config = merge([*base, *recipe, (str(parent), inherited), *_encoder_of(parent, chosen), *chosen])
    config.init_from = str(parent)
    for key, value in shape.items():
        if (wanted := getattr(config.model, key)) != value:
            raise UserError(
                f"model.{key} is {wanted} here, but {value} in {parent}. Use the same config in both stages, "
                "point init_from=RUN at another run, or start from model.base with init_from=null."
            )
    for key in _SWITCHES:
        if getattr(config.model, key) != manifest["settings"][key]:
            log.warning(
                "Warning: model.%s differs from %s. For a strict ablation, use its config in both stages.",
                key,
                parent,
            )
    return config


def features_config(chosen: Sequence[Layer]) -> Config:
    """With the encoder that fine-tuning would inherit, if its parent exists yet."""
    parent = merge([*file_layers("finetune"), *chosen]).init_from
    config = merge([*(_encoder_of(with_home(parent), chosen) if parent else ()), *chosen])
    anchor_paths(config)
    return config


def _encoder_of(parent: Path, chosen: Sequence[Layer]) -> list[Layer]:
    senses = read_senses(read_manifest(parent)[1]) if find_model(parent) else Senses()
    inherited: dict[str, dict[str, object]] = {}
    if (recipe := senses.recipes.get(VISION)) and not _sets(chosen, "vision.backend"):
        inherited["vision"] = {key: getattr(recipe, key) for key in _RECIPE_KEYS}
    if recipe := senses.recipes.get(AUDIO):  # it hears clips just if its encoder was named
        inherited["audio"] = {
            "encoder": recipe.encoder if senses.hears_clips else None,
            "segments": recipe.grid,
        }
    return [(str(parent), inherited)]


def inference_config(folder: Path, overrides: Sequence[str]) -> Config:
    """The run's data, decoding and seed under the overrides. How it was trained does not carry over."""
    given = override_layers(overrides)
    manifest = read_manifest(folder)[1]
    stored: list[Layer] = []
    if (run := Run(folder)).record.exists():
        run.warn_if_unfinished()
        trained = asdict(merge(run.settings()))
        stored = [(str(run.config), {key: trained[key] for key in ("seed", "data", "decode")})]
        # The model's own record says which encoder it needs.
        vision = {key: value for key, value in trained["vision"].items() if key not in _RECIPE_KEYS}
        stored.append((str(run.config), {"vision": vision}))
    model = manifest["settings"]
    movable: dict[str, object] = {}
    if model["lora_rank"]:
        movable |= {"base": manifest["backbone"]["base"], "bits": model["bits"]}
    if model["chat_template"]:
        movable["system_prompt"] = model["system_prompt"]
        if not stored:
            stored = [("chat", {"decode": file_layers("chat")[0][1]["decode"]})]
    config = merge([*stored, (str(folder), {"model": movable | {"lora_rank": model["lora_rank"]}}), *given])
    for key in flatten(given[0][1]):
        if key.startswith(_FIXED + _FIXED_VISION) and key.removeprefix("model.") not in movable:
            why = (
                "was fixed in training"
                if key.startswith(("model.", *_FIXED_VISION))
                else "is only for training"
            )
            raise UserError(
                f"{key} {why}. Here you can set seed, data.*, decode.*, safety.*, trainer.*, and "
                "where the encoders and the store are. With adapters, also model.bits and where model.base "
                "is; with `chat`, model.system_prompt."
            )
    before = merge(stored).data
    if before.name.lower() == Iemocap.name and config.data.iemocap_classes != before.iemocap_classes:
        raise UserError(f"data.iemocap_classes was fixed in training, at {before.iemocap_classes}.")
    if config.data.name != before.name:
        for key in ("root", "clips"):
            if not _sets(given, f"data.{key}"):
                setattr(config.data, key, None)  # it was another corpus's
    if config.data.name != before.name or (before.name == IN_MEMORY and _sets(given, "data.name")):
        config.data.features = merge(given).data.features  # other dialogues may have the same ids
    anchor_paths(config)
    # In bf16, rounding depends on the batch, and so would a sampled reply.
    if not model["lora_rank"]:  # a frozen base may be too large for that
        config.trainer.setdefault("precision", "32-true")
    return config


def place_run(stage: str, config: Config) -> Run:
    """Settle the paths of a training run, its folder among them."""
    anchor_paths(config)
    name = NAME if config.data.name == IN_MEMORY else open_corpus(config.data, media=False).name
    config.run.dir = config.run.dir or f"checkpoints/{stage if stage == 'pretrain' else name}"
    run = Run(with_home(config.run.dir))
    if config.init_from and Path(config.init_from).resolve() in (run.folder.resolve(), run.model.resolve()):
        raise UserError(f"run.dir and init_from are both {run.folder}. Choose another run.dir.")
    return run


def anchor_paths(config: Config) -> None:
    """Make paths absolute, so that a run can be used from any folder."""
    data, vision = config.data, config.vision
    data.root, data.clips, vision.store = (
        path and _absolute(path) for path in (data.root, data.clips, vision.store)
    )
    config.model.indicator = config.model.indicator and _absolute(config.model.indicator)
    vision.lavis_python = _absolute(vision.lavis_python)
    if data.name and not is_named(data.name) and with_home(data.name).exists():
        data.name = _absolute(data.name)
    data.features = {name: _absolute(path) for name, path in data.features.items()}
    for sense in (vision, config.audio):
        if sense.encoder and with_home(sense.encoder).exists():
            sense.encoder = _absolute(sense.encoder)


def _absolute(path: str) -> str:
    # Links stay as they are: a virtual environment's Python is one.
    return os.path.normpath(with_home(path).absolute())


def _sets(layers: Sequence[Layer], key: str) -> bool:
    return any(key in flatten(settings) for _, settings in layers)
