import gymnasium
import numpy as np
import pytest

from pisac.envs import gym_env
from pisac.errors import InputError


class Corridor(gymnasium.Env):
    """Ends in a terminal after a positive action. Draws floats, channels first."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def __init__(self, render_mode, bound=1.0):
        self.render_mode, self.action_space = render_mode, gymnasium.spaces.Box(-bound, bound, (1,))

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 1.0, bool(action[0] > 0), False, {}

    def render(self):
        return np.ones((3, 10, 10)) * np.array([1.0, 0.0, 0.2])[:, None, None]


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=3)


def test_terminated_and_truncated_are_kept_apart():
    environment = gym_env.load("Corridor-v0", (5, 5, 3), 1, action_repeat=4)
    assert environment.reset().observation[0, 0].tolist() == [255, 0, 51]
    truncated = environment.step(np.float32([-1]))
    environment.reset()
    terminated = environment.step(np.float32([1]))
    assert (truncated.is_last(), truncated.discount, truncated.reward) == (True, 1, 3)
    assert (terminated.is_last(), terminated.discount, terminated.reward) == (True, 0, 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPole-v1", {}, "discrete"),
        ("Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("Corridor-v0", {"environment_kwargs": {"bound": np.inf}}, "unbounded"),
        ("Corridor-v0", {"distractor": "camera"}, "needs a dm_control scene"),
    ],
)
def test_what_sac_cannot_use_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        gym_env.load(name, **options)
