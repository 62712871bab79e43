"""A turn's type comes from its own speaker's words so far, unless the data gives one."""

import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from pame.dialogue import Dialogue, Turn
from pame.personality import speakers
from pame.personality.history import History
from pame.personality.indicator import Indicator
from pame.personality.stability import stability

WORDS = str.split(
    "I you we love feel think work plan party alone book car friends music money why never always maybe "
    "sorry great tired idea fix the a so really just haha dream school mother game wrong today ! ?"
)


@pytest.fixture(scope="module")
def indicator():
    return Indicator.load()


def speaker_types(*arguments):
    return [[guess.type for guess in turns] for turns in speakers.speaker_types(*arguments)]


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


@pytest.mark.slow
def test_one_long_dialogue_costs_about_as_much_as_many_short_ones(indicator):
    long = random_dialogue(np.random.default_rng(0), 10_000)
    short = [Dialogue("d", long.turns[start : start + 10]) for start in range(0, 10_000, 10)]

    def seconds(dialogues):
        start = time.process_time()
        speaker_types(dialogues, indicator)
        return time.process_time() - start

    assert seconds([long]) < 5 * seconds(short)


@pytest.mark.parametrize("seed", range(5))
def test_a_history_is_the_speakers_other_training_dialogues_and_nothing_else(indicator, seed, tmp_path):
    rng = np.random.default_rng(seed)
    train, test = ([random_dialogue(rng, length) for length in lengths] for lengths in ((9, 1, 6), (5, 0, 4)))
    test.append(Dialogue("new", (Turn("a stranger", "I love music"), Turn("0", "zzqx"))))
    History.of([*train, train[0]], indicator.masked).save(tmp_path / "speakers.json")
    dialogues, history = [*test, *train], History.load(tmp_path / "speakers.json")
    for dialogue, guesses in zip(
        dialogues, speakers.speaker_types(dialogues, indicator, history), strict=True
    ):
        for n, (turn, guess) in enumerate(zip(dialogue.turns, guesses, strict=True)):
            heard = [t for other in train if other is not dialogue for t in other.turns] + [
                *dialogue.turns[: n + 1]
            ]
            [expected] = indicator.predict([" ".join(t.text for t in heard if t.speaker == turn.speaker)])
            assert guess.known_words == expected.known_words
            assert guess.first_letters == pytest.approx(expected.first_letters, abs=1e-6)


def test_stability_tells_a_steady_speaker_from_a_changing_one(indicator):
    texts = ["I love my friends, haha! So happy!", "The engine needs a logical fix."]
    first, second = (guess.type for guess in indicator.predict(texts))
    assert first != second
    dialogues = [
        Dialogue(str(n), (Turn("Steady", texts[0]), Turn("Fickle", texts[n % 2]))) for n in range(10)
    ]
    steady, fickle = stability([*dialogues, Dialogue("once", (Turn("Rare", "Hi"),))], indicator)
    assert (steady.commonest, steady.same_type, steady.same_as_others) == (first, 100, 50)
    assert (fickle.commonest_share, fickle.same_type) == (50, pytest.approx(100 * 4 / 9))
    assert steady.halves[0] == steady.halves[1] == fickle.halves[0] != fickle.halves[1]
