import numpy as np
import pytest
from rliable import library, metrics

from pisac.report import statistics

FIRST = [np.array([1.0, 2, 3, 100]), np.array([0.0, 4, 5, 6])]
SECOND = [np.array([2.0, 2]), np.array([7.0, 1, 4])]


def test_numbers_worked_by_hand():
    assert statistics.interquartile_mean(FIRST).value == (2 + 3 + 4 + 5) / 4
    assert statistics.mean(SECOND).value == pytest.approx((2 + 4) / 2)
    np.testing.assert_allclose(statistics.profile(SECOND, np.array([1, 2, 7])).value, [(1 + 2 / 3) / 2, 1 / 3, 0])
    assert statistics.probability_of_improvement(FIRST, SECOND).value == pytest.approx((5 / 8 + 5.5 / 12) / 2)


def test_two_seeds_span_their_interval_and_one_has_none():
    assert tuple(statistics.mean([np.array([10.0, 30.0])])) == (20, 10, 30)
    assert np.isnan(statistics.mean([np.array([10.0]), np.array([1.0, 2.0])]).low)


def test_estimates_and_intervals_agree_with_rliable():
    first, second = np.random.default_rng(0).normal(size=(2, 10, 5)) + np.arange(5)
    np.random.seed(0)
    value, interval = library.get_interval_estimates(
        {"x": first}, lambda s: np.array([metrics.aggregate_iqm(s)]), reps=4000
    )
    ours = statistics.interquartile_mean(list(first.T))
    assert ours.value == pytest.approx(value["x"][0])
    np.testing.assert_allclose([ours.low, ours.high], interval["x"][:, 0], atol=0.03)
    chance = statistics.probability_of_improvement(list(first.T), list(second.T)).value
    assert chance == pytest.approx(metrics.probability_of_improvement(first, second))


def test_a_ratio_resamples_its_two_sides_apart():
    assert statistics.ratio_of_means(FIRST, SECOND).value == pytest.approx((26.5 + 3.75) / (2 + 4))
    same = [np.array([10.0, 30.0])]
    assert tuple(statistics.ratio_of_means(same, same)) == pytest.approx((1, 1 / 3, 3))


@pytest.mark.parametrize(
    ("first", "second"), [([1, 2], [0, 0]), ([1, 2], [0, 5]), ([-1, -2], [-3, -4]), ([-1, 9], [1])]
)
def test_there_is_no_ratio_of_negative_scores_or_to_a_mean_that_may_be_zero(first, second):
    assert statistics.ratio_of_means([np.array(first)], [np.array(second)]) is None
