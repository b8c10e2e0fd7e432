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


class Keyboard(Corridor):
    """Its reward is its action."""

    def __init__(self, render_mode, space=None):
        self.render_mode, self.action_space = render_mode, space or gymnasium.spaces.MultiDiscrete([2, 3])

    def step(self, action):
        assert action in self.action_space
        return np.zeros(1, np.float32), action, False, False, {}


gymnasium.register("Keyboard-v0", Keyboard)


def test_a_discrete_action_is_a_number_from_0_or_one_hot():
    options = {"space": gymnasium.spaces.Discrete(3, start=-1)}
    environment = gym_env.load("Keyboard-v0", (5, 5, 3), 1, action_repeat=1, environment_kwargs=options)
    spec = environment.action_spec()
    assert (spec.shape, spec.dtype, spec.minimum, spec.maximum) == ((), np.int32, 0, 2)
    environment.reset()
    assert [environment.step(np.int32(number)).reward for number in range(3)] == [-1, 0, 1]
    assert [environment.step(action).reward for action in np.eye(3)] == [-1, 0, 1]


def test_an_atari_game_skips_frames_shows_the_last_two_and_follows_its_seed():
    environment = gym_env.load("ALE/Pong-v5", (210, 160, 3), 1, action_repeat=4)
    emulator, starts = environment.simulator._environment.unwrapped.ale, []
    for seed in (1, 2, 3, 1):
        environment.seed(seed)
        environment.reset()
        starts.append(emulator.getEpisodeFrameNumber())
    assert starts[0] == starts[3] and len(set(starts)) > 1 and max(starts) <= 30
    for _ in range(25):
        image = environment.step(np.int32(2)).observation
    assert emulator.getEpisodeFrameNumber() == starts[3] + 100
    screen = emulator.getScreenRGB()
    assert (image >= screen).all() and (image > screen).any()  # The ball is where it was, too.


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
        ("Keyboard-v0", {}, "MultiDiscrete.*Make them a Box"),
        ("Pendulm-v1", {}, "Did you mean 'Pendulum-v1'"),
        ("Corridor-v0", {"environment_kwargs": {"bound": np.inf}}, "unbounded"),
        ("Corridor-v0", {"distractor": "camera"}, "needs a dm_control scene"),
    ],
)
def test_what_no_agent_can_use_is_refused(name, options, message):
    with pytest.raises(InputError, match=message):
        gym_env.load(name, **options)
