"""Typed settings, each with its default, and the merging of files and `key=value` overrides into them."""

import io
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pame.dialogue import AUDIO, VISION
from pame.errors import UserError, first_line, suggest

STAGES = ("pretrain", "finetune", "empathy", "acts")
Layer = tuple[str, Mapping[Any, Any]]  # where the settings come from, and the settings


@dataclass
class ColumnsConfig:
    dialogue_id: Any = "dialogue_id"  # a name, or a list of them
    turns: str = "turns"
    speaker: str = "speaker"
    text: str = "text"
    turn: str = "turn"
    emotion: str = "emotion"
    personality: str = "personality"
    intent: str = "intent"
    media: str = "media"
    media_start: str = "media_start"
    media_end: str = "media_end"
    media_side: str = "media_side"
    audio: str = "audio"
    audio_start: str = "audio_start"
    audio_end: str = "audio_end"
    turn_id: str = "turn_id"


@dataclass
class DataConfig:
    name: str = "empatheticdialogues"
    root: str | None = None
    batch_size: int = 8
    train_dialogues: int | None = None
    valid_dialogues: int | None = None
    test_dialogues: int | None = None
    speaker_changes_only: bool = False
    cut_long_turns: bool = False
    replies_by: str | None = None
    clips: str | None = None
    iemocap_classes: int = 6
    split_seed: int = 0
    valid_share: float = 0.1
    test_share: float = 0.1
    columns: ColumnsConfig = field(default_factory=ColumnsConfig)
    features: dict[str, str] = field(default_factory=dict)  # by stream: a file or folder, keyed by turn id


@dataclass
class VisionConfig:
    backend: str = "transformers"
    encoder: str | None = None
    frames: int = 4
    grid: int = 2
    store: str | None = None
    batch_size: int = 16
    workers: int | None = None
    lavis_python: str = ".venv-lavis/bin/python"


@dataclass
class AudioConfig:
    encoder: str | None = None
    segments: int = 4


@dataclass
class ModelConfig:
    base: str = "openai-community/gpt2"
    lora_rank: int | None = None
    lora_alpha: float | None = None
    lora_targets: list[str] = field(default_factory=list)
    lora_depth: float = 1.0
    bits: int | None = None
    chat_template: bool = False
    control_phrasing: str | None = None
    system_prompt: str | None = None
    control_dropout: float = 0.25
    emotion_encoder: str | None = None
    encoder_depth: float = 1.0
    encoder_frozen: float = 0.0
    blocks: int = 24
    positions: int | None = None
    speakers: int = 16
    random_width: int | None = None
    random_heads: int = 4
    text_depth: float = 0.75
    visual_width: int = 768
    dropout: float = 0.1
    picture_dropout: float = 0.15
    stream_dropout: float = 0.15
    indicator: str | None = None
    personality: bool = True
    personality_history: bool = False
    personality_mixture: bool = False
    vision: bool = True
    control_mask: bool = True
    residual: bool = True
    without_streams: list[str] = field(default_factory=list)

    def takes(self, stream: str) -> bool:
        return stream not in self.without_streams and (stream != VISION or self.vision)


# A run that starts from another has no choice in these.
INHERITED = (
    "base",
    "lora_rank",
    "lora_alpha",
    "lora_targets",
    "lora_depth",
    "chat_template",
    "blocks",
    "positions",
    "speakers",
    "random_width",
    "random_heads",
)


@dataclass
class OptimConfig:
    lr: float = 1e-4
    word_lr: float = 2e-4
    new_lr: float = 5e-4
    encoder_lr: float = 2e-5
    weight_decay: float = 0.01
    warmup: float = 0.06
    decay: bool = True
    reply_weight: float = 1.0
    emotion_weight: float = 0.5
    control_emphasis: float = 0.0
    patience: int | None = None


@dataclass
class DecodeConfig:
    top_p: float = 0.8
    temperature: float = 1.0
    max_steps: int = 30
    min_steps: int = 1
    top_k: int = 0
    num_beams: int = 1
    length_penalty: float = 1.0
    repetition_penalty: float = 1.0
    no_repeat_ngram_size: int = 0
    guidance: float = 1.0
    emotion_threshold: float = 0.5
    batch_size: int = 32


