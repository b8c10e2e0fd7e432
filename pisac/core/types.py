"""The data that passes between layers. B is the batch, K the frame stack, A the action's size and T a horizon."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # A NumPy array on the host, a tensor in a graph, or the spec of either.
# (name, shape) -> standard normal draws that depend on the run's seed, the gradient step and the name alone.
Noise = Callable[[str, Sequence[int]], Array]


class Batch(NamedTuple):
    """B rows, each starting at some step t. Past an episode's end, actions and rewards are 0 and images repeat."""

    views: dict[str, Array]  # uint8 [B, H, W, K·C]: observations by name, each augmented on its own.
    actions: Array  # [B, K, A]: a[t] … a[t+K−1]
    rewards: Array  # [B, K+1]: r[t] … r[t+K]
    n_step_reward: Array  # [B]: the discounted rewards between x0 and x1
    discount: Array  # [B]: what the value at x1 is multiplied by, besides one γ
    whole: Array  # bool [B]: the actions, rewards and objectives' views all lie within the episode
    # Only for a part that declares a horizon:
    future_actions: Array = ()  # [B, T, A]: a[t] … a[t+T−1]
    future_rewards: Array = ()  # [B, T]: r[t] … r[t+T−1]
    valid: Array = ()  # bool [B, T]: that step lies within the episode
    # Only with inputs of 'state' or 'both':
    states: Array = ()  # By view, [B, S]: the simulator's own observation
    # Only for an on-policy agent:
    places: Array = ()  # int32 [B]: where each row lies in the flattened `Rollout`

    def up_to(self, horizon: int) -> "Batch":
        """The batch as a part with this horizon gets it."""
        if not horizon:
            return self
        return self._replace(
            future_actions=self.future_actions[:, :horizon],
            future_rewards=self.future_rewards[:, :horizon],
            valid=self.valid[:, :horizon],
        )


class Delivery(NamedTuple):
    """A batch as the pipeline hands it over. With `assemble` its views are yet to be made, in the update's graph."""

    batch: Batch
    drawn: Array = ()  # What its augmentations drew.
    assemble: Callable[[Batch, Array], Batch] | None = None  # Takes the two above.


class Rollout(NamedTuple):
    """The T steps that each of N environments took in the latest round, unaugmented."""

    features: Array  # [T, N, F]: of what each action was chosen from
    following: Array  # [T, N, F]: of what it led to, also where that ended an episode
    actions: Array  # [T, N, A]
    rewards: Array  # [T, N]
    discounts: Array  # [T, N]: 0 at a true terminal, and 1 at a time limit
    last: Array  # bool [T, N]: the step ended its episode, in either way


@dataclasses.dataclass(frozen=True)
class Copy:
    """A view that repeats another, augmentations included, and then adds more of them."""

    of: str
    augmentations: Sequence[Callable]  # Their classes, as gin refers to them.


@dataclasses.dataclass(frozen=True)
class Spaces:
    """What the networks need to know of a task."""

    action_minimum: Sequence[float] | np.ndarray
    action_maximum: Sequence[float] | np.ndarray
    state_size: int = 0  # 0 where the agent sees pixels only.
    discrete: bool = False  # Then actions are one-hot, with bounds of 0 and 1.

    @property
    def action_dim(self) -> int:
        return len(self.action_minimum)

    def random_action(self, generator: np.random.Generator) -> np.ndarray:
        if self.discrete:
            return (np.arange(self.action_dim) == generator.integers(self.action_dim)).astype(np.float32)
        return generator.uniform(self.action_minimum, self.action_maximum, self.action_dim).astype(np.float32)


@dataclasses.dataclass
class Position:
    """Where a run stands."""

    agent_steps: int = 0
    gradient_steps: int = 0
    fired: dict[str, int] = dataclasses.field(default_factory=dict)  # By hook: the step of its last call.


@dataclasses.dataclass
class UpdateLog:
    """What one update has to say, by tag. Apart from the metrics, it is tensors that the update made anyway."""

    metrics: Any = dataclasses.field(default_factory=dict)  # A dict, and after the update a mapping to floats.
    images: dict[str, Array] = dataclasses.field(default_factory=dict)
    histograms: dict[str, Array] = dataclasses.field(default_factory=dict)
    gradients: dict[str, Array] = dataclasses.field(default_factory=dict)  # By optimiser and variable, clipped.
