"""`pame rewrites released` and `pame rewrites select`: sentences to test a rewriter on."""

import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean

from pame.io.atomic import write_text
from pame.rewriting.corpora.empathic_conversations import PAPER_TEST, EmpathicConversations
from pame.rewriting.corpora.released_rewrites import INPUTS, read_released

log = logging.getLogger(__name__)


def json_lines(rows: Iterable[Mapping[str, object]]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_released(root: Path | None, out: Path) -> list[Path]:
    files = {
        (out if name == INPUTS else out / "gpt-4") / f"{name}.jsonl": rows
        for name, rows in read_released(root).items()
    }
    for path, rows in files.items():
        write_text(path, json_lines(rows))
    return list(files)


def least_empathetic(root: Path | None, scorer: str | None, count: int) -> list[dict[str, str]]:
    """The turns of the conversations with the lowest mean, by the scorer or else by the corpus's labels."""
    corpus = EmpathicConversations(root)
    sentences = corpus.everything()
    scores = [sentence.target for sentence in sentences]
    if scorer is not None:
        from pame.sentence_models.trained import EmpathyScorer

        scores = EmpathyScorer(scorer).scores([sentence.text for sentence in sentences])
    turns: dict[str, list[tuple[str, float]]] = {}
    for sentence, score in zip(sentences, scores, strict=True):
        turns.setdefault(sentence.conversation, []).append((sentence.text, score))
    chosen = sorted(turns, key=lambda id: fmean(score for _, score in turns[id]))[:count]
    trained_on = {sentence.conversation for sentence in corpus.read("train")}
    log.info(
        "Of these %d conversations, %d are among the paper's, and `pame empathy train` learns from %d.",
        *(len(chosen), sum(int(id) in PAPER_TEST for id in chosen), len(trained_on.intersection(chosen))),
    )
    return [{"conversation": id, "source": text} for id in chosen for text, _ in turns[id]]
