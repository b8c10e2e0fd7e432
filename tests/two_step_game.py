"""The two-step game of Rashid et al. (2018), as a PettingZoo module."""

from gymnasium import spaces
from pettingzoo import ParallelEnv


class parallel_env(ParallelEnv):
    """The first player's first move picks the second round: 7 whatever is played, or 8 only if both play 1."""

    possible_agents = ["first", "second"]
    PAYOFFS = {1: [[7, 7], [7, 7]], 2: [[0, 1], [1, 8]]}

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.round = self.possible_agents, 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        players, is_over = self.agents, self.round > 0
        reward = self.PAYOFFS[self.round][actions["first"]][actions["second"]] if is_over else 0
        self.round, self.agents = self.round or 1 + actions["first"], [] if is_over else players
        return *(dict.fromkeys(players, value) for value in (self.round, reward, is_over, False)), {}
