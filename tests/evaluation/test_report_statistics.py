import random

import numpy as np
import pytest
from sacrebleu import BLEU
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score
from torchmetrics.functional.text import rouge_score

from pame.evaluation.ledger import LabelEntry, ReplyEntry
from pame.evaluation.metrics import label_measures, loss_measures, text_measures
from pame.evaluation.report.resampling import change, estimate
from pame.io.replies import SystemReply
from support.made_up import WORDS


def perplexity(losses, lengths, copies=1):
    entries = [
        ReplyEntry(f"d{number:03}:{turn}", f"d{number:03}", loss, length, length)
        for number, (loss, length) in enumerate(zip(losses, lengths, strict=True))
        for turn in range(copies)
    ]
    return loss_measures(entries)["ppl"]


def two_systems(dialogues, gap):
    rng = np.random.default_rng(dialogues)
    lengths = rng.integers(5, 60, dialogues)
    first = lengths * rng.normal(3, 0.4, dialogues)
    return first, first + lengths * rng.normal(gap, 0.1, dialogues), lengths


def replies_of(texts, references=None):
    references = references or [None] * len(texts)
    return [
        SystemReply("", f"d{number // 4}:{number % 4}", text, reference, verbatim=text)
        for number, (text, reference) in enumerate(zip(texts, references, strict=True))
    ]


@pytest.mark.parametrize(
    ("dialogues", "gap", "tolerance"), [(8, 0.05, 1e-12), (10, 0, 1e-12), (80, 0.01, 0.03)]
)
def test_p_is_that_of_scipys_paired_permutation_test(dialogues, gap, tolerance):
    first, second, lengths = two_systems(dialogues, gap)

    def statistic(a, b, axis):
        return np.exp(a.sum(axis) / lengths.sum()) - np.exp(b.sum(axis) / lengths.sum())

    expected = stats.permutation_test((second, first), statistic, permutation_type="samples", random_state=1)
    found = change([perplexity(second, lengths)], [perplexity(first, lengths)])
    assert found.value == pytest.approx(expected.statistic)
    assert found.p == pytest.approx(expected.pvalue, abs=tolerance)


def test_p_is_fishers_for_darwins_plants():
    """Of all 32,768 ways to swap the 15 pairs, 1,726 leave a gap as wide."""
    gaps = np.array([49, -67, 8, 16, 6, 23, 28, 41, 14, 29, 56, 24, 75, 60, -48])
    found = change([perplexity(3 + gaps / 100, [1] * 15)], [perplexity([3] * 15, [1] * 15)])
    assert found.p == pytest.approx(1726 / 32768, abs=0.01)


def test_intervals_are_those_of_scipys_paired_bootstrap():
    first, second, lengths = two_systems(120, 0.03)
    before, after = perplexity(first, lengths), perplexity(second, lengths)
    for found, weight in ((estimate([after]), 0), (change([after], [before]), 1)):

        def statistic(a, b, n, axis, weight=weight):
            return np.exp(b.sum(axis) / n.sum(axis)) - weight * np.exp(a.sum(axis) / n.sum(axis))

        data = (first, second, lengths)
        low, high = stats.bootstrap(data, statistic, paired=True, method="percentile").confidence_interval
        assert found.interval == pytest.approx((low, high), abs=0.06 * (high - low))


def test_more_turns_of_the_same_dialogues_do_not_narrow_an_interval():
    losses, _, lengths = two_systems(30, 0)
    once, often = (estimate([perplexity(losses, lengths, copies)]) for copies in (1, 9))
    assert often.interval == pytest.approx(once.interval)


def test_equal_runs_do_not_differ_and_a_diverged_one_is_not_tested():
    losses, _, lengths = two_systems(30, 0)
    run = perplexity(losses, lengths)
    assert (change([run, run], [run]).p, change([run], [run]).interval) == (1, (0, 0))
    assert change([perplexity(losses * np.nan, lengths)], [run]).p is None


def test_emotion_figures_are_scikit_learns():
    rng = random.Random(0)
    gold, predicted = rng.choices("abcd", [8, 4, 2, 1], k=200), rng.choices("abce", k=200)
    pairs = enumerate(zip(gold, predicted, strict=True))
    measures = label_measures([LabelEntry(f"d{n % 9}:{n}", f"d{n % 9}", *pair) for n, pair in pairs])
    assert measures["emotion_accuracy"].value == pytest.approx(100 * accuracy_score(gold, predicted))
    expected = f1_score(gold, predicted, average="weighted")
    assert measures["emotion_weighted_f1"].value == pytest.approx(100 * expected)


def test_bleu_is_sacrebleus_also_where_it_smooths_or_gives_up():
    rng, scores = random.Random(0), []
    for _ in range(150):
        count, words = rng.randint(1, 8), [*WORDS[: rng.randint(2, 14)], "Red,"]
        texts = [" ".join(rng.choices(words, k=rng.randint(0, 7))) for _ in range(count)]
        references = [" ".join(rng.choices(words, k=rng.randint(1, 7))) for _ in range(count)]
        measures = text_measures(replies_of(texts, references))
        for order, key in enumerate(("bleu1", "bleu2", "bleu3", "bleu"), start=1):
            expected = BLEU(lowercase=True, max_ngram_order=order).corpus_score(texts, [references]).score
            assert measures[key].value == pytest.approx(expected)
        scores.append(expected)
    assert 0 < scores.count(0) < 75


def test_rouge_l_is_that_of_torchmetrics():
    texts = ["I'm so sorry, that's awful!", "", "dogs ran far", "Well done. Well done."]
    references = ["That's awful. I am sorry.", "No.", "the dog runs far", "You did well!"]
    expected = rouge_score(texts, references, rouge_keys="rougeL")["rougeL_fmeasure"].item()
    assert text_measures(replies_of(texts, references))["rouge_l"].value == pytest.approx(100 * expected)


def zipf_texts(rng, dialogues=50):
    return [" ".join(map(str, words)) for words in rng.zipf(1.4, (4 * dialogues, 6)) % 3000]


def distinct(texts, n):
    grams = [tuple(words[at : at + n]) for words in map(str.split, texts) for at in range(len(words) - n + 1)]
    return 100 * len(set(grams)) / len(grams)


def test_dist_is_recounted_without_each_dialogue():
    texts = zipf_texts(np.random.default_rng(0), 8)
    measure = text_measures(replies_of(texts))["dist2"]
    recounted = [distinct(texts[: 4 * left] + texts[4 * left + 4 :], 2) for left in range(8)]
    assert measure.formula(measure.totals - measure.parts) == pytest.approx(recounted)


@pytest.mark.parametrize("key", ["dist1", "dist2"])
def test_dists_interval_covers_the_truth_without_being_far_too_wide(key):
    rng = np.random.default_rng(0)
    samples = [text_measures(replies_of(zipf_texts(rng)))[key] for _ in range(120)]
    values, intervals = [s.value for s in samples], np.array([estimate([s]).interval for s in samples])
    assert np.mean((intervals[:, 0] < np.mean(values)) & (np.mean(values) < intervals[:, 1])) >= 0.93
    assert np.ptp(intervals, axis=1).mean() < 1.5 * 2 * 1.96 * np.std(values)
    assert sum(change([a], [b]).p < 0.05 for a, b in zip(samples[::2], samples[1::2], strict=True)) <= 5
    duller = text_measures(replies_of(zipf_texts(rng, 25) * 2))[key]
    assert change([duller], samples[:1]).p < 0.01
