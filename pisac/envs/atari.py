"""Atari games, with the preprocessing of Mnih et al. (2015) that settings do not cover."""

import re
import sys
from typing import Any

import gymnasium
import numpy as np

from pisac.errors import InputError

_MOST_NOOPS = 30
_MOST_IDLE_FRAMES = 1000


def looks_like_game(environment_id: str) -> bool:
    return bool(re.fullmatch(r"ALE/.*|\w+NoFrameskip-v\d", environment_id))


def is_game(environment: gymnasium.Env) -> bool:
    """Whether the emulator made this environment. Its ID would not tell, since one game has many."""
    return str(environment.spec.entry_point).startswith("ale_py")


def silence() -> None:
    """Keeps the emulator, if it is loaded, from printing its banner."""
    if ale_py := sys.modules.get("ale_py"):
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


class _Preprocessed(gymnasium.Wrapper):
    """An episode starts after up to 30 idle frames. An image is the maximum of two frames, since sprites flicker."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        self._screen, info = self.env.reset(seed=seed, options=options)
        self._image = self._screen
        for _ in range(np.random.default_rng(seed).integers(_MOST_NOOPS + 1)):
            *_, info = self.step(0)
        return self._image, info

    def step(self, action: Any) -> Any:
        screen, *outcome = self.env.step(action)
        self._image = np.maximum(self._screen, screen) if screen.ndim > 1 else screen  # The RAM is no picture.
        self._screen = screen
        return self._image, *outcome

    def render(self) -> Any:
        return self._image if self._image.ndim > 1 else self.env.render()


class _Lives(gymnasium.Wrapper):
    """Says in `info` when a life is lost, and presses FIRE for an agent that would wait for a ball for ever."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        image, info = self.env.reset(seed=seed, options=options)
        self._lives, self._idle_frames = info["lives"], 0
        self._meanings = self.unwrapped.get_action_meanings()
        return image, info

    def step(self, action: Any) -> Any:
        if self._idle_frames >= _MOST_IDLE_FRAMES and "FIRE" in self._meanings:
            action = self._meanings.index("FIRE")
        image, reward, terminated, truncated, info = self.env.step(action)
        is_idle = not reward and "FIRE" not in self._meanings[action]
        self._idle_frames = self._idle_frames + 1 if is_idle else 0
        info["life_lost"], self._lives = info["lives"] < self._lives, info["lives"]
        return image, reward, terminated, truncated, info


def frame_by_frame(environment: gymnasium.Env, options: dict[str, Any], atari_100k: bool) -> gymnasium.Env:
    """The same game without a frame skip of its own, so that `action_repeat` is the only one, and frames are true."""
    if options.get("frameskip", 1) != 1:
        raise InputError(
            "environment_kwargs may not hold 'frameskip', since no count would show it. Set action_repeat."
        )
    environment.close()
    if not atari_100k:
        return _Preprocessed(gymnasium.make(environment.spec, frameskip=1))
    sticky = options.get("repeat_action_probability", 0.0)
    return _Lives(_Preprocessed(gymnasium.make(environment.spec, frameskip=1, repeat_action_probability=sticky)))
