"""The report's columns: what each figure is called, what it means, and which way is better."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pame.errors import UserError, suggest

HIGHER, LOWER, NEITHER = 1, -1, 0
ARROWS = {HIGHER: " ↑", LOWER: " ↓", NEITHER: ""}
_ADVICE = {HIGHER: "Higher is better.", LOWER: "Lower is better.", NEITHER: "Neither way is better."}


@dataclass(frozen=True)
class Figure:
    title: str
    better: int
    meaning: str
    usual: bool = True  # shown unless --columns chooses others

    @property
    def heading(self) -> str:
        return self.title + ARROWS[self.better]

    @property
    def explanation(self) -> str:
        return f"{self.meaning} {_ADVICE[self.better]}"


def _bleu(order: int) -> Figure:
    runs = "words" if order == 1 else f"runs of up to {order} words"
    meaning = f"Overlap with the human reply in {runs}, from 0 to 100: sacrebleu's corpus score, lower-cased."
    return Figure(f"BLEU-{order}", HIGHER, meaning, usual=order == 4)


FIGURES = {
    "ppl": Figure(
        "PPL", LOWER, "Perplexity of the human replies, by subword. It compares only under one tokenizer."
    ),
    "ppl_word": Figure("PPL by word", LOWER, "Perplexity by word, which compares across tokenizers."),
    "ppl_reply": Figure("PPL by reply", LOWER, "Perplexity by subword, with long and short replies equal."),
    "dist1": Figure(
        "Dist-1", HIGHER, "Distinct words, as a percentage of all that were written. It falls as text grows."
    ),
    "dist2": Figure(
        "Dist-2", HIGHER, "Distinct pairs of adjacent words, as a percentage of all. It falls as text grows."
    ),
    "bleu1": _bleu(1),
    "bleu2": _bleu(2),
    "bleu3": _bleu(3),
    "bleu": _bleu(4),
    "rouge_l": Figure(
        "ROUGE-L",
        HIGHER,
        "The longest sequence of words shared with the human reply: rouge-score's mean F1, from 0 to 100.",
    ),
    "bertscore": Figure(
        "BERTScore",
        HIGHER,
        "Nearness in meaning to the human reply: the mean F1, times 100, without idf or rescaling.",
        usual=False,
    ),
    "empathy": Figure(
        "Empathy",
        HIGHER,
        "The empathy scorer's mean for the replies, read without their contexts, from 0 to 5.",
        usual=False,
    ),
    "length": Figure("Length", NEITHER, "Mean words in a reply."),
    "emotion_accuracy": Figure(
        "Accuracy", HIGHER, "The percentage of labelled turns whose emotion is predicted rightly."
    ),
    "emotion_weighted_f1": Figure(
        "Weighted F1", HIGHER, "The emotions' mean F1, each weighted by how often it is the label."
    ),
    "emotion_macro_f1": Figure("Macro F1", HIGHER, "The emotions' mean F1, with rare and common ones equal."),
}
USUAL = [key for key, figure in FIGURES.items() if figure.usual]


def headings(keys: Sequence[str]) -> list[str]:
    return [FIGURES[key].heading for key in keys]


def of_emotion(keys: Sequence[str]) -> bool:
    """Whether any of these figures is scored on labels, and not on replies."""
    return any(key.startswith("emotion") for key in keys)


def chosen_columns(names: str) -> list[str]:
    """`names` are keys or titles, parted by commas."""
    known = {_folded(name): key for key, figure in FIGURES.items() for name in (key, figure.title)}
    wanted = [name.strip() for name in names.split(",") if name.strip()] or [names]
    if unknown := [name for name in wanted if _folded(name) not in known]:
        raise UserError(f"--columns has '{unknown[0]}'. {suggest(unknown[0].lower(), FIGURES)}")
    return list(dict.fromkeys(known[_folded(name)] for name in wanted))


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
