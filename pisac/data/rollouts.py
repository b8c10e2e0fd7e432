"""Batches for an on-policy agent: each round's updates go over that round's steps alone, in shuffled epochs."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from pisac.core import seeds
from pisac.core.types import Array, Batch, Delivery, Rollout
from pisac.data.dataset import Sampler
from pisac.data.rows import Parameters


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rollouts(Sampler):
    """`capacity` is the steps of a round. Pretraining draws from the random steps, as for any agent."""

    pretraining_updates: int
    updates_per_round: int

    def steps(self, number: int) -> np.ndarray:
        end = self.collected_before(number)
        if number < self.pretraining_updates:
            return seeds.generator(self.seed, "sampling", number).integers(0, end, self.batch_size)
        within_round = (number - self.pretraining_updates) % self.updates_per_round
        epoch, batch = divmod(within_round, self.capacity // self.batch_size)
        order = seeds.generator(self.seed, "epoch", end, epoch).permutation(self.capacity)
        return end - self.capacity + order[batch * self.batch_size :][: self.batch_size]

    def gather(self, number: int, cargo: Callable | None = None) -> tuple[Batch, Parameters]:
        batch, parameters = super().gather(number, cargo)
        places = (self.steps(number) - self.collected_before(number)) % self.capacity
        return batch._replace(places=places.astype(np.int32)), parameters

    @contextlib.contextmanager
    def batches(self, first: int) -> Iterator[Callable[[], Delivery]]:
        """Nothing is prepared ahead, since the next round's steps do not exist yet."""
        yield (Delivery(self.batch(number)) for number in itertools.count(first)).__next__

    def latest(self, features: Callable[[Batch, str], Array]) -> Rollout:
        """The round that has just been collected. `features` gives those of a batch's view."""
        replay, row = self.replay, dataclasses.replace(self.row, offsets={"x0": 0, "x1": 1}, copies={})
        steps = np.arange(replay.steps - self.capacity, replay.steps)
        batches = (row.gather(replay, part) for part in steps.reshape(-1, self.batch_size))
        seen, following = np.concatenate([[features(batch, "x0"), features(batch, "x1")] for batch in batches], axis=1)
        actions, rewards, discounts = (field[:, 0] for field in replay.window(steps, 1)[:3])
        fields = seen, following, actions, rewards, discounts, replay.ends_episode(steps)
        return Rollout(*(field.reshape(-1, replay.lanes, *field.shape[1:]) for field in fields))
