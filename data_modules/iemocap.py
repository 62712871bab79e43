"""IEMOCAP (Busso et al. 2008) as USC ships it: pairs of actors, with one video for each dialogue."""

import math
import random
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pame.data_modules.corpus import Corpus, known_split
from pame.dialogue import Dialogue, Media
from pame.errors import UserError
from pame.io.dialogues import make_dialogue, make_turn
from pame.io.text import read_text

SESSIONS = (1, 2, 3, 4, 5)
VALID_SHARE = 0.1
_COMMON = {"ang": "angry", "hap": "happy", "neu": "neutral", "sad": "sad"}
CLASSES = {4: _COMMON | {"exc": "happy"}, 6: _COMMON | {"exc": "excited", "fru": "frustrated"}}
PUBLISHED_DIALOGUES = 151
PUBLISHED_CODES = {
    "xxx": 2507, "fru": 1849, "neu": 1708, "ang": 1103, "sad": 1084, "exc": 1041,
    "hap": 595, "sur": 107, "fea": 40, "oth": 3, "dis": 2,
}  # fmt: skip
NO_WORDS = "..."  # stands for an empty transcript, so that the turn keeps its label and picture

DIALOGUE = re.compile(r"Ses\d\d[FM]_\w+")
_TURN = r"(?P<id>Ses\w+_(?P<speaker>[FM])[X\d]+)"
_SPAN = r"\[\s*(?P<start>\d+\.?\d*)\s*-\s*(?P<end>\d+\.?\d*)\s*\]"
SPOKEN = re.compile(rf"(?:{_TURN}|(?P<aside>[FM]))\s*(?:{_SPAN})?\s*:(?P<text>.*)")
RATED = re.compile(rf"{_SPAN}\s+{_TURN}\s+(?P<code>[A-Za-z]+)\b.*")


@dataclass
class Recording:
    session: int
    dialogue: Dialogue
    codes: dict[str, str]  # by turn id: every rating, of any class
    problems: list[str]


