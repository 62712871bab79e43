"""Random dialogues, corpora and models for the tests."""

import random

import torch

from pame.config import ModelConfig
from pame.dialogue import TYPES, Dialogue, Turn
from pame.encoding.batch import collate
from pame.io.dialogues import dialogue_to_json
from pame.model import build
from support.files import write_lines

WORDS = ["red", "green", "blue", "pink", "cat", "dog", "sun", "rain", "yes", "no", "we", "run", "far", "home"]
LABELS = ("anger", "fear", "joy", "sadness")
VISUAL_WIDTH = 6
ABLATIONS = [{}, {"personality": False}, {"vision": False}, {"control_mask": False}, {"residual": False}]


def random_turn(rng):
    text = " ".join(rng.choices(WORDS, k=rng.randint(1, 6)))
    return Turn(
        rng.choice("ABC"), text, rng.choice([*LABELS, None]), None, rng.choice([*TYPES, *[None] * 16])
    )


def random_dialogues(seed, count, turns=(2, 6)):
    rng = random.Random(seed)
    return [
        Dialogue(f"d{seed}-{number}", tuple(random_turn(rng) for _ in range(rng.randint(*turns))))
        for number in range(count)
    ]


def random_pictures(dialogue, index):
    """Two turns in three have one."""
    seed = random.Random(f"{dialogue.id}:{index}").getrandbits(32)
    features = torch.randn(3, VISUAL_WIDTH, generator=torch.Generator().manual_seed(seed))
    return (lambda: features) if seed % 3 else None


def every_reply(dialogue):
    return range(1, len(dialogue.turns))


def lively_bundle(base, **settings):
    """A model with noise on every weight, since the parts that start at zero would hide a fault."""
    torch.manual_seed(0)
    bundle = build.from_base(ModelConfig(base, blocks=3, visual_width=VISUAL_WIDTH, **settings), LABELS)
    with torch.no_grad():
        for parameter in bundle.network.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return bundle


def batch_of(bundle, dialogues, replies=every_reply, pictures=random_pictures):
    return collate(bundle.encoder.encode(dialogues, replies, pictures and {"vision": pictures}))


def write_dialogues(path, dialogues):
    path.parent.mkdir(parents=True, exist_ok=True)
    return write_lines(path, map(dialogue_to_json, dialogues))


def write_corpus(folder, **splits):
    defaults = {
        "train": random_dialogues(1, 24),
        "valid": random_dialogues(2, 6),
        "test": random_dialogues(3, 6),
    }
    for split, dialogues in (defaults | splits).items():
        write_dialogues(folder / f"{split}.jsonl", dialogues)
    return folder


def small(base):
    """Arguments for a quick run from `base`."""
    return ["-c", "tiny", f"model.base={base}", "init_from=null"]
