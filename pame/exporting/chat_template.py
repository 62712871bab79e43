"""The Jinja chat template: a model's own wording, and then `chat_template.jinja`."""

from dataclasses import asdict
from importlib.resources import files

from pame.dialogue import AXES
from pame.exporting.wording import Wording, literal
from pame.io.text import clean_lines
from pame.io.traits import BIG_FIVE

# What keyboards type, of all that PAME repairs in a text.
_TYPED = ["\r\n", *"\r\xa0\u02bc\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f"]


def chat_template(wording: Wording) -> str:
    constants = asdict(wording) | {
        "axes": [list(axis) for axis in AXES],
        "big_five": {trait: list(letters) for trait, letters in BIG_FIVE.items()},
        "repairs": [[typed, clean_lines(f"a{typed}a")[1:-1]] for typed in _TYPED],
    }
    header = "".join(f"{{%- set {name} = {literal(value)} -%}}\n" for name, value in constants.items())
    return header + (files(__package__) / "chat_template.jinja").read_text(encoding="utf-8")
