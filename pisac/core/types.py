"""The plain data that passes between layers. It needs no TensorFlow."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Array = Any  # A NumPy array on the host, a tensor in a graph, or the spec of either.
# Arrays by field: image, state, action, reward, discount, and whatever else a task or an agent adds.
Step = dict[str, Array]
# The same over the T agent steps of an episode. Action t leads from observation t to observation t + 1.
Episode = dict[str, np.ndarray]
# noise(name, shape, kind="normal") gives draws that depend only on the run's seed, its position and the name.
# The kind is "normal" or "uniform", from 0 to 1.
Noise = Callable[..., Array]


class Field(NamedTuple):
    """The shape and type of one entry of a step."""

    shape: tuple[int, ...] = ()
    dtype: str = "float32"
    # True for a part of the observation, of which an episode has T + 1. The other fields have one value per action.
    observed: bool = False


@dataclasses.dataclass(frozen=True)
class Spaces:
    """What the networks and the replay need to know of a task."""

    action_minimum: Sequence[float] | np.ndarray
    action_maximum: Sequence[float] | np.ndarray
    state_size: int = 0  # 0 where the agent sees pixels only.
    # How many discrete choices make an action, such as one per player. Each is one-hot, and the action joins them.
    choices: int = 0
    fields: dict[str, Field] = dataclasses.field(default_factory=dict)  # Those that only some tasks have.
    state_fields: Sequence[str] = ()  # The fields that the state joins, if the task's observation has entries.

    @property
    def action_dim(self) -> int:
        return len(self.action_minimum)

    @property
    def discrete(self) -> bool:
        return self.choices > 0

    @property
    def players(self) -> int:
        """How many players the state has an equal part for, one after the other. 0 if it is no team's."""
        return self.choices if list(self.state_fields) == ["players"] else 0

    def with_fields(self, names: Sequence[str]) -> "Spaces":
        """The same task without its other fields."""
        fields = {name: field for name, field in self.fields.items() if name in names}
        state_fields = self.state_fields if fields.keys() >= set(self.state_fields) else ()
        return dataclasses.replace(self, fields=fields, state_fields=state_fields)

    def random_action(self, generator: np.random.Generator, legal: np.ndarray | None = None) -> np.ndarray:
        """A uniform draw [A]. `legal` [A] is 0 for the discrete options that may not be chosen."""
        if not self.discrete:
            return generator.uniform(self.action_minimum, self.action_maximum, self.action_dim).astype(np.float32)
        scores = generator.random(self.action_dim) + (0 if legal is None else legal)
        return self.one_hot(scores.reshape(self.choices, -1).argmax(axis=1))

    def one_hot(self, options: Array) -> np.ndarray:
        """The action [A] that takes these options, one for each choice."""
        return (np.reshape(options, (-1, 1)) == np.arange(self.action_dim // self.choices)).astype(np.float32).ravel()


@dataclasses.dataclass
class Position:
    """Where a run stands."""

    agent_steps: int = 0
    gradient_steps: int = 0
    fired: dict[str, int] = dataclasses.field(default_factory=dict)  # By hook: the step of its last call.


@dataclasses.dataclass
class UpdateLog:
    """The summaries of one update, by tag."""

    metrics: Any = dataclasses.field(default_factory=dict)  # A dict, and after the update a mapping to floats.
    images: dict[str, Array] = dataclasses.field(default_factory=dict)
    histograms: dict[str, Array] = dataclasses.field(default_factory=dict)
    gradients: dict[str, Array] = dataclasses.field(default_factory=dict)  # By optimiser and variable, clipped.


def observation(step: Step, inputs: str, observes: Sequence[str] = ()) -> Any:
    """The observation for tf-agents: the pixels or the state, or a dict if the policy takes several fields."""
    names = ["pixels", "state"] if inputs == "both" else [inputs]
    names += [name for name in observes if name not in ("reward", "previous_action")]
    return step[inputs] if len(names) == 1 else {name: step[name] for name in names}
