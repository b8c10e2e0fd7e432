"""Statistics over seeds, after Agarwal et al. (2021). Intervals are 95% percentile bootstraps that resample seeds.

rliable computes the same, but needs equally many seeds on every task, which an unfinished sweep does not have. The
tests hold these functions to it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

RESAMPLES = 2000
# One array of seeds' scores per task.
Scores = Sequence[np.ndarray]


class Estimate(NamedTuple):
    """Numbers, or arrays of one shape. The bounds are NaN where a task has a single seed."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


@functools.cache
def _picks(seeds: int, stream: int) -> np.ndarray:
    """[1 + RESAMPLES, seeds] indices. The first row is the sample itself."""
    return np.vstack([np.arange(seeds), np.random.default_rng([seeds, stream]).integers(0, seeds, (RESAMPLES, seeds))])


@functools.cache
def _weights(seeds: int, stream: int) -> np.ndarray:
    """The same resamples, as each seed's share."""
    return np.array([np.bincount(row, minlength=seeds) for row in _picks(seeds, stream)]) / seeds


def _estimate(resampled: np.ndarray, samples: Scores) -> Estimate:
    low, high = np.percentile(resampled[1:], [2.5, 97.5], axis=0) * (1 if min(map(len, samples)) > 1 else np.nan)
    return Estimate(resampled[0], low, high)


def _task_means(
    scores: Scores, of_seed: Callable[[np.ndarray], np.ndarray] = np.asarray, first_stream: int = 0
) -> np.ndarray:
    per_task = [_weights(len(seeds), stream) @ of_seed(seeds) for stream, seeds in enumerate(scores, first_stream)]
    return sum(per_task) / np.float64(len(scores))


def mean(scores: Scores) -> Estimate:
    """The mean over tasks of the mean over seeds. A seed's score may be a vector."""
    return _estimate(_task_means(scores), scores)


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all runs."""
    pooled = np.sort(np.hstack([seeds[_picks(len(seeds), task)] for task, seeds in enumerate(scores)]), axis=1)
    cut = pooled.shape[1] // 4
    return _estimate(pooled[:, cut : pooled.shape[1] - cut].mean(axis=1), scores)


def profile(scores: Scores, thresholds: np.ndarray) -> Estimate:
    """The share of runs above each threshold."""
    return _estimate(_task_means(scores, lambda seeds: seeds[:, None] > thresholds), scores)


def probability_of_improvement(first: Scores, second: Scores) -> Estimate:
    """That a run of `first` beats one of `second` on a random task. A tie counts half."""
    per_task = []
    for task, (ours, theirs) in enumerate(zip(first, second)):
        wins = (np.sign(ours[:, None] - theirs) + 1) / 2
        per_task.append(np.sum((_weights(len(ours), task) @ wins) * _weights(len(theirs), len(first) + task), axis=1))
    return _estimate(np.mean(per_task, axis=0), [*first, *second])


def ratio_of_means(first: Scores, second: Scores) -> Estimate | None:
    """Each side is resampled on its own. None where a ratio means nothing: a negative score, or a divisor of 0."""
    divisors = _task_means(second, first_stream=len(first))
    if min(seeds.min() for seeds in (*first, *second)) < 0 or not divisors.all():
        return None
    return _estimate(_task_means(first) / divisors, [*first, *second])


def share(pairs: np.ndarray) -> Estimate | None:
    """The mean of column 0 over that of column 1, for [seeds, 2]. A seed's two scores are resampled together."""
    means = _task_means([pairs])
    return _estimate(means[:, 0] / means[:, 1], [pairs]) if pairs.min() >= 0 and means[:, 1].all() else None
