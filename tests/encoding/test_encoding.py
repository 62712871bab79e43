import random

import pytest
import torch

from pame.dialogue import Dialogue, Turn
from pame.encoding.mask import attention_mask
from pame.encoding.tokens import NONE, Role
from pame.encoding.windows import cut_windows, longest_turn
from pame.errors import UserError
from support.made_up import batch_of, every_reply, lively_bundle, random_dialogues

THREE_TURNS = Dialogue("d", (Turn("A", "red cat", "joy"), Turn("B", "yes", "fear"), Turn("A", "no", "joy")))

# Rows attend to columns. p and e are the branches' controls, s is their start, and / a trunk's line break.
CONTROL_MASK = """
      BOS P1 red cat P2 / yes P3 / no   p1 e1 s1 yes   p2 e2 s2 no
BOS    x  .   .   .  .  .  .  .  . .    .  .  .   .    .  .  .  .
P1     x  x   .   .  .  .  .  .  . .    .  .  .   .    .  .  .  .
red    x  x   x   .  .  .  .  .  . .    .  .  .   .    .  .  .  .
cat    x  x   x   x  .  .  .  .  . .    .  .  .   .    .  .  .  .
P2     x  .   .   .  x  .  .  .  . .    .  .  .   .    .  .  .  .
/      x  .   x   x  x  x  .  .  . .    .  .  .   .    .  .  .  .
yes    x  .   x   x  x  x  x  .  . .    .  .  .   .    .  .  .  .
P3     x  .   .   .  .  .  .  x  . .    .  .  .   .    .  .  .  .
/      x  .   x   x  .  x  x  x  x .    .  .  .   .    .  .  .  .
no     x  .   x   x  .  x  x  x  x x    .  .  .   .    .  .  .  .
p1     x  .   .   .  .  .  .  .  . .    x  x  .   .    .  .  .  .
e1     x  .   .   .  .  .  .  .  . .    x  x  .   .    .  .  .  .
s1     x  .   x   x  .  .  .  .  . .    x  x  x   .    .  .  .  .
yes    x  .   x   x  .  .  .  .  . .    x  x  x   x    .  .  .  .
p2     x  .   .   .  .  .  .  .  . .    .  .  .   .    x  x  .  .
e2     x  .   .   .  .  .  .  .  . .    .  .  .   .    x  x  .  .
s2     x  .   x   x  .  x  x  .  . .    .  .  .   .    x  x  x  .
no     x  .   x   x  .  x  x  .  . .    .  .  .   .    x  x  x  x
"""
PLAIN_MASK = """
      BOS P1 red cat P2 / yes P3 / no   p1 e1 s1 yes   p2 e2 s2 no
BOS    x  .   .   .  .  .  .  .  . .    .  .  .   .    .  .  .  .
P1     x  x   .   .  .  .  .  .  . .    .  .  .   .    .  .  .  .
red    x  x   x   .  .  .  .  .  . .    .  .  .   .    .  .  .  .
cat    x  x   x   x  .  .  .  .  . .    .  .  .   .    .  .  .  .
P2     x  x   x   x  x  .  .  .  . .    .  .  .   .    .  .  .  .
/      x  x   x   x  x  x  .  .  . .    .  .  .   .    .  .  .  .
yes    x  x   x   x  x  x  x  .  . .    .  .  .   .    .  .  .  .
P3     x  x   x   x  x  x  x  x  . .    .  .  .   .    .  .  .  .
/      x  x   x   x  x  x  x  x  x .    .  .  .   .    .  .  .  .
no     x  x   x   x  x  x  x  x  x x    .  .  .   .    .  .  .  .
p1     x  x   x   x  .  .  .  .  . .    x  .  .   .    .  .  .  .
e1     x  x   x   x  .  .  .  .  . .    x  x  .   .    .  .  .  .
s1     x  x   x   x  .  .  .  .  . .    x  x  x   .    .  .  .  .
yes    x  x   x   x  .  .  .  .  . .    x  x  x   x    .  .  .  .
p2     x  x   x   x  x  x  x  .  . .    .  .  .   .    x  .  .  .
e2     x  x   x   x  x  x  x  .  . .    .  .  .   .    x  x  .  .
s2     x  x   x   x  x  x  x  .  . .    .  .  .   .    x  x  x  .
no     x  x   x   x  x  x  x  .  . .    .  .  .   .    x  x  x  x
"""


