"""A turn's type comes from its own speaker's words so far, unless the data gives one."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pame.dialogue import Dialogue, Turn
from pame.personality.indicator import Indicator
from pame.personality.speakers import speaker_types

WORDS = str.split(
    "I you we love feel think work plan party alone book car friends music money why never always maybe "
    "sorry great tired idea fix the a so really just haha dream school mother game wrong today ! ?"
)


@pytest.fixture(scope="module")
def indicator():
    return Indicator.load()


def random_dialogue(rng, length):
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 12))) for _ in range(length)]
    return Dialogue("same id", tuple(Turn(str(rng.integers(3)), text) for text in texts))


@pytest.mark.parametrize("seed", range(5))
def test_types_equal_predictions_on_each_speakers_joined_words(indicator, seed):
    rng = np.random.default_rng(seed)
    dialogues = [random_dialogue(rng, length) for length in (12, 1, 0, 7)]
    for dialogue, types in zip(dialogues, speaker_types(dialogues, indicator), strict=True):
        said = [
            " ".join(earlier.text for earlier in dialogue.turns[: n + 1] if earlier.speaker == turn.speaker)
            for n, turn in enumerate(dialogue.turns)
        ]
        assert types == [indicator.predict([text])[0].type for text in said]


def test_a_given_type_holds_from_its_turn_on_for_its_speaker_only(indicator):
    plain = Dialogue("d", tuple(Turn(speaker, "I love you all so much!") for speaker in "abababaa"))
    [predicted] = speaker_types([plain], indicator)
    assert not {"ISTJ", "INTP"} & set(predicted)
    turns = list(plain.turns)
    turns[2], turns[6] = replace(turns[2], personality="ISTJ"), replace(turns[6], personality="INTP")
    expected = list(predicted)
    expected[2], expected[4], expected[6], expected[7] = "ISTJ", "ISTJ", "INTP", "INTP"
    assert speaker_types([Dialogue("d", tuple(turns)), plain], indicator) == [expected, predicted]


def test_short_turns_spread_over_the_types(indicator):
    rng = np.random.default_rng(0)
    dialogues = [random_dialogue(rng, 2) for _ in range(400)]
    counts = Counter(name for types in speaker_types(dialogues, indicator) for name in types)
    assert len(counts) == 16
    assert max(counts.values()) < counts.total() / 3


def test_one_long_dialogue_costs_about_as_much_as_many_short_ones(indicator):
    long = random_dialogue(np.random.default_rng(0), 10_000)
    short = [Dialogue("d", long.turns[start : start + 10]) for start in range(0, 10_000, 10)]

    def seconds(dialogues):
        start = time.process_time()
        speaker_types(dialogues, indicator)
        return time.process_time() - start

    assert seconds([long]) < 5 * seconds(short)
