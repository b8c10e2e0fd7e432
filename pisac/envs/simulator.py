"""What a kind of task must do, so that `PixelEnvironment` can play it."""

from collections.abc import Sequence

import numpy as np

from pisac.core.types import Field, Step
from pisac.envs.distractors import Distractor


class SimulatorFault(Exception):
    """The simulation became unstable. The episode is over, but the next one may be fine."""


class Simulator:
    """One task, a frame at a time."""

    minimum: np.ndarray  # Finite action bounds, [A].
    maximum: np.ndarray
    choices = 0  # As in `Spaces`.
    fields: dict[str, Field] = {}  # What `step` and `observe` add.
    state_fields: Sequence[str] = ()  # The fields that `state` gives too, if it gives nothing else.

    def reset(self, seed: int) -> None:
        """Starts an episode that depends on `seed` alone."""

    def step(self, action: np.ndarray) -> Step:
        """'reward', 'discount', whether the episode is over as 'last', and the fields that are not observed."""
        raise NotImplementedError

    def observe(self) -> Step:
        """The observed fields."""
        return {}

    def render(self, height: int, width: int, distractors: Sequence[Distractor]) -> np.ndarray:
        """uint8 [height, width, 3]."""
        raise NotImplementedError

    def state(self) -> dict[str, np.ndarray]:
        """What an agent that needs no pixels would observe."""
        raise NotImplementedError

    def close(self) -> None:
        """Frees what the task holds."""
