"""The survey's statistics against published worked examples."""

import random

import pytest

from pame.evaluation.survey.statistics import Agreement, SignTest, agreement, mean_interval, sign_test

# Both tables and their values are as statsmodels' test_inter_rater.py gives them.
WIKIPEDIA_COUNTS = [
    [0, 0, 0, 0, 14], [0, 2, 6, 4, 2], [0, 0, 3, 5, 6], [0, 3, 9, 2, 0], [2, 2, 8, 1, 1],
    [7, 7, 0, 0, 0], [3, 2, 6, 3, 0], [2, 5, 3, 2, 2], [6, 5, 2, 1, 0], [0, 2, 2, 3, 7],
]  # fmt: skip
FLEISS_DIAGNOSES = """
    444444 222555 233335 555555 222444 113333 333355 113334 114444 555555 144444 124444 222333 144444 224445
    333335 111455 111112 224444 133555 555555 244444 224555 114444 144445 222224 111155 224444 133333 555555
"""


def test_kappa_of_the_wikipedia_example():
    items = [[mark for mark, count in enumerate(row) for _ in range(count)] for row in WIKIPEDIA_COUNTS]
    assert agreement(items) == Agreement(pytest.approx(0.210, abs=5e-4), 10)


def test_kappa_of_the_diagnoses_of_fleiss_1971_is_that_of_r_irr():
    assert agreement(FLEISS_DIAGNOSES.split()) == Agreement(pytest.approx(0.4302445, abs=5e-8), 30)


def test_kappa_leaves_out_items_with_a_blank():
    assert agreement([*FLEISS_DIAGNOSES.split(), "12345", "1"]) == agreement(FLEISS_DIAGNOSES.split())


@pytest.mark.parametrize("items", [[], ["1", "2"], ["44", "44"], ["12"]], ids=str)
def test_kappa_is_undefined_without_two_raters_answers_and_items(items):
    assert agreement(items).kappa is None


def test_sign_test_of_zars_deer():
    """As Wikipedia's page on the sign test works it: eight longer hind legs, and two shorter."""
    assert sign_test([[1]] * 8 + [[-1]] * 2) == SignTest(8, 2, 0, pytest.approx(0.109375))


def test_sign_test_of_nags_example_with_ties():
    """The results of g08aac's example program: statistic 3 of 14, and 0.029 in one tail."""
    pairs = zip("44553253155545555", "23333333232252531", strict=True)
    result = sign_test([[int(first) - int(second)] for first, second in pairs])
    assert result == SignTest(11, 3, 3, pytest.approx(2 * 0.029, abs=1e-3))


def test_sign_test_is_undefined_where_all_tie():
    assert sign_test([[0, 0], [1, -1]]) == SignTest(0, 0, 2, None)


def test_raters_who_agree_do_not_make_equal_systems_differ():
    """With each vote as a trial, a third of these surveys would be significant."""
    chance = random.Random(0)
    surveys = [[[chance.choice([1, -1])] * 5 for _ in range(50)] for _ in range(300)]
    assert 0 < sum(sign_test(items).p < 0.05 for items in surveys) <= 0.06 * len(surveys)


def test_interval_of_students_sleep_data_is_that_of_r():
    differences = [-1.2, -2.4, -1.3, -1.3, 0.0, -1.0, -1.8, -0.8, -4.6, -1.4]
    assert mean_interval(differences) == pytest.approx((-2.4598858, -0.7001142), abs=1e-7)
    assert mean_interval([2.0, 5.0], 1, 5) == (1, 5)
    assert mean_interval([3.0]) is None