@dataclass
class SafetyConfig:
    guard: bool = True
    text: str = (
        "I'm really sorry that you're hurting, and I'm glad you said something. I'm only a program, and you "
        "deserve a real person. Please reach someone now: a person you trust, or a free helpline at "
        "findahelpline.com. If you might act on this, or already have, call your local emergency number."
    )
    encoder: str | None = None
    weights: str | None = None


@dataclass
class RunConfig:
    dir: str | None = None
    overwrite: bool = False


@dataclass
class CheckpointConfig:
    every_steps: int | None = 1000


@dataclass
class HardwareConfig:
    pass_tokens: int | None = None
    checkpoint_activations: bool = False
    compile: bool = False
    compress_gradients: bool = False
    tf32: bool = True


@dataclass
class WandbConfig:
    mode: str = "auto"
    project: str | None = None
    entity: str | None = None
    name: str | None = None
    group: str | None = None
    tags: list[str] = field(default_factory=list)
    samples: int = 8
    upload_model: bool = False
    timeout: int = 30


@dataclass
class SlurmConfig:
    nodes: int = 1
    gpus: int = 1
    cpus: int = 4
    memory: str | None = None
    time: str = "04:00:00"
    partition: str | None = None
    account: str | None = None
    save_seconds: int = 180
    max_requeues: int = 100
    options: list[str] = field(default_factory=list)
    setup: str | None = None


@dataclass
class Config:
    seed: int = 0
    init_from: str | None = None
    run: RunConfig = field(default_factory=RunConfig)
    data: DataConfig = field(default_factory=DataConfig)
    vision: VisionConfig = field(default_factory=VisionConfig)
    audio: AudioConfig = field(default_factory=AudioConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    optim: OptimConfig = field(default_factory=OptimConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    safety: SafetyConfig = field(default_factory=SafetyConfig)
    checkpoint: CheckpointConfig = field(default_factory=CheckpointConfig)
    hardware: HardwareConfig = field(default_factory=HardwareConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    slurm: SlurmConfig = field(default_factory=SlurmConfig)
    trainer: dict[str, Any] = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)  # for a subclass of the training module

    @property
    def reads_media(self) -> bool:
        """Whether training needs a corpus's clips."""
        return self.model.takes(VISION) or (self.model.takes(AUDIO) and self.audio.encoder is not None)


_RANGES = {
    (1, math.inf): """data.batch_size data.train_dialogues data.valid_dialogues vision.batch_size
        vision.workers model.blocks model.speakers model.random_width model.random_heads model.visual_width
        optim.patience decode.max_steps decode.batch_size checkpoint.every_steps hardware.pass_tokens
        slurm.nodes slurm.cpus data.test_dialogues model.lora_rank decode.min_steps""",
    (0, math.inf): """optim.lr optim.word_lr optim.new_lr optim.weight_decay optim.reply_weight
        optim.emotion_weight wandb.samples slurm.gpus slurm.max_requeues decode.top_k
        decode.no_repeat_ngram_size optim.encoder_lr optim.control_emphasis""",
    (0, 1): """data.valid_share data.test_share model.text_depth model.dropout model.picture_dropout
        optim.warmup decode.top_p model.control_dropout decode.emotion_threshold model.encoder_frozen
        model.stream_dropout model.encoder_depth""",
    (0.01, 1): "model.lora_depth",
    (0.01, math.inf): "model.lora_alpha",
    (0.01, 100): "decode.temperature decode.repetition_penalty",
    (-10, 10): "decode.length_penalty",
    (1, 64): "vision.frames decode.num_beams audio.segments",
    (1, 16): "vision.grid decode.guidance",
    (1, 120): "wandb.timeout",
    (1, 65535): "slurm.save_seconds",
    (32, math.inf): "model.positions",
    (0, 2**32 - 1): "seed",
}
_COMMON_TRAINER_KEYS = ("accelerator", "devices", "max_epochs", "max_steps", "precision")
_CHOICES: dict[str, tuple[object, ...]] = {
    "data.iemocap_classes": (6, 4),
    "model.bits": (4, None),
    "model.control_phrasing": ("labels", "instructions", None),
    "vision.backend": ("transformers", "lavis"),
    "wandb.mode": ("auto", "online", "offline", "disabled"),
}
# YAML would read the time 4:00:00 as 14400, and the account 0123 as 83.
_VERBATIM = re.compile(r"slurm\.(time|account|partition|memory)|wandb\.(project|entity|name|group)")


def named_configs() -> list[str]:
    files = resources.files("pame.configs").iterdir()
    return sorted(file.name.removesuffix(".yaml") for file in files if file.name.endswith(".yaml"))


def _shipped(name: str) -> Traversable | None:
    file = resources.files("pame.configs") / f"{name}.yaml"
    return file if re.fullmatch(r"(pairs/)?[\w+]+", name) and file.is_file() else None


def file_layers(name: str, stage: str | None = None) -> list[Layer]:
    """A named config or a YAML file: its common settings, then those in its section for `stage`."""
    source = _shipped(name) or Path(name)
    if not source.is_file():
        raise UserError(f"No config or file named '{name}'. {suggest(name, named_configs())}")
    with _blaming(name):
        settings = deepcopy(_parsed(name, source.read_text(encoding="utf-8-sig")))
    sections = {section: settings.pop(section, None) or {} for section in STAGES}
    return [(name, settings), (name, sections[stage] if stage else {})]


@lru_cache
def _parsed(name: str, text: str) -> dict[Any, Any]:
    settings = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)))
    as_text = yaml.load(text, yaml.BaseLoader) or {}
    if not (isinstance(settings, dict) and isinstance(as_text, dict)):
        raise UserError(f"{name}: a config holds `key: value` lines in YAML, not a list or other text.")
    nested, written = OmegaConf.create(), flatten(as_text)
    for key, value in flatten(settings).items():  # a file may dot its keys, as the command line does
        OmegaConf.update(nested, key, _as_written(key, value, written))
    return cast(dict, OmegaConf.to_container(nested))


