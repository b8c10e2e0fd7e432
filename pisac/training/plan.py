"""How a run's collection and updates interleave. It is pure arithmetic, so a run can be picked up anywhere."""

import dataclasses
from collections.abc import Callable
from typing import Any


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run's phases: random steps, pretraining updates, and then rounds of agent steps and updates."""

    agent_steps: int
    random_steps: int
    pretraining_updates: int
    steps_per_round: int = 1
    updates_per_round: int = 1
    offline_updates: int = 0  # Those after pretraining, in a run that collects nothing.

    @property
    def updates(self) -> int:
        return self.updates_after(self.agent_steps)

    def updates_after(self, agent_steps: int) -> int:
        """The updates that are done before the next agent step is collected."""
        if agent_steps < self.random_steps:
            return 0
        rounds = (agent_steps - self.random_steps) // self.steps_per_round
        return self.pretraining_updates + self.offline_updates + rounds * self.updates_per_round

    def collected_before(self, update: Any, maximum: Callable = max) -> Any:
        """The agent steps in the replay when update number `update`, from 0, runs. A tensor needs its own `maximum`."""
        rounds = maximum((update - self.pretraining_updates) // self.updates_per_round + 1, 0)
        return self.random_steps + rounds * self.steps_per_round


def falls_on(step: int, interval: int, action_repeat: int = 1) -> bool:
    """Whether this is the last step at or before a multiple of `interval` frames. An interval of 0 means never."""
    return bool(interval and step) and -(step * action_repeat) % interval < action_repeat
