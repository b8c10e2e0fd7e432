"""Periodic resets of the agent (Nikishin et al., 2022), which keep the encoder and the replay."""

import dataclasses
import functools

import gin

from pisac.agent import variables
from pisac.config.values import Count, Fraction
from pisac.errors import InputError, suggest
from pisac.hooks import Hook
from pisac.training import build
from pisac.training.run import Run


@gin.configurable(module="pisac.hooks")
class Resets(Hook):
    """Starts the agent's networks and their optimisers afresh. An evaluation at the same frame comes first.

    Args:
        every_frames: Between resets.
        groups: Which of the agent's groups: for SAC 'critic', 'actor' and 'alpha'. None is all.
        share: How far weights move to fresh ones. Below 1 this is shrink and perturb (Ash and Adams, 2020).
    """

    def __init__(
        self, every_frames: Count = 100_000, groups: tuple[str, ...] | None = None, share: Fraction = 1.0
    ) -> None:
        self.every_frames, self._groups, self._share = every_frames, groups, share

    def check(self, run: Run) -> None:
        known = run.learner.agent.groups
        for group in self._groups or ():
            if group not in known:
                raise InputError(f"Resets.groups: the agent has no group '{group}'. {suggest(group, known)}")

    def __call__(self, run: Run) -> None:
        learner, seeded = run.learner, functools.partial(variables.seeded, run.settings.seed, "reset", run.frames)
        fresh = build.agent(dataclasses.replace(run.policy.parts.context, seeded=seeded))
        for group in learner.agent.groups if self._groups is None else self._groups:
            attributes = learner.agent.groups[group].attributes
            weights, new = learner.variables_of(group), variables.of_attributes(fresh, attributes, "agent")
            if problem := variables.mismatch(weights, new):
                raise InputError(f"Resets needs an agent that makes all its weights in __init__, but {problem}.")
            for name, weight in weights.items():
                blend = weight.dtype.is_floating
                weight.assign((1 - self._share) * weight + self._share * new[name] if blend else new[name])
            learner.optimizers[group].reset()
