"""The tasks of Bullet-Safety-Gym (Gronauer, 2022), such as SafetyBallCircle-v0."""

import contextlib
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pisac.envs.global_random import GlobalRandom

_PICTURE_SIZE = 96


def is_task(spec: EnvSpec) -> bool:
    return str(spec.entry_point).startswith("bullet_safety_gym")


class _Seeded(gymnasium.Wrapper):
    """The package ignores the seed of a reset, and opens a window unless `render` gets a mode."""

    render_mode = "rgb_array"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self._random = GlobalRandom(seed)
        with self._random.in_use():
            return self.env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Any:
        with self._random.in_use():
            return self.env.step(action)

    def render(self) -> np.ndarray:
        return self.unwrapped.render("rgb_array").astype(np.uint8)


def make(environment_id: str, options: dict[str, Any]) -> gymnasium.Env:
    # The package silences the simulator through the real streams, and fails on a stand-in such as a notebook's.
    with (
        contextlib.redirect_stdout(sys.__stdout__),
        contextlib.redirect_stderr(sys.__stderr__),
        GlobalRandom(0).in_use(),
    ):
        environment = gymnasium.make(environment_id, **{"disable_env_checker": True} | options)
        environment.reset()  # Later resets start from the simulator's state after the first.
    camera = environment.unwrapped.world.camera
    camera.render_height = camera.render_width = _PICTURE_SIZE
    return _Seeded(environment)
