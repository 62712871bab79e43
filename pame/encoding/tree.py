"""Dialogue -> trees: the history once as a trunk, and each reply as a branch that continues its positions.

trunk    BOS  P1 turn1  P2 / turn2  P3 / turn3          / is a line break
branches         |           '- P2 E2 / turn3
                 '- P1 E1 / turn2
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pame.dialogue import Controls, Dialogue
from pame.encoding.tokenizer import Tokenizer
from pame.encoding.tokens import NONE, Role
from pame.encoding.turn_text import TurnTokenizer
from pame.encoding.windows import Window, cut_windows, longest_turn
from pame.errors import UserError
from pame.features.stream import Streams, Vectors
from pame.io.disk_dict import DiskDict
from pame.personality.history import History
from pame.personality.indicator import Indicator, Prediction
from pame.personality.speakers import speaker_types

Row = tuple[int, int, int, int, int, int]  # id, position, speaker, role, turn, target
Trunk = list[list[tuple[int, Role]]]  # the tokens of each turn
TimesAsked = dict[str, int] | DiskDict  # how often each wording has been answered
NEW_REPLIERS = ("PAME", "Listener")  # the first that the last speaker does not have


@dataclass
class EncodedTurn:
    ids: list[int]
    speaker: int
    personality: Prediction
    label: int
    streams: dict[str, Vectors]


@dataclass
class Branch:
    dialogue: Dialogue
    answers: int  # the index, in the dialogue, of the turn that it answers
    turn: int  # the same turn's index in its tree, and later in its batch
    fork: int  # the position of its first token
    replier: str
    speakers: tuple[int, int]  # the numbers of who is answered, and of the replier
    tree: int = 0  # in its batch
    draw: str = ""  # with the seed, it decides the random numbers of a sampled reply

    @property
    def id(self) -> str:
        return f"{self.dialogue.id}:{self.answers + 1}"

    @property
    def is_new(self) -> bool:
        """Whether it has no reference."""
        return self.answers + 1 == len(self.dialogue.turns)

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
    turn_rows: np.ndarray | None = None  # its turns for an emotion encoder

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


def replier_of(dialogue: Dialogue, answers: int) -> str:
    """The true next speaker, else the one asked for, the assistant, the latest other one or a new one."""
    if answers + 1 < len(dialogue.turns):
        return dialogue.turns[answers + 1].speaker
    speakers = [turn.speaker for turn in reversed(dialogue.turns)]
    if asked := " ".join(str(dialogue.asked.get("replier") or dialogue.replies_by or "").split()):
        return next((name for name in speakers if name.casefold() == asked.casefold()), asked)
    return next(name for name in (*speakers, *NEW_REPLIERS) if name.casefold() != speakers[0].casefold())


@dataclass
class TreeEncoder:
    """In the paper's layout."""

    tokenizer: Tokenizer
    indicator: Indicator
    labels: Sequence[str]
    positions: int
    speakers: int
    history: History | None = None
    draws_by_id: bool = False
    turn_tokenizer: TurnTokenizer | None = None

    def encode(
        self,
        dialogues: Sequence[Dialogue],
        replies: Callable[[Dialogue], Collection[int]],
        streams: Streams | None = None,
        asked: TimesAsked | None = None,
        hindsight: Callable[[Branch], Controls] = lambda _: Controls(),
        every_turn: bool = False,
    ) -> list[Tree]:
        """Trees with a branch for each turn in `replies`. An index past the end asks for a new reply.

        Calls that share `asked` draw their random numbers as one call would. `hindsight` is for training.
        Closing turns that are neither answered nor labelled are left out, unless `every_turn` is wanted.
        """
        ids = iter(
            self.tokenizer.encode_turns(turn.text for dialogue in dialogues for turn in dialogue.turns)
        )
        trees: list[Tree] = []
        known = speaker_types(dialogues, self.indicator, self.history)
        asked = {} if asked is None else asked
        for dialogue, types in zip(dialogues, known, strict=True):
            first = len(trees)
            turns = list(self._turns(dialogue, ids, types, streams or {}))
            answered = {reply - 1 for reply in replies(dialogue)}
            windows, trunk_of = self._plan(dialogue, turns, answered)
            needed = [every_turn or n in answered or turn.label != NONE for n, turn in enumerate(turns)]
            for start, first_scored, stop in windows:
                while stop > first_scored and not needed[stop - 1]:
                    stop -= 1
                if stop > first_scored:
                    window = Window(start, first_scored, stop)
                    trees.append(self._tree(dialogue, turns, window, trunk_of(window), answered, hindsight))
            if self.turn_tokenizer:
                texts = self.turn_tokenizer.encode(dialogue)
                for tree in trees[first:]:
                    tree.turn_rows = self.turn_tokenizer.rows(
                        texts[tree.start : tree.start + len(tree.turns)]
                    )
            self._name_draws(dialogue, [branch for tree in trees[first:] for branch in tree.branches], asked)
        return trees

    def branch_rows(self, branch: Branch, controls: Controls, reply: str | None) -> list[Row]:
        """Without a `reply`, up to the token that predicts its first."""
        marker, (speaker, replier) = self.tokenizer.marks.separator, branch.speakers
        prompt = [(marker, speaker, Role.BRANCH_PERSONALITY), (marker, speaker, Role.BRANCH_EMOTION)]
        ids = None if reply is None else self.tokenizer.encode_turns([reply])[0]
        return self._with_reply(branch, [*prompt, (marker, replier, Role.BRANCH_START)], ids)

    def fitting(self, reply: str) -> str:
        """Cut to the longest turn. Read back, a reply can have more tokens than it was written with."""
        while len(self.tokenizer.encode([reply])[0]) > longest_turn(self.positions):
            reply = reply[:-1].rstrip()
        return reply

    def _with_reply(
        self, branch: Branch, prompt: list[tuple[int, int, Role]], ids: list[int] | None
    ) -> list[Row]:
        tokens = prompt + [(token, prompt[-1][1], Role.BRANCH_TEXT) for token in ids or ()]
        targets = [NONE] * (len(prompt) - 1) + ([NONE] if ids is None else [*ids, self.tokenizer.end])
        return [
            (token, branch.fork + step, speaker, role, branch.turn, target)
            for step, ((token, speaker, role), target) in enumerate(zip(tokens, targets, strict=True))
        ]

    def _plan(
        self, dialogue: Dialogue, turns: Sequence[EncodedTurn], answered: Collection[int]
    ) -> tuple[list[Window], Callable[[Window], Trunk]]:
        """The dialogue's windows, and how to lay out the trunk of one."""

        def trunk_of(window: Window) -> Trunk:
            marker = self.tokenizer.marks.separator
            trunk: Trunk = []
            for turn in turns[window.start : window.stop]:
                # The line break is text, so that later turns see it, which they do not the personality.
                text = [(token, Role.TRUNK_TEXT) for token in [marker] * bool(trunk) + turn.ids]
                root = [] if trunk else [(self.tokenizer.bos, Role.BOS)]
                trunk.append([*root, (marker, Role.TRUNK_PERSONALITY), *text])
            return trunk

        return cut_windows([len(turn.ids) for turn in turns], self.positions), trunk_of

    def _name_draws(self, dialogue: Dialogue, branches: Sequence[Branch], asked: TimesAsked) -> None:
        """After the words so far, so that a reply is the same under any id. Asked again, they draw anew."""
        words, digests = hashlib.sha256(), []
        for turn in dialogue.turns:
            words.update(f"{turn.text}\n".encode(errors="replace"))
            digests.append(words.hexdigest())
        for branch in branches:
            times = asked.get(digest := digests[branch.answers], 0)
            branch.draw = branch.id if self.draws_by_id else f"{digest}:{times}"
            asked[digest] = times + 1

    def _turns(
        self,
        dialogue: Dialogue,
        ids: Iterator[list[int]],
        types: Sequence[Prediction],
        streams: Streams,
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
                streams={name: found for name, of in streams.items() if (found := of(dialogue, index))},
            )

    def _tree(
        self,
        dialogue: Dialogue,
        turns: list[EncodedTurn],
        window: Window,
        trunk: Trunk,
        answered: Collection[int],
        hindsight: Callable[[Branch], Controls],
    ) -> Tree:
        numbers = {turn.speaker: encoded.speaker for turn, encoded in zip(dialogue.turns, turns, strict=True)}
        rows: list[Row] = []
        branches = []
        for local, tokens in enumerate(trunk):
            speaker, first = turns[index := window.start + local].speaker, len(rows)
            rows += [
                (token, first + at, speaker, role, local, NONE) for at, (token, role) in enumerate(tokens)
            ]
            if index >= window.first_scored and index in answered:
                replier = replier_of(dialogue, index)
                speakers = speaker % self.speakers, numbers.get(replier, len(numbers)) % self.speakers
                branches.append(Branch(dialogue, index, local, len(rows), replier, speakers))
        for branch in branches:
            rows += self.branch_rows(branch, hindsight(branch), None if branch.is_new else branch.reference)
        table = np.array(rows, dtype=np.int32)
        table[:, 2] %= self.speakers
        start, first_scored, stop = window
        return Tree(dialogue, table, turns[start:stop], start, first_scored - start, branches)
