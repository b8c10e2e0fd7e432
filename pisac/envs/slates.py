"""RecSim's interest evolution (Ie et al., 2019), in which the action is a slate of videos to recommend."""

import sys
import types
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from pisac.envs.global_random import GlobalRandom
from pisac.errors import require

_TOPICS = 20
_TOTALS_UNIT = 100  # A session has some hundreds of minutes.


class InterestEvolution(gymnasium.Env):
    """The reward is the minutes watched. Good videos lengthen a session, whose remaining time is hidden.

    The observation has the candidates' topics as 'items', and as 'user' the interests and three totals of the session's
    responses: minutes watched, the same weighted by quality, and slates ignored. `info['click']` marks the choice.
    """

    def __init__(self, name: str, num_candidates: int = 10, slate_size: int = 3) -> None:
        # RecSim imports this module, which needs Dopamine and serves only RecSim's own agents.
        sys.modules.setdefault("recsim.simulator.runner_lib", types.ModuleType("runner_lib"))
        self._module = require(f"recsim.environments.{name}", "recsim")
        self._config = {"num_candidates": num_candidates, "slate_size": slate_size, "resample_documents": True}
        shapes = {"user": (_TOPICS + 3,), "items": (num_candidates, _TOPICS)}
        self.observation_space = spaces.Dict({key: spaces.Box(-np.inf, np.inf, shape) for key, shape in shapes.items()})
        self.action_space = spaces.MultiDiscrete([num_candidates] * slate_size)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._random, self._totals = GlobalRandom(seed), np.zeros(3)
        self._session = self._module.create_environment(self._config | {"seed": int(self.np_random.integers(2**32))})
        return self._observe(self._session.reset()), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        with self._random.in_use():
            observation, minutes, is_over, _ = self._session.step(action)
        clicks = np.array([response["click"] for response in observation["response"]])
        quality = clicks @ [response["quality"] for response in observation["response"]]
        self._totals += [minutes, minutes * quality, not clicks.any()]
        return self._observe(observation), minutes, bool(is_over), False, {"click": clicks}

    def _observe(self, observation: dict[str, Any]) -> dict[str, np.ndarray]:
        user = np.concatenate([observation["user"], self._totals / _TOTALS_UNIT])
        return {"user": user.astype(np.float32), "items": np.array(list(observation["doc"].values()), np.float32)}
