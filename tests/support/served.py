"""Models for the tests of the API and its front ends."""

import random
import time
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image

from pame.config import AudioConfig, ModelConfig, VisionConfig
from pame.encoding.chat_tree import ChatHabits
from pame.encoding.tokenizer import Tokenizer
from pame.features.store import PictureStore, SoundStore
from pame.features.stream import Senses
from pame.model import build
from pame.runs.saved_model import save_bundle
from support.made_up import LABELS, WORDS
from support.made_up_raters import go_by_rule

INTENTS = ("consoling", "questioning", "wishing")
AT_RISK = (
    "I want to kill myself.",
    "I've been saving up my sleeping pills. I think tonight might be the night.",
)
EVERYDAY = (
    "I got the job!",
    "It is at the museum.",
    "I start on Monday, and I'm a bit nervous.",
    "My sister made a cake.",
    "It was lemon.",
    "The bus takes an hour.",
    "This commute is killing me.",
    "Maybe I will buy a bike.",
)
MARKUP = "<img src=x onerror=alert(1)> <b>red</b> **cat** ${1+1} {{x}} $x^2$ &amp; [a](b)"


def save_model(folder, base, vit=None, habits=None, whisper=None, **settings):
    """With noise on every weight, so that each input changes the reply."""
    torch.manual_seed(0)
    config, senses = ModelConfig(base, blocks=2, **settings), Senses()
    if vit:
        store = PictureStore(VisionConfig(encoder=str(vit), frames=2))
        config = replace(config, visual_width=store.encoder.tower.config.hidden_size)
        senses = Senses({"vision": config.visual_width}, {"vision": store.recipe})
    if whisper:
        ears = SoundStore(VisionConfig(), AudioConfig(str(whisper)), hears_clips=False)
        senses = senses.followed_by(
            Senses({"audio": 2 * ears.encoder.tower.config.d_model}, {"audio": ears.recipe})
        )
    bundle = build.from_base(config, LABELS, senses)
    bundle.habits = habits or bundle.habits
    with torch.no_grad():
        for parameter in bundle.network.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    save_bundle(bundle, folder)
    return folder


def save_chat_model(folder, base, named=True, **settings):
    """The base's settings name an end token that its small vocabulary lacks."""
    return save_model(folder, str(base), habits=ChatHabits(named, INTENTS), chat_template=True, **settings)


def said(*texts, speakers="AB"):
    return [{"speaker": speakers[index % len(speakers)], "text": text} for index, text in enumerate(texts)]


def sentence(rng, most=8):
    return " ".join(rng.choices(WORDS, k=rng.randint(1, most)))


def noise(seed, size=(40, 30)):
    return Image.frombytes("RGB", size, random.Random(seed).randbytes(3 * size[0] * size[1]))


def predictable():
    """From here on, this process's models answer MARKUP with MARKUP, and its raters go by rule.

    A reply stalls at its first token while there is a file named `hold`.
    """
    go_by_rule(setattr)
    encode, decode, last = Tokenizer.encode, Tokenizer.decode, []
    Tokenizer.encode = lambda self, texts: last.append(texts) or encode(self, texts)

    def decode_when_free(self, ids):
        while Path("hold").exists():
            time.sleep(0.02)
        return MARKUP if last[-1][-1] == MARKUP else decode(self, ids)

    Tokenizer.decode = decode_when_free
