"""Hanabi (Bard et al., 2020) for two players, from OpenSpiel, as a team that takes turns."""

from typing import Any

import gymnasium
import numpy as np

from pisac.envs.teams import spaces_of_team
from pisac.errors import require

_RULES = {
    "small": {"colors": 2, "ranks": 5, "hand_size": 2, "max_information_tokens": 3, "max_life_tokens": 1},
    "full": {"colors": 5, "ranks": 5, "hand_size": 5, "max_information_tokens": 8, "max_life_tokens": 3},
}


class Hanabi(gymnasium.Env):
    """The return is the game's score, which falls to 0 with the last life. `rules` are OpenSpiel's parameters."""

    def __init__(self, name: str, **rules: Any) -> None:
        game = self._game = require("pyspiel", "teams").load_game("hanabi", {"players": 2} | _RULES[name] | rules)
        sizes = game.num_players(), game.observation_tensor_size(), game.num_distinct_actions()
        self.observation_space, self.action_space = spaces_of_team(*sizes)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state = self._game.new_initial_state()
        self._deal()
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        score = self._state.returns()[0]
        self._state.apply_action_with_legality_check(int(action[self._state.current_player()]))
        self._deal()
        observation, info = self._observe()
        return observation, self._state.returns()[0] - score, self._state.is_terminal(), False, info

    def _deal(self) -> None:
        while self._state.is_chance_node():
            cards, chances = zip(*self._state.chance_outcomes())
            self._state.apply_action(cards[self.np_random.choice(len(cards), p=chances)])

    def _observe(self) -> tuple[Any, dict]:
        rows, legal = [], []
        only_waits = np.arange(self._game.num_distinct_actions()) == 0
        for player in range(self._game.num_players()):
            moves = player == self._state.current_player()
            rows.append([*self._state.observation_tensor(player), moves])
            legal.append(self._state.legal_actions_mask() if moves else only_waits)
        return {"players": np.array(rows, np.float32)}, {"action_mask": np.array(legal, np.float32)}
