"""A bank of examples: pairs of a plain and an empathetic sentence, in general and for each dialog act."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pame.errors import UserError
from pame.io.atomic import write_text
from pame.io.text import clean_text
from pame.io.versioned import read_versioned
from pame.sentence_models.acts import known_act

FORMAT = 1
SHOTS = 3
SHIPPED = Path(__file__).with_name("bank.json")


@dataclass(frozen=True)
class Example:
    plain: str
    empathetic: str


@dataclass(frozen=True)
class Bank:
    origin: str  # who or what wrote it
    general: Sequence[Example]
    acts: Mapping[str, Sequence[Example]]

    def examples(self, act: str | None) -> Sequence[Example]:
        return (self.acts.get(act or "") or self.general)[:SHOTS]

    def save(self, path: Path) -> None:
        write_text(path, json.dumps({"format": FORMAT} | asdict(self), indent=2, ensure_ascii=False) + "\n")

    @staticmethod
    def load(path: Path = SHIPPED) -> "Bank":
        content = read_versioned(path, FORMAT)
        if unknown := sorted(content.keys() - {"format", "origin", "general", "acts"}):
            raise UserError(f"{path}: unknown key {unknown[0]!r}. A bank has origin, general and acts.")
        if not isinstance(given := content.get("acts", {}), dict):
            raise UserError(f'{path}: `acts` is an object, like {{"qy": [...]}}.')
        acts: dict[str, list[Example]] = {}
        for name, pairs in given.items():
            acts.setdefault(known_act(str(path), name), []).extend(_examples(f"{path}, {name}", pairs))
        return Bank(
            str(content.get("origin", "")), _examples(f"{path}, general", content.get("general")), acts
        )


def _examples(where: str, pairs: object) -> list[Example]:
    try:
        examples = [Example(**{k.lower(): clean_text(v) for k, v in pair.items()}) for pair in pairs]  # type: ignore[attr-defined]
    except (TypeError, AttributeError):
        examples = []
    if len(examples) < SHOTS or not all(pair.plain and pair.empathetic for pair in examples):
        raise UserError(
            f'{where}: give a list of {SHOTS} pairs, each {{"plain": "...", "empathetic": "..."}}.'
        )
    return examples
