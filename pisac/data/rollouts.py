"""Batches for an on-policy agent: each round's updates go over that round's steps alone, in shuffled epochs."""

import dataclasses
import itertools
from collections.abc import Callable, Generator
from typing import NamedTuple

import numpy as np

from pisac import seeds
from pisac.core.types import Array, Step
from pisac.data.batch import Batch
from pisac.data.dataset import Sampler


class Rollout(NamedTuple):
    """The T steps that each of N environments took in the latest round, unaugmented."""

    features: Array  # [T, N, F]: of the observation that each action was chosen from
    next_features: Array  # [T, N, F]: of the observation that it led to, also where that ended an episode
    actions: Array  # [T, N, A]
    rewards: Array  # [T, N]
    discounts: Array  # [T, N]: 0 at a true terminal, and 1 at a time limit
    last: Array  # bool [T, N]: the step ended its episode, in either way
    steps: Step = {}  # [T, N, ...] of every field. An observed one is as the action was chosen from it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts(Sampler):
    """Samples within the latest `capacity` steps. Pretraining draws from the random steps, as for any agent."""

    pretraining_updates: int
    updates_per_round: int

    def steps(self, number: int) -> np.ndarray:
        end = self.collected_before(number)
        if number < self.pretraining_updates:
            return seeds.generator(self.seed, "sampling", number).integers(0, end, self.row.rows)
        within_round = (number - self.pretraining_updates) % self.updates_per_round
        epoch, batch = divmod(within_round, self.capacity // self.row.rows)
        order = seeds.generator(self.seed, "epoch", end, epoch).permutation(self.capacity)
        return end - self.capacity + order[batch * self.row.rows :][: self.row.rows]

    def batch(self, number: int) -> Batch:
        places = (self.steps(number) - self.collected_before(number)) % self.capacity
        return dataclasses.replace(super().batch(number), places=places.astype(np.int32))

    def batches(self, first: int) -> Generator[Batch, None, None]:
        """Makes each batch when it is needed, since the steps of the next round do not exist yet."""
        return (self.batch(number) for number in itertools.count(first))

    def latest(self, features: Callable[[Batch, str], Array]) -> Rollout:
        """The round that has just been collected. `features` gives those of a batch's view."""
        replay, row = self.replay, dataclasses.replace(self.row, views={"x0": 0, "x1": 1}, copies={})
        steps = np.arange(replay.steps - self.capacity, replay.steps)
        parts = []
        for part in steps.reshape(-1, self.row.rows):
            batch = Batch(row, **row.gather(replay, part))
            fields = {name: values[:, 0] for name, values in batch.window.items()}
            parts.append((features(batch, "x0"), features(batch, "x1"), fields))

        def by_time(arrays: list[Array]) -> np.ndarray:
            joined = np.concatenate(arrays)
            return joined.reshape(-1, replay.num_envs, *joined.shape[1:])

        before, after, windows = zip(*parts)
        fields = {name: by_time([window[name] for window in windows]) for name in row.fields}
        last = by_time([replay.is_last(steps)])
        outcomes = fields["action"], fields["reward"], fields["discount"]
        return Rollout(by_time(list(before)), by_time(list(after)), *outcomes, last, fields)