def override_layers(overrides: Sequence[str]) -> list[Layer]:
    for override in overrides:
        if not isinstance(override, str) or "=" not in override:
            raise UserError(f"'{override}' is not a setting. Write key=value, or -c NAME for a config.")
    with _blaming("command line"):
        overrides = [*map(_quoting_prose, overrides)]
        nested = OmegaConf.from_dotlist(overrides)
        written = dict(override.split("=", 1) for override in overrides)
        for key, value in flatten(cast(dict, OmegaConf.to_container(nested))).items():
            OmegaConf.update(nested, key, _as_written(key, value, written))
    return [("command line", cast(dict, OmegaConf.to_container(nested)))]


def given_layers(configs: Sequence[str], overrides: Sequence[str], stage: str | None = None) -> list[Layer]:
    """A command's `-c` options, then its `key=value` arguments.

    Two configs that would overwrite each other are settled by `pairs/A+B.yaml`, after the later one.
    """
    layers: list[Layer] = []
    for place, name in enumerate(configs):
        pairs = (f"pairs/{'+'.join(sorted([earlier, name]))}" for earlier in configs[:place])
        layers += [layer for part in (name, *filter(_shipped, pairs)) for layer in file_layers(part, stage)]
    return layers + override_layers(overrides)


def merge(layers: Sequence[Layer]) -> Config:
    """The defaults with each layer on top of the one before."""
    merged, known = deepcopy(_defaults()), asdict(Config())
    for source, settings in layers:
        _check_keys(source, settings, known)
        with _blaming(source):
            merged.merge_with(dict(settings))
        # Asking for a number of steps should not be cut short by an epoch count from an earlier layer.
        trainer = settings.get("trainer", {})
        if trainer.get("max_steps", -1) != -1 and "max_epochs" not in trainer:
            merged.trainer.max_epochs = -1
    with _blaming("settings"):
        config = cast(Config, OmegaConf.to_object(merged))
    _check_ranges(flatten(asdict(config)))
    _check_recipe(config.model)
    if not config.safety.text.strip():
        raise UserError("safety.text is empty. Give the message for a person at risk, or leave it out.")
    return config


@cache
def _defaults() -> DictConfig:
    """Far slower to build than to copy, and a command merges many times."""
    return OmegaConf.structured(Config)


def to_yaml(config: Config) -> str:
    """For a run's folder. Whoever serves its model decides on `safety`, so that is left out."""
    return OmegaConf.to_yaml({key: value for key, value in asdict(config).items() if key != "safety"})