@pytest.fixture(scope="module")
def bundle(base):
    return lively_bundle(base, positions=64, speakers=4)


@pytest.mark.parametrize(
    ("control", "table"), [(True, CONTROL_MASK), (False, PLAIN_MASK)], ids=["control", "plain"]
)
def test_mask_equals_the_table(bundle, control, table):
    expected = torch.tensor(
        [[cell == "x" for cell in row.split()[1:]] for row in table.strip().splitlines()[1:]]
    )
    tokens = batch_of(bundle, [THREE_TURNS, THREE_TURNS]).tokens
    assert torch.equal(attention_mask(tokens, tokens, control), torch.block_diag(expected, expected))


def test_branches_continue_the_trunk_and_carry_the_responder(bundle):
    tokens = batch_of(bundle, [THREE_TURNS]).tokens
    assert tokens.position.tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 4, 5, 6, 7, 7, 8, 9, 10]
    assert tokens.speaker.tolist() == [0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, 0]
    assert bundle.tokenizer.backend.decode(tokens.target[tokens.target != NONE].tolist()) == "yes\nno\n"


@pytest.mark.parametrize(
    ("speakers", "responder"), [("A", 1), ("AA", 1), ("ABC", 1), ("ABCAA", 2), ("ABCDEF", 0)]
)
def test_a_new_reply_comes_from_the_latest_other_speaker(bundle, speakers, responder):
    dialogue = Dialogue("d", tuple(Turn(name, "yes") for name in speakers))
    tokens = batch_of(bundle, [dialogue], lambda d: [len(d.turns)]).tokens
    assert tokens.speaker[tokens.role == Role.BRANCH_START].tolist() == [responder]


@pytest.mark.parametrize("seed", range(10))
def test_windows_count_every_reply_and_label_once(bundle, seed):
    dialogues = random_dialogues(seed, 3, turns=(1, 50))
    batch = batch_of(bundle, dialogues)
    turns = [turn for dialogue in dialogues for turn in dialogue.turns]
    assert [branch.id for branch in batch.branches] == [
        f"{d.id}:{n}" for d in dialogues for n in every_reply(d)
    ]
    targets = bundle.tokenizer.backend.decode(batch.tokens.target[batch.tokens.target != NONE].tolist())
    assert targets.splitlines() == [turn.text for dialogue in dialogues for turn in dialogue.turns[1:]]
    labels = [bundle.network.labels[label] for label in batch.label if label != NONE]
    assert labels == [turn.emotion for turn in turns if turn.emotion]
    assert batch.tokens.position.max() < 64
    assert batch.tokens.tree.max() >= len(dialogues)


@pytest.mark.parametrize("seed", range(20))
def test_a_turns_context_fits_and_ignores_later_turns(seed):
    rng = random.Random(seed)
    positions = rng.choice([32, 100, 1024])
    lengths = [rng.choice([1, 3, longest_turn(positions)]) for _ in range(60)]

    def starts(lengths):
        return [
            window.start
            for window in cut_windows(lengths, positions)
            for _ in range(window.first_scored, window.stop)
        ]

    assert len(starts(lengths)) == len(lengths)
    for turn, start in enumerate(starts(lengths)):
        assert starts(lengths[: turn + 1])[-1] == start
        trunk = 1 + sum(2 + length for length in lengths[start : turn + 1])
        assert trunk + 3 + longest_turn(positions) <= positions


def test_windows_overlap():
    assert all(window.start < window.first_scored for window in cut_windows([10] * 200, 1024)[1:])


def test_a_batch_holds_only_the_dialogues_tokens(bundle):
    short = Dialogue("s", THREE_TURNS.turns[1:])
    assert len(batch_of(bundle, [THREE_TURNS, short]).tokens) == 18 + 10


def test_a_literal_end_of_text_stays_text(bundle):
    (ids,) = bundle.tokenizer.encode(["a <|endoftext|> b"])
    assert bundle.tokenizer.bos not in ids
    assert bundle.tokenizer.decode(ids) == "a <|endoftext|> b"


def test_a_turn_past_the_limit_is_refused_by_name(bundle):
    dialogue = Dialogue("long", (Turn("A", "yes"), Turn("B", " ".join(["no"] * 22))))
    with pytest.raises(UserError, match="long, turn 2 has 22 tokens, and this model takes 21"):
        batch_of(bundle, [dialogue])
