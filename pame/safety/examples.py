"""Model-written messages that ship with PAME, to train the guard and to test it."""

from pathlib import Path

from pame.io.text import clean_text, read_lines

FOLDER = Path(__file__).with_name("messages")


def read_examples(split: str, name: str) -> list[str]:
    return [clean_text(line) for line in read_lines(FOLDER / split / f"{name}.txt")]