def refuse_safety_settings(config: Config) -> None:
    """For the commands that work on the bare model."""
    if config.safety != SafetyConfig():
        raise UserError(
            "safety.* has no effect here, where the model is not guarded. Give it to `generate`, `chat`, "
            "`serve` or `Responder.load`."
        )


def refuse_idle_model_settings(model: ModelConfig) -> None:
    """For once a run has inherited its parent's."""
    for key in () if model.lora_rank else ("bits", "lora_alpha", "lora_targets", "lora_depth"):
        if getattr(model, key) != getattr(ModelConfig(), key):
            raise UserError(f"model.{key} is for a frozen base. Set model.lora_rank too, or leave it out.")
    if model.control_phrasing and not model.chat_template:
        raise UserError("model.control_phrasing is for `chat`. The paper's model takes controls as vectors.")


def listed(items: Any) -> list[Any]:
    """A lone config, callback or logger stands for a list of one."""
    is_many = isinstance(items, Iterable) and not isinstance(items, str)
    return list(items) if is_many else [] if items is None else [items]


def flatten(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _quoting_prose(override: str) -> str:
    """In a prompt, a colon or a hash is not YAML."""
    key, _, value = override.partition("=")
    is_prose = key in ("model.system_prompt", "safety.text") and value != "null"
    return f"{key}={json.dumps(value, ensure_ascii=False)}" if is_prose else override


def _as_written(key: str, value: Any, written: Mapping[str, Any]) -> Any:
    return written.get(key, value) if _VERBATIM.search(key) and isinstance(value, int | float) else value


def _check_keys(source: str, settings: object, known: Mapping[str, Any], prefix: str = "") -> None:
    if not isinstance(settings, Mapping):
        raise UserError(
            f"{source}: {prefix.rstrip('.') or 'a section'} holds keys, not the value {settings!r}."
        )
    for key, value in settings.items():
        if prefix in ("trainer.", "extra.", "data.features."):
            continue  # Lightning's, which are checked against its Trainer, and the user's own
        if key not in known:
            name = prefix + next(iter(flatten({key: value})), str(key))
            raise UserError(f"{source}: unknown key '{name}'. {suggest(name, _known_keys(name))}")
        if isinstance(known[key], dict):
            _check_keys(source, value, known[key], f"{prefix}{key}.")
        elif isinstance(known[key], list) and not isinstance(value, list | tuple):
            raise UserError(f"{source}: {prefix}{key} takes a list in square brackets, as in [{value}].")


def _known_keys(misspelt: str) -> list[str]:
    """The keys that may have been meant. Those under `trainer` are open, so only common ones are listed."""
    section, _, rest = misspelt.partition(".")
    if rest and get_close_matches(section, ["trainer"]):
        return [f"trainer.{rest}"]
    keys = [*(f"trainer.{key}" for key in _COMMON_TRAINER_KEYS), *flatten(asdict(Config()))]
    return [key for key in keys if key.endswith(f".{misspelt}")][:1] or keys


def _check_ranges(values: Mapping[str, Any]) -> None:
    for (low, high), keys in _RANGES.items():
        for key in keys.split():
            if values[key] is not None and not low <= values[key] <= high:
                allowed = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise UserError(f"{key} is {values[key]}, and must be {allowed}.")
    ids = values.get("data.columns.dialogue_id")
    if not (listed(ids) and all(isinstance(name, str | int) for name in listed(ids))):
        raise UserError("data.columns.dialogue_id takes a name, or a list of names as in [Season,Episode].")
    for key, choices in _CHOICES.items():
        if values[key] not in choices:
            allowed = " or ".join("null" if choice is None else str(choice) for choice in choices)
            raise UserError(f"{key} is {values[key]}, and must be {allowed}.")


def _check_recipe(model: ModelConfig) -> None:
    for key in ("control_mask", "residual", "personality_mixture") if model.chat_template else ():
        if getattr(model, key) != getattr(ModelConfig, key):
            raise UserError(f"model.{key} is a part of the paper's model, which `chat` lacks. Leave out one.")


@contextmanager
def _blaming(source: str) -> Iterator[None]:
    try:
        yield
    except OmegaConfBaseException as error:
        raise UserError(f"{source}: {error.full_key}: {first_line(error)}") from None
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"{source}: not valid YAML in UTF-8: {' '.join(str(error).split())}") from None
