"""What a trained model has to beat: plain GPT-2, and always naming the commonest emotion."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence

import torch

from pame.dialogue import Dialogue
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tree import check_length
from pame.encoding.windows import cut_windows
from pame.evaluation.ledger import LabelEntry, ReplyEntry
from pame.model.backbones.base import Backbone
from pame.model.build import read_plain


@torch.inference_mode()
def plain_losses(
    generator: Backbone,
    tokenizer: Tokenizer,
    dialogues: Iterable[Dialogue],
    replies: Callable[[Dialogue], Collection[int]],
) -> list[ReplyEntry]:
    """GPT-2 reads one turn a line, and is scored on the very tokens that PAME is."""
    entries, positions = [], generator.shape.max_positions
    for dialogue in dialogues:
        turns, scored = tokenizer.encode([turn.text for turn in dialogue.turns]), replies(dialogue)
        for index, ids in enumerate(turns):
            check_length(dialogue, index, ids, positions)
        for window in cut_windows([*map(len, turns)], positions):
            ids, spans = [tokenizer.bos], {}
            for index in range(window.start, min(window.stop + 1, len(turns))):
                if index > window.first_scored and index in scored:
                    spans[index] = (len(ids), len(ids) + len(turns[index]) + 1)
                ids += [*turns[index], tokenizer.end]
            states, targets = read_plain(generator, [ids])[0], torch.tensor(ids)
            for index, (start, stop) in spans.items():
                loss = generator.token_losses(states[start - 1 : stop - 1], targets[start:stop]).sum()
                entries.append(ReplyEntry.of(dialogue, index, loss.item(), stop - start))
    return entries


def majority_class(train: Sequence[Dialogue], scored: Sequence[Dialogue]) -> list[LabelEntry]:
    """The commonest label of `train`, given to every labelled turn of `scored`."""
    seen = Counter(turn.emotion for dialogue in train for turn in dialogue.turns if turn.emotion)
    return [
        LabelEntry(f"{dialogue.id}:{index}", dialogue.id, turn.emotion, seen.most_common(1)[0][0])
        for dialogue in scored
        for index, turn in enumerate(dialogue.turns)
        if turn.emotion
    ]
