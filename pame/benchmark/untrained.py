"""What a trained model has to beat: plain GPT-2, and always naming the commonest emotion."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import torch
from torch.nn.functional import cross_entropy

from pame.dialogue import Dialogue
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import check_length
from pame.encoding.windows import cut_windows
from pame.evaluation.ledger import LabelEntry, Ledger, ReplyEntry
from pame.evaluation.metrics import Figures, Perplexity, count_words, emotion_metrics
from pame.model.backbones.gpt2 import Generator
from pame.model.build import read_plain


@torch.inference_mode()
def plain_perplexity(
    generator: Generator,
    tokenizer: Tokenizer,
    dialogues: Iterable[Dialogue],
    replies: Callable[[Dialogue], Collection[int]],
    ledger: Ledger,
) -> Figures:
    """GPT-2 reads one turn a line, and is scored on the very tokens that PAME is."""
    metric, positions = Perplexity(), generator.shape.positions
    for dialogue in dialogues:
        turns, scored = tokenizer.encode([turn.text for turn in dialogue.turns]), replies(dialogue)
        for index, words in enumerate(turns):
            check_length(dialogue, index, words, positions)
        for window in cut_windows([len(words) for words in turns], positions):
            ids, spans = [tokenizer.bos], {}
            for index in range(window.start, min(window.stop + 1, len(turns))):
                if index > window.own and index in scored:
                    spans[index] = (len(ids), len(ids) + len(turns[index]) + 1)
                ids += [*turns[index], tokenizer.end]
            states, targets = read_plain(generator, [ids])[0], torch.tensor(ids)
            losses = [
                cross_entropy(
                    generator.logits(states[start - 1 : stop - 1]), targets[start:stop], reduction="none"
                )
                for start, stop in spans.values()
            ]
            metric.update(losses, [dialogue.turns[index].text for index in spans])
            for index, loss in zip(spans, losses, strict=True):
                counts = len(loss), count_words(dialogue.turns[index].text)
                ledger.replies.append(
                    ReplyEntry(f"{dialogue.id}:{index}", dialogue.id, loss.sum().item(), *counts)
                )
    return {name: value.item() for name, value in metric.compute().items()}


def majority_class(
    train: Sequence[Dialogue], scored: Sequence[Dialogue], labels: Sequence[str], ledger: Ledger
) -> Figures:
    """The commonest label of `train`, given to every labelled turn of `scored`."""
    turns = [
        (d.id, index, turn.emotion) for d in scored for index, turn in enumerate(d.turns) if turn.emotion
    ]
    figures: Figures = {"labelled": len(turns)}
    if not turns:
        return figures
    seen = Counter(turn.emotion for dialogue in train for turn in dialogue.turns if turn.emotion)
    commonest = seen.most_common(1)[0][0]
    ledger.labels += [LabelEntry(f"{id}:{index}", id, label, commonest) for id, index, label in turns]
    gold = torch.tensor([labels.index(label) for *_, label in turns])
    metrics = emotion_metrics(len(labels))
    metrics.update(torch.full_like(gold, labels.index(commonest)), gold)
    return figures | {name: 100 * value.item() for name, value in metrics.compute().items()}
