"""Fake tasks with further fields, and some that only one kind of learner can solve."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Reach(gymnasium.Env):
    """A point on a line, which earns 1 within 0.1 of its goal. Each frame right of 0 costs 1."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict({name: spaces.Box(-2, 2, (1,)) for name in ("achieved_goal", "desired_goal")})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal = self.np_random.uniform(-1, 1, (2, 1)).astype(np.float32)
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place = np.clip(self.place + 0.3 * action, -1, 1)
        reached = bool(abs(self.place - self.goal) < 0.1)
        info = {
            "is_success": reached,
            "cost": int(self.place[0] > 0),
            "reward": 7,
            "note": "text",
            "contacts": np.ones(1 + reached),
        }
        return {"achieved_goal": self.place, "desired_goal": self.goal}, float(reached), False, False, info


class Recall(gymnasium.Env):
    """Shows a cue in its first step alone, and pays for naming it in its last. Without memory that earns 0.5."""

    def __init__(self, discrete=False, steps=4):
        self.steps = steps
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self.observation_space = spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = self.np_random.choice([-1, 1]), 0
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.time += 1
        side = action[0] if np.ndim(action) else 2 * action - 1
        last = self.time == self.steps
        return np.float32([0, self.time / 4]), last * (1 + self.cue * side) / 2, last, False, {}


class Team(gymnasium.Env):
    """Two players choose among three moves, of which one is illegal for each. Success comes once, in the middle."""

    action_space = spaces.MultiDiscrete([3, 3])
    observation_space = spaces.Box(0, 9, (1,))

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {"action_mask": self.mask()}

    def mask(self):
        return np.int8([np.arange(3) != (self.time + player) % 3 for player in (0, 1)])

    def step(self, action):
        assert self.mask()[[0, 1], action].all(), "an illegal move"
        self.time += 1
        info = {"action_mask": self.mask()} | ({"success": True} if self.time == 3 else {})
        return np.float32([self.time]), float(action.sum()), self.time == 6, False, info


class Cliff(gymnasium.Env):
    """A point on a line earns its position, up to 1. Each step that ends past 0.5 costs 1."""

    action_space = observation_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.place = np.float32([0])
        return self.place, {}

    def step(self, action):
        self.place = np.clip(self.place + 0.3 * action, -1, 1)
        return self.place, self.place[0], False, False, {"cost": int(self.place[0] > 0.5)}


class Hallway(gymnasium.Env):
    """Pays only at its far end, 20 full steps away. Steps at random get a fifth as far."""

    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict({"achieved_goal": spaces.Box(-2, 2, (1,))})

    def reset(self, seed=None, options=None):
        self.place = np.float32([-1])
        return {"achieved_goal": self.place}, {}

    def step(self, action):
        self.place = np.maximum(self.place + 0.1 * action, -1)
        arrived = bool(self.place[0] > 1)
        return {"achieved_goal": self.place}, float(arrived), arrived, False, {"success": arrived}


class Clickbait(gymnasium.Env):
    """Two of four items are bait, which draws three times the clicks, pays 2 in place of 1, and ends the session."""

    action_space = spaces.MultiDiscrete([4, 4])
    observation_space = spaces.Dict({"user": spaces.Box(0, 1, (1,)), "items": spaces.Box(0, 1, (4, 2))})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.offer(), {}

    def offer(self):
        self.bait = self.np_random.permutation([0, 0, 1, 1])
        return {"user": np.float32([1]), "items": np.eye(2, dtype=np.float32)[self.bait]}

    def step(self, slate):
        scores = np.append(1 + 2 * self.bait[slate], 1)
        click = np.eye(3)[self.np_random.choice(3, p=scores / scores.sum()), :2]
        took_bait = bool(click @ self.bait[slate])
        return self.offer(), click.sum() + took_bait, took_bait, False, {"click": click}


gymnasium.register("Cliff-v0", Cliff, max_episode_steps=10)
gymnasium.register("Hallway-v0", Hallway, max_episode_steps=60)
gymnasium.register("Clickbait-v0", Clickbait, max_episode_steps=12)
gymnasium.register("Reach-v0", Reach, max_episode_steps=12)
gymnasium.register("Recall-v0", Recall)
gymnasium.register("DiscreteRecall-v0", Recall, kwargs={"discrete": True})
gymnasium.register("Team-v0", Team)
