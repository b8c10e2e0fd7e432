"""A cooperative PettingZoo task (Terry et al., 2021) as one Gymnasium task, whose action has a move for each player."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from pisac.envs import observations
from pisac.envs.global_random import GlobalRandom
from pisac.errors import InputError, require

_TRIAL_STEPS = 200


def spaces_of_team(players: int, observed: int, moves: int) -> tuple[spaces.Space, spaces.Space]:
    """The spaces of observations and actions. Each player has a row of what it observes, and whether it is to move."""
    rows = spaces.Box(-np.inf, np.inf, (players, observed + 1))
    return spaces.Dict({"players": rows}), spaces.MultiDiscrete([moves] * players)


class Team(gymnasium.Env):
    """The reward is the mean of the players'. A player who waits or has left has one legal move, which does nothing.

    Players who observe numbers keep them apart, padded with 0. Players who observe pictures share the task's screen.
    """

    render_mode, metadata = "rgb_array", {"render_modes": ["rgb_array"]}

    def __init__(self, name: str, **options: Any) -> None:
        module = importlib.import_module(name)
        self._name, self._by_turns = f"pettingzoo:{name}", not hasattr(module, "parallel_env")
        if self._by_turns and not callable(getattr(module, "env", None)):
            raise InputError(f"{self._name} has neither parallel_env nor env. Name one such as mpe2.simple_spread_v4.")
        self._game = _drawing(module.env if self._by_turns else module.parallel_env, options)
        if self._by_turns:
            self._game = require("pettingzoo.utils.conversions", "teams").turn_based_aec_to_parallel_wrapper(self._game)
        self._players = list(self._game.possible_agents)
        self._moves = [self._game.action_space(player) for player in self._players]
        if not all(isinstance(space, spaces.Discrete) for space in self._moves):
            raise InputError(f"{self._name} has the actions {self._moves}. Each player's must be Discrete.")
        self._seen = [_without_mask(self._game.observation_space(player)) for player in self._players]
        self._has_pictures = any(observations.is_image(space) and space.dtype == np.uint8 for space in self._seen)
        observed = 0 if self._has_pictures else max(map(spaces.flatdim, self._seen))
        moves = max(space.n for space in self._moves)
        self.observation_space, self.action_space = spaces_of_team(len(self._players), observed, moves)
        first, _ = self.reset(seed=0)
        if self._has_pictures:
            self.observation_space = spaces.Box(0, 255, first.shape, np.uint8)
        self._play_at_random()

    def _play_at_random(self) -> None:
        """Plays a little, so that opposed rewards are refused before a run starts."""
        _, info = self.reset(seed=0)
        for number in range(_TRIAL_STEPS):
            scores = info["action_mask"] + self.np_random.random(info["action_mask"].shape)
            _, _, terminated, truncated, info = self.step(scores.argmax(axis=1))
            if terminated or truncated:
                _, info = self.reset(seed=number)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._random = GlobalRandom(seed)
        with self._random.in_use():
            seen, infos = self._game.reset(seed=seed)
        return self._observe(seen, infos)

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        moves = {player: int(space.start + move) for player, space, move in zip(self._players, self._moves, action)}
        with self._random.in_use():
            seen, rewards, _, truncations, infos = self._game.step({player: moves[player] for player in self._movers()})
        if min(rewards.values()) < 0 < max(rewards.values()):
            winner, loser = max(rewards, key=rewards.get), min(rewards, key=rewards.get)
            raise InputError(
                f"{self._name} has opposed rewards: {winner} gained in a step in which {loser} lost. Choose a "
                "cooperative task, or give all players one reward in a wrapper."
            )
        is_over, is_cut = not self._game.agents, any(truncations.values())
        observation, info = self._observe(seen, infos)
        reward = sum(rewards.values()) / len(self._players)
        return observation, reward, is_over and not is_cut, is_over and is_cut, info

    def _movers(self) -> list[str]:
        if self._by_turns and self._game.agents:
            return [self._game.aec_env.agent_selection]
        return self._game.agents

    def _observe(self, seen: dict[str, Any], infos: dict[str, dict]) -> tuple[Any, dict]:
        legal = np.zeros((len(self._players), self.action_space.nvec[0]), np.float32)
        rows = None if self._has_pictures else np.zeros(self.observation_space["players"].shape, np.float32)
        # Values are bootstrapped at a time limit, so whoever is seen there counts as moving.
        movers = self._movers() or seen
        for index, player in enumerate(self._players):
            own = seen.get(player)
            mask = (own if isinstance(own, dict) else {}).get("action_mask", infos.get(player, {}).get("action_mask"))
            if player in movers:
                legal[index, : self._moves[index].n] = 1 if mask is None else mask
            if not legal[index].any():
                legal[index, 0] = 1
            if rows is not None and own is not None:
                numbers = spaces.flatten(self._seen[index], _without_mask(own))
                rows[index, : len(numbers)] = numbers
                rows[index, -1] = player in movers
        return self.render() if rows is None else {"players": rows}, {"action_mask": legal}

    def render(self) -> np.ndarray | None:
        return self._game.render() if getattr(self._game, "render_mode", None) else None

    def close(self) -> None:
        self._game.close()


def _drawing(make: Callable, options: dict[str, Any]) -> Any:
    """The game that `make` gives, drawing into arrays if it can."""
    parameters = inspect.signature(make).parameters.values()
    can_draw = any(each.name == "render_mode" or each.kind == each.VAR_KEYWORD for each in parameters)
    return make(**{"render_mode": "rgb_array"} | options) if can_draw else make(**options)


def _without_mask(observation: Any) -> Any:
    """A player's observation or its space, without PettingZoo's wrapping of it together with the legal moves."""
    is_wrapped = isinstance(observation, dict | spaces.Dict) and set(observation) == {"observation", "action_mask"}
    return observation["observation"] if is_wrapped else observation
