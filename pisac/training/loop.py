"""The training loop: collect, update, and call what is due. It knows no loss and no file."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pisac.core.types import Position


@dataclasses.dataclass(frozen=True)
class Plan:
    """How collection and updates interleave. It is pure arithmetic, so a run can be picked up anywhere."""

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
    by_updates: bool = False  # The interval counts updates.
    only_if: Callable[[int], bool] = lambda step: True  # Picks among the interval's steps.

    def falls_on(self, step: int) -> bool:
        return step in self.interval and self.only_if(step)


def run(
    plan: Plan,
    position: Position,
    collect: Callable[[], None],
    update: Callable[[int], None],
    triggers: Sequence[Trigger],
    pause: Callable[[], None],
    stop_early: Callable[[], bool] = lambda: False,
    updates_per_call: int = 1,
) -> None:
    """Runs from `position` to the end. Whenever `pause` is called, the run can be saved and later continued.

    `update` gets the number of updates to make, which `position` already counts.
    """

    def update_is_due() -> bool:
        return position.gradient_steps < plan.updates_after(position.agent_steps)

    def finished() -> bool:
        return (position.agent_steps >= plan.agent_steps or stop_early()) and not update_is_due()

    def updates_in_a_row() -> int:
        """None of them but the last is followed by an agent step or a trigger."""
        done, counted = position.gradient_steps, [trigger for trigger in triggers if trigger.by_updates]
        last = min(done + updates_per_call, plan.updates_after(position.agent_steps))
        stops = (step for step in range(done + 1, last) if any(trigger.falls_on(step) for trigger in counted))
        return next(stops, last) - done

    while True:
        for trigger in triggers:
            # An agent step's triggers wait for its updates.
            if trigger.by_updates or not update_is_due():
                step = position.gradient_steps if trigger.by_updates else position.agent_steps
                due = trigger.falls_on(step) or (trigger.at_end and finished())
                if due and position.fired.get(trigger.name) != step:
                    trigger.action()
                    position.fired[trigger.name] = step
        if finished():
            return
        pause()
        if update_is_due():
            count = updates_in_a_row()
            position.gradient_steps += count
            update(count)
        else:
            position.agent_steps += 1
            collect()
