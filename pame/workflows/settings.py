"""A command's arguments -> its Config."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from pame.config import INHERITED, Config, Layer, file_layers, flatten, merge, override_layers
from pame.errors import UserError
from pame.model.bundle import find_model, read_manifest
from pame.training.run import Run


def training_config(
    stage: str, dataset: str | None = None, configs: Sequence[str] = (), overrides: Sequence[str] = ()
) -> Config:
    """Defaults, the stage's file, the parent run's shape, each config, the overrides: the last one wins."""
    base = file_layers(stage)
    chosen = [layer for name in configs for layer in file_layers(name, stage)] + override_layers(overrides)
    if dataset is not None:
        chosen.append(("DATASET", {"data": {"name": dataset}}))
    config = merge(base + chosen)
    if config.init_from is None:
        return config
    parent = Path(config.init_from)
    if find_model(parent) is None:
        raise UserError(
            f"No pretrained run in {parent}. Run `make pretrain` (or `pame pretrain`) first, point "
            "init_from=RUN at another run, or start from GPT-2 with init_from=null."
        )
    shape = {key: value for key, value in read_manifest(parent)[1]["settings"].items() if key in INHERITED}
    config = merge([*base, (str(parent), {"model": shape}), *chosen])
    for key, value in shape.items():
        if (wanted := getattr(config.model, key)) != value:
            raise UserError(
                f"model.{key} is {wanted} here, but {value} in {parent}. Use the same config in both stages, "
                "point init_from=RUN at another run, or start from GPT-2 with init_from=null."
            )
    return config


def inference_config(folder: Path, overrides: Sequence[str]) -> Config:
    """The run's data, decoding and seed under the overrides. How it was trained does not carry over."""
    given = override_layers(overrides)
    stored: list[Layer] = []
    if (run := Run(folder)).record.exists():
        trained = asdict(merge(run.settings()))
        stored = [(str(run.config), {key: trained[key] for key in ("seed", "data", "decode")})]
    config = merge(stored + given)
    for key in flatten(given[0][1]):
        if key.startswith(("model.", "optim.", "run.", "init_from")):
            raise UserError(
                f"{key} was fixed in training. Here you can set seed, data.*, decode.* and trainer.*."
            )
    if config.data.name != merge(stored).data.name and "data.root" not in flatten(given[0][1]):
        config.data.root = None  # it was another corpus's
    # In bf16, rounding depends on the batch, and so would a sampled reply.
    config.trainer.setdefault("precision", "32-true")
    return config
