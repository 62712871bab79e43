"""A new corpus is a generator function. Usage: python daily_dialog.py FOLDER [KEY=VALUE]..."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pame

EMOTIONS = ("neutral", "anger", "disgust", "fear", "joy", "sadness", "surprise")  # by DailyDialog's numbers


def daily_dialog(folder: Path) -> Iterator[dict]:
    """A line is a dialogue: turns that end in `__eou__` in one file, and a number for each in the other."""
    texts, labels = (
        (folder / f"dialogues_{name}.txt").read_text(encoding="utf-8-sig").strip().split("\n")
        for name in ("text", "emotion")
    )
    for number, (line, numbers) in enumerate(zip(texts, labels, strict=True), start=1):
        said = [text for text in line.split("__eou__") if text.strip()]
        emotions = [EMOTIONS[int(label)] for label in numbers.split()]
        turns = [{"speaker": "AB"[index % 2], "text": text} for index, text in enumerate(said)]
        if len(emotions) == len(turns):
            turns = [turn | {"emotion": emotion} for turn, emotion in zip(turns, emotions, strict=True)]
        else:
            print(
                f"Line {number} has {len(turns)} turns and {len(emotions)} labels, so it stays unlabelled.",
                file=sys.stderr,
            )
        yield {"id": number, "turns": turns}


if __name__ == "__main__":
    run = pame.finetune(daily_dialog(Path(sys.argv[1])), "run.dir=checkpoints/dailydialog", *sys.argv[2:])
    print(pame.evaluate(run))
