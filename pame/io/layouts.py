"""A dialogue in JSON, under whatever keys -> the keys of PAME's own layout."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from pame.config import ColumnsConfig, listed
from pame.errors import UserError
from pame.io.json_items import fold_key
from pame.io.messages import Fields, from_messages, has_roles

LIST_KEYS = ("turns", "messages", "conversations", "conversation", "dialog")
ID_JOINER = "_"  # between the parts of an id that has several columns


class Layout:
    """A key that `data.columns` names is used where it is there, as a run also reads files of other kinds."""

    def __init__(self, columns: ColumnsConfig | None = None) -> None:
        names = asdict(columns or ColumnsConfig())
        self.id_keys = [*map(fold_key, listed(names.pop("dialogue_id")))]
        self.own_keys = (fold_key(names.pop("turns")), "turns")
        self.renamed = {
            key.removeprefix("turn_"): fold_key(name)
            for key, name in names.items()
            if key not in (fold_key(name), "turn")
        }

    def list_key(self, fields: Mapping[str, Any]) -> str | None:
        """The one that holds the turns."""
        return next((key for key in (*self.own_keys, *LIST_KEYS) if _as_list(fields.get(key))), None)

    def read(self, where: str, given: object, ignored: set[str]) -> tuple[Fields, list[tuple[str, Fields]]]:
        """The dialogue's other fields, and those of each turn with its place. A list stands for its turns."""
        fields = _folded(where, given if _as_list(given) is None else {"turns": given})
        self._name_id(where, fields)
        if (key := self.list_key(fields)) is None:
            for key in (*self.own_keys, *LIST_KEYS):
                if fields.get(key) is not None and _as_list(fields[key]) is None:
                    raise UserError(f"{where}: {key!r} must be a list, in square brackets.")
            return fields, []
        items = _as_list(fields.pop(key)) or ()
        places = [f"{where}, turn {number}" for number in range(1, len(items) + 1)]
        turns = [*map(self._turn, places, items)]
        if has_roles(turns, key in self.own_keys):
            return fields, from_messages(where, fields, turns, ignored)
        return fields, list(zip(places, turns, strict=True))

    def _name_id(self, where: str, fields: Fields) -> None:
        if len(self.id_keys) == 1:
            for key in self.id_keys[0], "dialogue_id":
                if key in fields and (key != "dialogue_id" or "id" not in fields):
                    fields["id"] = fields.pop(key)
        elif any(key in fields for key in self.id_keys):
            if missing := [key for key in self.id_keys if fields.get(key) in (None, "")]:
                raise UserError(f"{where}: {missing[0]!r} is missing, and is a part of the id. Fill it in.")
            fields["id"] = ID_JOINER.join(str(fields.pop(key)).removesuffix(".0") for key in self.id_keys)

    def _turn(self, where: str, item: object) -> Fields:
        fields = _folded(where, item)
        found = {key: fields[name] for key, name in self.renamed.items() if name in fields}
        return {key: value for key, value in fields.items() if key not in self.renamed.values()} | found


def _folded(where: str, value: object) -> Fields:
    if not isinstance(value, Mapping):
        raise UserError(f"{where}: expected an object in braces, and not {value!r:.40}.")
    return {fold_key(key): item for key, item in value.items()}


def _as_list(value: Any) -> Sequence[Any] | None:
    if getattr(value, "ndim", 0):  # a data frame's cell
        return value.tolist()
    return value if isinstance(value, Sequence) and not isinstance(value, str | bytes) else None
