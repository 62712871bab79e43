"""Dialogue -> trees: the history once as a trunk, and each reply as a branch that continues its positions.

trunk    BOS  P1 turn1  P2 / turn2  P3 / turn3          / is a line break
branches         |           '- P2 E2 / turn3
                 '- P1 E1 / turn2
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pame.dialogue import Dialogue
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tokens import NONE, Role
from pame.encoding.windows import Window, cut_windows, longest_turn
from pame.errors import UserError
from pame.personality.history import History
from pame.personality.indicator import Indicator, Prediction
from pame.personality.speakers import speaker_types

# Reads a turn's [tokens, width] visual features. They stay on disk until a batch needs them.
Picture = Callable[[], Tensor]
Pictures = Callable[[Dialogue, int], Picture | None]


@dataclass
class EncodedTurn:
    ids: list[int]
    speaker: int
    personality: Prediction
    label: int
    picture: Picture | None


@dataclass
class Branch:
    dialogue: Dialogue
    answers: int  # the index, in the dialogue, of the turn that it answers
    turn: int  # the same turn's index in its tree, and later in its batch
    draw: str = ""  # with the seed, it decides the random numbers of a sampled reply

    @property
    def id(self) -> str:
        return f"{self.dialogue.id}:{self.answers + 1}"

    @property
    def reference(self) -> str:
        return self.dialogue.turns[self.answers + 1].text


@dataclass
class Tree:
    dialogue: Dialogue
    rows: np.ndarray  # [T, 6]: id, position, speaker, role, turn, target
    turns: list[EncodedTurn]
    start: int  # the index, in the dialogue, of its first turn
    context: int  # how many of the first turns an earlier window has scored
    branches: list[Branch]

    @property
    def targets(self) -> int:
        """How many of its tokens are predicted."""
        return int((self.rows[:, -1] != NONE).sum())

    @property
    def labels(self) -> list[int]:
        """Of each turn. NONE where there is none, or an earlier window counts it."""
        return [NONE] * self.context + [turn.label for turn in self.turns[self.context :]]


def check_length(dialogue: Dialogue, index: int, ids: Sequence[int], positions: int) -> None:
    if len(ids) > (limit := longest_turn(positions)):
        raise UserError(
            f"Dialogue {dialogue.id}, turn {index + 1} has {len(ids)} tokens, and this model takes "
            f"{limit}. Split it into shorter turns."
        )


@dataclass
class TreeEncoder:
    tokenizer: Tokenizer
    indicator: Indicator
    labels: Sequence[str]
    positions: int
    speakers: int
    history: History | None = None
    draws_by_id: bool = False

    def encode(
        self,
        dialogues: Sequence[Dialogue],
        replies: Callable[[Dialogue], Collection[int]],
        pictures: Pictures | None = None,
        asked: Counter[str] | None = None,
    ) -> list[Tree]:
        """Trees with a branch for each turn in `replies`. An index past the end asks for a new reply.

        Calls that share `asked` draw their random numbers as one call would.
        """
        ids = iter(self.tokenizer.encode([turn.text for dialogue in dialogues for turn in dialogue.turns]))
        trees: list[Tree] = []
        known = speaker_types(dialogues, self.indicator, self.history)
        asked = Counter() if asked is None else asked
        for dialogue, types in zip(dialogues, known, strict=True):
            first = len(trees)
            turns = list(self._turns(dialogue, ids, types, pictures))
            answered = {reply - 1 for reply in replies(dialogue)}
            for start, first_scored, stop in cut_windows([len(turn.ids) for turn in turns], self.positions):
                # Closing turns that are neither answered nor labelled would be read for nothing.
                while stop > first_scored and stop - 1 not in answered and turns[stop - 1].label == NONE:
                    stop -= 1
                if stop > first_scored:
                    trees.append(self._tree(dialogue, turns, Window(start, first_scored, stop), answered))
            self._name_draws(dialogue, [branch for tree in trees[first:] for branch in tree.branches], asked)
        return trees

    def _name_draws(self, dialogue: Dialogue, branches: Sequence[Branch], asked: Counter[str]) -> None:
        """After the words so far, so that a reply is the same under any id. Asked again, they draw anew."""
        words, digests = hashlib.sha256(), []
        for turn in dialogue.turns:
            words.update(f"{turn.text}\n".encode(errors="replace"))
            digests.append(words.hexdigest())
        for branch in branches:
            digest = digests[branch.answers]
            branch.draw = branch.id if self.draws_by_id else f"{digest}:{asked[digest]}"
            asked[digest] += 1

    def _turns(
        self,
        dialogue: Dialogue,
        ids: Iterator[list[int]],
        types: Sequence[Prediction],
        pictures: Pictures | None,
    ) -> Iterator[EncodedTurn]:
        numbers: dict[str, int] = {}
        for index, turn in enumerate(dialogue.turns):
            turn_ids = next(ids)
            check_length(dialogue, index, turn_ids, self.positions)
            if turn.emotion is not None and turn.emotion not in self.labels:
                raise UserError(
                    f"Dialogue {dialogue.id}, turn {index + 1}: the model has no label '{turn.emotion}'. "
                    f"Its labels: {', '.join(self.labels) or 'none'}. Fine-tune it on this corpus first."
                )
            yield EncodedTurn(
                ids=turn_ids,
                speaker=numbers.setdefault(turn.speaker, len(numbers)),
                personality=types[index],
                label=NONE if turn.emotion is None else self.labels.index(turn.emotion),
                picture=pictures(dialogue, index) if pictures else None,
            )

    def _tree(self, dialogue: Dialogue, turns: list[EncodedTurn], window: Window, answered: set[int]) -> Tree:
        marker = self.tokenizer.end
        trunk = [(self.tokenizer.bos, 0, turns[window.start].speaker, Role.BOS, 0, NONE)]
        branch_rows, branches = [], []
        for local, index in enumerate(range(window.start, window.stop)):
            speaker = turns[index].speaker
            trunk.append((marker, len(trunk), speaker, Role.TRUNK_PERSONALITY, local, NONE))
            # The line break is text, so that later turns see it, which they do not the personality.
            for token in [marker] * (local > 0) + turns[index].ids:
                trunk.append((token, len(trunk), speaker, Role.TRUNK_TEXT, local, NONE))
            if index < window.first_scored or index not in answered:
                continue
            branches.append(Branch(dialogue, index, local))
            if index + 1 < len(turns):
                responder, ids = turns[index + 1].speaker, turns[index + 1].ids
                targets = [*ids, marker]
            else:
                others = (turn.speaker for turn in reversed(turns) if turn.speaker != speaker)
                responder, ids, targets = next(others, speaker + 1), [], [NONE]
            fork = len(trunk)
            branch_rows.append((marker, fork, speaker, Role.BRANCH_PERSONALITY, local, NONE))
            branch_rows.append((marker, fork + 1, speaker, Role.BRANCH_EMOTION, local, NONE))
            for step, (token, target) in enumerate(zip([marker, *ids], targets, strict=True)):
                role = Role.BRANCH_TEXT if step else Role.BRANCH_START
                branch_rows.append((token, fork + 2 + step, responder, role, local, target))
        rows = np.array(trunk + branch_rows, dtype=np.int32)
        rows[:, 2] %= self.speakers
        start, first_scored, stop = window
        return Tree(dialogue, rows, turns[start:stop], start, first_scored - start, branches)
