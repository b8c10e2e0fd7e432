"""Atari games, with the preprocessing of Mnih et al. (2015) that settings do not cover."""

import re
from typing import Any

import gymnasium
import numpy as np

from pisac.errors import InputError

_MOST_NOOPS = 30


def is_game(environment_id: str) -> bool:
    return bool(re.fullmatch(r"ALE/.*|\w+NoFrameskip-v\d", environment_id))


class _Preprocessed(gymnasium.Wrapper):
    """An episode starts after up to 30 idle frames. An image is the maximum of two frames, since sprites flicker."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        screen, info = self.env.reset(seed=seed, options=options)
        self._screens = screen, screen
        for _ in range(np.random.default_rng(seed).integers(_MOST_NOOPS + 1)):
            screen, *_, info = self.step(0)
        return screen, info

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._screens = self._screens[1], result[0]
        return result

    def render(self) -> Any:
        return np.maximum(*self._screens)


def make(environment_id: str, options: dict[str, Any]) -> gymnasium.Env:
    """It steps a frame at a time, so `action_repeat` is the frame skip."""
    try:
        import ale_py
    except ImportError:
        raise InputError("Atari needs an extra: run `scripts/setup atari`, or `pip install 'pisac[atari]'`.") from None
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    defaults: dict[str, Any] = {"frameskip": 1, "render_mode": "rgb_array", "disable_env_checker": True}
    return _Preprocessed(gymnasium.make(environment_id, **defaults | options))
