"""The benchmark of the time to a reply's first word. Run it on an idle machine."""

import statistics
import time

import pytest

from pame import Responder
from pame.config import DataConfig, ModelConfig
from pame.data_modules.corpora import open_corpus
from pame.model import build
from pame.runs.saved_model import save_bundle

ROUNDS = 9


@pytest.mark.slow
def test_the_first_word_comes_as_soon_at_turn_30_as_at_turn_2(tmp_path):
    """A turn is a message and its reply, both lines of the bundled sample. All measure the same last pair."""
    save_bundle(build.from_base(ModelConfig(), ["joy"]), tmp_path)
    responder = Responder.load(tmp_path)
    lines = [turn.text for d in open_corpus(DataConfig("sample")).read("train") for turn in d.turns]

    def seconds(turn, start, cached=True):
        *earlier, message, reply, last = lines[start + 60 - 2 * turn : start + 59]
        turns = [{"speaker": ("User", "PAME")[index % 2], "text": text} for index, text in enumerate(earlier)]
        conversation = responder.conversation(turns)
        conversation.say(message, max_steps=1)
        conversation.turns[-1] = {"speaker": "PAME", "text": reply}
        if not cached:
            conversation.free_cache()
        began = time.perf_counter()
        next(conversation.stream(last))
        return time.perf_counter() - began

    laps = [(seconds(2, 7 * n), seconds(30, 7 * n), seconds(30, 7 * n, cached=False)) for n in range(ROUNDS)]
    for name, times in zip(("turn 2", "turn 30", "turn 30, uncached"), zip(*laps, strict=True), strict=True):
        print(f"\n{name}: {statistics.median(times):.3f} s ({min(times):.3f} to {max(times):.3f})")
    assert statistics.median(lap[1] for lap in laps) <= 1.5 * statistics.median(lap[0] for lap in laps)
