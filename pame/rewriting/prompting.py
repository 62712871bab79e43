"""The prompts: text files with $act, $examples and $source, any of which a user's folder can replace."""

from pathlib import Path
from string import Template

from pame.errors import UserError, suggest
from pame.io.text import read_text
from pame.rewriting.bank import Bank, Example
from pame.rewriting.methods import SENDER, Method
from pame.sentence_models.acts import NAMES, NO_ACT

SHIPPED = Path(__file__).with_name("prompts")
SENDER_EXAMPLES = f"{SENDER}-examples"
# Whole sentences, as `I'm sorry, but` cannot stand before an order or a fragment.
APOLOGY = "I'm sorry, I know this isn't what you wanted to hear."
APOLOGY_FOR_ASKING = "I'm sorry to have to ask."


class Prompts:
    def __init__(self, folder: Path | None = None) -> None:
        self.templates = {path.stem: _template(path) for path in SHIPPED.glob("*.txt")}
        self.replaced: set[str] = set()
        if folder is None:
            return
        if not (files := [path for path in sorted(folder.glob("[!.]*")) if path.suffix.lower() == ".txt"]):
            raise UserError(f"There is no .txt file in the folder {folder}. Copy one from {SHIPPED}.")
        for path in files:
            self._replace(path.stem.lower(), path)

    def _replace(self, name: str, path: Path) -> None:
        if name not in self.templates:
            raise UserError(f"{path}: there is no such prompt. {suggest(name, self.templates)}")
        template, known = _template(path), {*self.templates[name].get_identifiers(), "act"}
        used = set(template.get_identifiers())
        if not template.is_valid() or used - known:
            names = ", ".join(f"${field}" for field in sorted(known))
            raise UserError(f"{path} may use {names}, and no other $. Write a dollar sign as $$.")
        if missing := (known - used) & {"source", "examples"}:
            raise UserError(f"{path} lacks ${min(missing)}. Put it where that text belongs.")
        if name == SENDER_EXAMPLES and len(_lines(template.template)) % 2:
            raise UserError(f"{path} has an odd number of lines. Under each sentence, write its rewrite.")
        self.templates[name] = template
        self.replaced.add(name)

    def rewriting(self, method: Method, source: str, act: str | None, bank: Bank) -> str:
        """A source of no known act is a text like any other, with the general examples."""
        act = act if method.by_act and act != NO_ACT else None
        examples = bank.examples(act)
        if method.shots == "pairwise":
            shots = "\n\n".join(f"Input: {pair.plain}\nOutput: {pair.empathetic}" for pair in examples)
        else:
            shots = "\n".join(f"* {pair.empathetic}" for pair in examples)
        name = (method.shots or method.name) + "-explicit" * bool(method.explicit and act)
        return self.fill(name, act if method.explicit else None, examples=shots, source=source)

    def retries(self, source: str) -> list[str]:
        """For `sender`, after a rejection: the same words with an apology, then without, as for good news."""
        apology = APOLOGY_FOR_ASKING if "?" in source else APOLOGY
        return [
            self.fill(f"{SENDER}-{name}", None, source=source, apology=apology) for name in ("again", "plain")
        ]

    def turn_examples(self, method: Method) -> list[Example]:
        """Those that come as earlier turns, which a small model follows far better than a list."""
        lines = _lines(self.fill(SENDER_EXAMPLES, None)) if method.name == SENDER else []
        return [*map(Example, lines[::2], lines[1::2])]

    def history(self, method: Method) -> tuple[tuple[str, str], ...]:
        examples = self.turn_examples(method)
        return tuple((self.fill(method.name, None, source=one.plain), one.empathetic) for one in examples)

    def fill(self, name: str, act: str | None, **texts: str) -> str:
        return self.templates[name].substitute(texts, act=NAMES[act or NO_ACT])


def _template(path: Path) -> Template:
    return Template(read_text(path).strip())


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]
