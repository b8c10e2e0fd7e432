import numpy as np
import pytest
from scipy import stats

from pisac.report import statistics

FIRST = [np.array([1.0, 2, 3, 100]), np.array([0.0, 4, 5, 6])]
SECOND = [np.array([2.0, 2]), np.array([7.0, 1, 4])]
STUDIES = 20_000


def test_numbers_worked_by_hand():
    assert statistics.interquartile_mean(FIRST) == (2 + 3 + 4 + 5) / 4
    assert statistics.mean(SECOND).value == pytest.approx((2 + 4) / 2)
    np.testing.assert_allclose(statistics.profile(SECOND, np.array([1, 2, 7])), [(1 + 2 / 3) / 2, 1 / 3, 0])
    assert statistics.probability_of_improvement(FIRST, SECOND) == pytest.approx((5 / 8 + 5.5 / 12) / 2)
    assert statistics.ratio_of_means(FIRST, SECOND).value == pytest.approx((26.5 + 3.75) / (2 + 4))


def test_two_seeds_have_students_interval_and_one_seed_or_equal_seeds_have_none():
    assert tuple(statistics.mean([np.array([10.0, 30.0])])) == pytest.approx((20, 20 - 127.06, 20 + 127.06), abs=0.01)
    assert np.isnan(statistics.mean([np.array([10.0]), np.array([1.0, 2.0])]).low)
    assert np.isnan(statistics.mean([np.array([500.0] * 3)]).low)


def test_the_mean_over_two_tasks_has_welchs_interval():
    first, second = np.array([3.0, 9, 4]), np.array([20.0, 10, 50, 35])
    welch = stats.ttest_ind(first, -second, equal_var=False).confidence_interval()
    assert statistics.mean([first, second])[1:] == pytest.approx((welch.low / 2, welch.high / 2))


def simulate(seed, seeds, means, deviations):
    """For each task, normal scores [seeds, STUDIES]."""
    generator = np.random.default_rng(seed)
    return [generator.normal(mean, deviation, (seeds, STUDIES)) for mean, deviation in zip(means, deviations)]


def coverage(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("deviations", [[60], [60] * 6, [20, 40, 80], [10, 20, 30, 50, 70, 90]], ids=str)
def test_intervals_hold_the_truth_as_often_as_they_claim(seeds, deviations):
    means = np.linspace(600, 900, len(deviations))
    first, second = simulate(0, seeds, means, deviations), simulate(1, seeds, means / 1.5, np.divide(deviations, 2))
    assert coverage(statistics.mean(first), means.mean()) >= 0.93
    assert coverage(statistics.ratio_of_means(first, second), 1.5) >= 0.93
    paired = first[0] / 2 + second[0]
    assert coverage(statistics.paired_ratio(paired, first[0]), 1 / 2 + 1 / 1.5) >= 0.93


@pytest.mark.parametrize(
    ("first", "second"), [([1, 2], [0, 0]), ([0, 0], [1, 5]), ([-1, -2], [-3, -4]), ([-1, 9], [1])]
)
def test_there_is_no_ratio_of_negative_scores_or_of_a_mean_of_zero(first, second):
    assert statistics.ratio_of_means([np.array(first)], [np.array(second)]) is None
