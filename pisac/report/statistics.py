"""Statistics over seeds.

Intervals are 95% t intervals with Welch and Satterthwaite's degrees of freedom. A bootstrap of a few seeds never leaves
their range, and misses the truth far more often than it claims. The measures for which only a bootstrap is known, such
as the interquartile mean, therefore have no interval.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

# For each task, an array whose first axis is its seeds.
Scores = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """Numbers, or arrays of one shape. The bounds are NaN where there is no interval."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def _half_width(samples: Scores) -> np.ndarray:
    """Half the interval of the sum of independent samples' means. NaN if one has a single seed, or none varies."""
    if min(map(len, samples)) < 2:
        return np.full(samples[0].shape[1:], np.nan)
    variances = [stats.sem(sample) ** 2 for sample in samples]
    total = np.where(sum(variances) > 0, sum(variances), np.nan)
    freedom = 1 / sum((variance / total) ** 2 / (len(sample) - 1) for variance, sample in zip(variances, samples))
    if min(map(len, samples)) == 2:
        freedom = 1  # Two seeds say too little of their variance for that formula, which then covers only 91%.
    return stats.t.ppf(0.975, freedom) * np.sqrt(total)


def _mean_over_tasks(scores: Scores) -> np.ndarray:
    return np.mean([seeds.mean(axis=0) for seeds in scores], axis=0)


def mean(scores: Scores) -> Estimate:
    """The mean over tasks of the mean over seeds."""
    value = _mean_over_tasks(scores)
    half_width = _half_width(scores) / len(scores)
    return Estimate(value, value - half_width, value + half_width)


def ratio_of_means(first: Scores, second: Scores) -> Estimate | None:
    """The ratio of two methods' means, with an interval on its logarithm. None unless both means are of gains."""
    if not _have_a_ratio(first, second):
        return None
    # To first order, the logarithm of a mean moves as the mean does over itself.
    relative = [seeds / (len(side) * _mean_over_tasks(side)) for side in (first, second) for seeds in side]
    return _around_ratio(_mean_over_tasks(first) / _mean_over_tasks(second), _half_width(relative))


def paired_ratio(first: np.ndarray, second: np.ndarray) -> Estimate | None:
    """`ratio_of_means` for two scores of the same seeds, such as a run's return with a distractor and without."""
    if not _have_a_ratio([first], [second]):
        return None
    differences = first / first.mean(axis=0) - second / second.mean(axis=0)
    return _around_ratio(first.mean(axis=0) / second.mean(axis=0), _half_width([differences]))


def _have_a_ratio(first: Scores, second: Scores) -> bool:
    none_negative = all(seeds.min() >= 0 for seeds in (*first, *second))
    return bool(none_negative and _mean_over_tasks(first).all() and _mean_over_tasks(second).all())


def _around_ratio(ratio: np.ndarray, log_half_width: np.ndarray) -> Estimate:
    return Estimate(ratio, ratio * np.exp(-log_half_width), ratio * np.exp(log_half_width))


def interquartile_mean(scores: Scores) -> float:
    """The mean of the middle half of all runs (Agarwal et al., 2021)."""
    return stats.trim_mean(np.concatenate(scores), 0.25)


def profile(scores: Scores, thresholds: np.ndarray) -> np.ndarray:
    """The share of runs above each threshold, with equal weight for each task."""
    return _mean_over_tasks([seeds[:, None] > thresholds for seeds in scores])


def probability_of_improvement(first: Scores, second: Scores) -> float:
    """The chance that a run of `first` beats one of `second` on a random task. A tie counts half."""
    chances = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in zip(first, second)]
    return float(np.mean(chances))
