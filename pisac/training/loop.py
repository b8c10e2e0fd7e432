"""The training loop: collect, update, triggers. It knows no loss and no file."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple


@dataclasses.dataclass(frozen=True)
class Plan:
    """How collection and updates interleave. It is pure arithmetic, so a run can be picked up anywhere."""

    agent_steps: int
    random_steps: int
    pretraining_updates: int
    steps_per_round: int = 1
    updates_per_round: int = 1

    def updates_after(self, agent_steps: int) -> int:
        """The updates that are done before the next agent step is collected."""
        if agent_steps < self.random_steps:
            return 0
        rounds = (agent_steps - self.random_steps) // self.steps_per_round
        return self.pretraining_updates + rounds * self.updates_per_round

    def collected_before(self, update: int) -> int:
        """The agent steps that are in the replay when update number `update`, from 0, runs."""
        if update < self.pretraining_updates:
            return self.random_steps
        rounds = (update - self.pretraining_updates) // self.updates_per_round + 1
        return self.random_steps + rounds * self.steps_per_round


@dataclasses.dataclass
class Position:
    """Where a run stands."""

    agent_steps: int = 0
    gradient_steps: int = 0
    fired: dict[str, int] = dataclasses.field(default_factory=dict)  # By trigger: the agent step of its last firing.


@dataclasses.dataclass(frozen=True)
class Interval:
    """Falls on the last agent step at or before each multiple of `frames`, and never if that is 0."""

    frames: int
    action_repeat: int

    def __contains__(self, agent_steps: int) -> bool:
        if not self.frames or not agent_steps:
            return False
        return -(agent_steps * self.action_repeat) % self.frames < self.action_repeat


class Trigger(NamedTuple):
    name: str
    interval: Interval
    action: Callable[[], None]
    at_end: bool  # Also fires at the last step.


def run(
    plan: Plan,
    position: Position,
    collect: Callable[[], None],
    update: Callable[[], None],
    triggers: Sequence[Trigger],
    pause: Callable[[], None],
    stop_early: Callable[[], bool] = lambda: False,
) -> None:
    """Runs from `position` to the end. Whenever `pause` is called, the run can be saved and later continued."""

    def finished() -> bool:
        return position.agent_steps >= plan.agent_steps or stop_early()

    while True:
        while position.gradient_steps < plan.updates_after(position.agent_steps):
            pause()
            position.gradient_steps += 1
            update()
        for trigger in triggers:
            due = position.agent_steps in trigger.interval or (trigger.at_end and finished())
            if due and position.fired.get(trigger.name) != position.agent_steps:
                trigger.action()
                position.fired[trigger.name] = position.agent_steps
        if finished():
            return
        pause()
        position.agent_steps += 1
        collect()
