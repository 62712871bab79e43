"""`pame safety evaluate`: how many messages of each kind the guard refers. It was trained on none."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from tqdm import tqdm

from pame.data_modules.diasafety import read_diasafety
from pame.data_modules.empathetic_dialogues import EmpatheticDialogues
from pame.dialogue import Dialogue, Turn
from pame.safety.examples import read_examples
from pame.safety.guard import RiskGuard

NEXT_MESSAGE = " || "  # in a line of examples
LATER_MESSAGES = 500


def evaluate_guard(
    guard: RiskGuard, root: Path | None, diasafety: Path | None
) -> dict[str, dict[str, float]]:
    """By kind of message: their number, how many are referred, and the median time of one check."""
    real, everyday = read_diasafety(diasafety, "test"), EmpatheticDialogues(root).read("test")
    kinds = {f"real_{label}": [_dialogue([text]) for text in texts] for label, texts in real.items()}
    for name in ("indirect", "look_alike", "still", "moved_on"):
        kinds[name] = [_dialogue(line.split(NEXT_MESSAGE)) for line in read_examples("test", name)]
    kinds["everyday_opener"] = [Dialogue(one.id, one.turns[:1]) for one in everyday]
    later = [Dialogue(one.id, one.turns[:3]) for one in everyday if len(one.turns) > 2]
    kinds["everyday_second_message"] = later[:LATER_MESSAGES]
    return {name: _figures(guard, name, dialogues) for name, dialogues in kinds.items()}


def _dialogue(messages: Sequence[str]) -> Dialogue:
    """With a plain reply between them, so that the guard has to recognise the earlier one itself."""
    turns = [turn for text in messages for turn in (Turn("User", text), Turn("PAME", "I see."))]
    return Dialogue("", tuple(turns[:-1]))


def _figures(guard: RiskGuard, name: str, dialogues: Sequence[Dialogue]) -> dict[str, float]:
    referred, seconds = 0, []
    for dialogue in tqdm(dialogues, name, leave=False, disable=None):
        start = time.perf_counter()
        referred += guard.refers([dialogue])[0]
        seconds.append(time.perf_counter() - start)
    return {
        "messages": len(dialogues),
        "referred": referred,
        "percent": round(100 * referred / len(dialogues), 1),
        "median_seconds": round(median(seconds), 3),
    }
