"""Made-up evaluations, and their report."""

import math
import random
import statistics
from pathlib import Path

from pame.evaluation.ledger import LabelEntry, Ledger, ReplyEntry
from support.files import write_lines
from support.made_up import LABELS, WORDS
from support.pages import Page

OUT = Path("checkpoints/report")


def evaluated(folder, cost=0.0, seed=0, dialogues=40, tokenizer=0, said=None):
    """What `evaluate` writes. A reply to an INTJ costs 2 nats a subword, to an ESFP 3, plus `cost`."""
    corpus, model, ledger, rows = random.Random(0), random.Random(seed), Ledger(), []
    for name in (f"d{number}" for number in range(dialogues)):
        for turn, (personality, loss) in enumerate([("INTJ", 2), ("ESFP", 3)], start=1):
            reference, words = " ".join(corpus.choices(WORDS, k=4)), model.choices(WORDS, k=2 * turn)
            subwords = 6 + tokenizer
            noise = model.gauss(0, 0.02) if seed else 0
            ledger.replies.append(
                ReplyEntry(f"{name}:{turn}", name, (loss + cost + noise) * subwords, subwords, 5)
            )
            ledger.labels.append(LabelEntry(f"{name}:{turn - 1}", name, LABELS[turn], LABELS[1]))
            row = {"id": f"{name}:{turn}", "reply": said or " ".join(words), "reference": reference}
            rows.append(
                row | {"personality": personality, "context": [{"speaker": "A", "text": said or "Hi"}]}
            )
    ledger.save(Path(folder))
    write_lines(Path(folder, "replies.jsonl"), rows)
    ppl = math.exp(statistics.mean(entry.loss / entry.subwords for entry in ledger.replies))
    write_lines(Path(folder, "metrics.json"), [{"ppl": ppl, "replies": len(rows), "emotion_accuracy": 50}])
    return ppl


def reported(pame, *arguments):
    pame("report", *arguments)
    return Page((OUT / "report.html").read_text(encoding="utf-8"))