class Iemocap(Corpus):
    names_are_people = False
    name = "iemocap"
    media_hint = "The full release has them in Session1/dialog/avi/DivX and so on."
    split_is_drawn = True
    heard_unasked = False

    def __init__(self, root: Path | None, classes: int = 6, split_seed: int = 0) -> None:
        if root is None:
            raise UserError(
                "IEMOCAP is licensed by USC and cannot be downloaded. Ask for it at "
                "https://sail.usc.edu/iemocap/, and point data.root (or --root) at IEMOCAP_full_release."
            )
        self.root, self.classes, self.split_seed = root.absolute(), CLASSES[classes], split_seed

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.classes.values())))

    def read(self, split: str) -> list[Dialogue]:
        is_test = known_split(split) == "test"
        dialogues = [r.dialogue for r in self._recordings if (r.session == SESSIONS[-1]) == is_test]
        if is_test:
            return dialogues
        held_out = max(1, round(VALID_SHARE * len(dialogues)))
        valid = set(random.Random(self.split_seed).sample(range(len(dialogues)), held_out))
        return [
            dialogue for number, dialogue in enumerate(dialogues) if (number in valid) == (split == "valid")
        ]

    def group(self, dialogue: Dialogue) -> str:
        """Every session acts the same scripts, so a scripted test reply has probably been trained on."""
        return "scripted" if "_script" in dialogue.id else "improvised"

    def problems(self) -> list[str]:
        codes = Counter(code for recording in self._recordings for code in recording.codes.values())
        counts = {
            "dialogues": (len(self._recordings), PUBLISHED_DIALOGUES),
            "rated turns": (codes.total(), sum(PUBLISHED_CODES.values())),
        } | {code: (codes[code], published) for code, published in PUBLISHED_CODES.items()}
        differences = [f"{a:,} {what} (published: {b:,})" for what, (a, b) in counts.items() if a != b]
        problems = [problem for recording in self._recordings for problem in recording.problems]
        if differences:
            problems.insert(0, f"The release has {', '.join(differences)}. Is this copy cut or edited?")
        return problems

    @cached_property
    def _recordings(self) -> list[Recording]:
        root = (
            self.root / "IEMOCAP_full_release" if (self.root / "IEMOCAP_full_release").is_dir() else self.root
        )
        # The release also comes without video.
        filmed = any(root.glob("Session?/dialog/avi/DivX/Ses*.avi"))
        recordings = []
        for session in SESSIONS:
            folder = root / f"Session{session}" / "dialog"
            files = (
                path for kind in ("transcriptions", "EmoEvaluation") for path in (folder / kind).glob("*.txt")
            )
            names = sorted({path.stem for path in files if DIALOGUE.fullmatch(path.stem)})
            if not names:
                raise UserError(
                    f"There are no transcripts in {folder / 'transcriptions'}. Point data.root (or --root) "
                    "at the unpacked IEMOCAP_full_release, with all five sessions."
                )
            recordings += [self._recording(session, folder, name, filmed) for name in names]
        return recordings

    def _recording(self, session: int, folder: Path, name: str, filmed: bool) -> Recording:
        transcript = folder / "transcriptions" / f"{name}.txt"
        ratings = dict(_ratings(folder / "EmoEvaluation" / f"{name}.txt"))
        codes = {id: fields["code"] for id, (_, fields) in ratings.items()}
        lines = list(_transcript(transcript))
        spoken = Counter(fields["id"] for _, fields in lines)
        untranscribed = [id for id in ratings if id not in spoken]
        problems = [f"{id} has a rating and no transcript, so it reads '{NO_WORDS}'." for id in untranscribed]
        problems += [f"{id} is transcribed twice; the first has the label." for id in codes if spoken[id] > 1]
        unused, sound = dict(codes), folder / "wav" / f"{name}.wav"
        timed, start = [], -math.inf
        for where, fields in [*lines, *(ratings[id] for id in untranscribed)]:
            speaker, text = fields["speaker"] or fields["aside"], fields.get("text", "").strip() or NO_WORDS
            turn = make_turn(where, speaker, text, self.classes.get(unused.pop(fields["id"], "")))
            turn = replace(turn, id=fields["id"] or None)
            if fields["start"]:  # otherwise it stays after the line above it
                start, end = float(fields["start"]), float(fields["end"])
                side = "left" if speaker == name[5] else "right"
                if filmed and end > start:
                    turn = replace(
                        turn, media=Media(folder / "avi" / "DivX" / f"{name}.avi", (start, end), side)
                    )
                if end > start and sound.is_file():
                    turn = replace(turn, audio=Media(sound, (start, end)))
            timed.append((start, turn))
        turns = [turn for _, turn in sorted(timed, key=lambda pair: pair[0])]
        return Recording(session, make_dialogue(str(transcript), name, turns), codes, problems)


Line = tuple[str, dict[str, str]]  # where it stands, and its fields


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.strip()


def _transcript(path: Path) -> Iterator[Line]:
    for where, line in _lines(path):
        if not (match := SPOKEN.fullmatch(line)):
            raise UserError(
                f"{where}: expected a line like `{path.stem}_F000 [006.29-008.23]: text` or `M: text`."
            )
        yield where, match.groupdict("")


def _ratings(path: Path) -> Iterator[tuple[str, Line]]:
    for where, line in _lines(path):
        if line.startswith(("%", "C-", "A-")):  # the header, and single raters' votes
            continue
        match = RATED.fullmatch(line)
        if not match or (code := match["code"].lower()) not in PUBLISHED_CODES:
            raise UserError(
                f"{where}: expected a line like `[6.29 - 8.23] {path.stem}_F000 neu`, "
                f"with one of {', '.join(PUBLISHED_CODES)}."
            )
        yield match["id"], (where, match.groupdict("") | {"code": code})
