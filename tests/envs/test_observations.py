"""The agent sees what a Gymnasium task observes, for as long as the task says."""

import os

import gym
import gymnasium
import numpy as np
import pygame
import pytest
from gymnasium import spaces

from pisac.envs import gym_env, observations
from pisac.errors import InputError

IMAGE, VECTOR = spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Box(-9, 9, (2,))
RENDERED = 200


def grey(level, shape=IMAGE.shape, dtype=np.uint8):
    return np.full(shape, level, dtype)


class Fixed(gymnasium.Env):
    """Always observes the same, and draws something else for people."""

    metadata = {"render_modes": ["rgb_array"]}
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, space, observation, render_mode=None):
        self.observation_space, self.observation, self.render_mode = space, observation, render_mode

    def reset(self, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 1.0, False, False, {}

    def render(self):
        return grey(RENDERED)


gymnasium.register("Fixed-v0", Fixed, max_episode_steps=1600)


def load(space=IMAGE, observation=grey(50), **options):  # noqa: B008
    arguments = {"space": space, "observation": observation}
    return gym_env.load("Fixed-v0", (12, 12, 3), 1, environment_kwargs=arguments, **options)


@pytest.mark.parametrize(
    ("space", "observation", "levels"),
    [
        (IMAGE, grey(50), {50}),
        (spaces.Box(0, 255, (3, 12, 12), np.uint8), grey(50, (3, 12, 12)), {50}),
        (spaces.Box(0, 255, (12, 12), np.uint8), grey(50, (12, 12)), {50}),
        (spaces.Box(0, 1, (12, 12, 3)), grey(0.2, dtype=np.float32), {51}),
        (spaces.Box(0, 255, (4, 12, 12), np.uint8), grey(1, (4, 12, 12)).cumsum(0, np.uint8), {1, 2, 3, 4}),
        (spaces.Dict(seen=IMAGE, goal=IMAGE), {"seen": grey(50), "goal": grey(120)}, {50, 120}),
        (spaces.Tuple([IMAGE, spaces.Dict(goal=IMAGE)]), (grey(50), {"goal": grey(120)}), {50, 120}),
        (VECTOR, np.zeros(2), {RENDERED}),
    ],
)
def test_every_observed_image_reaches_the_agent_and_render_serves_only_without_one(space, observation, levels):
    assert set(load(space, observation).reset().observation.ravel()) == levels


def test_render_can_be_asked_for():
    assert (load(always_render=True).reset().observation == RENDERED).all()


def test_numbers_beside_an_image_are_the_state_and_never_go_missing_in_silence():
    task = spaces.Dict(image=IMAGE, goal=VECTOR), {"image": grey(50), "goal": np.float32([3, 4])}
    seen = load(*task, inputs="both").reset().observation
    assert seen["state"].tolist() == [3, 4] and (seen["pixels"] == 50).all()
    with pytest.raises(InputError, match=r"also observes goal.*inputs=both.*observation_keys=\[image\]"):
        load(*task)
    assert (load(*task, observation_keys=("image",)).reset().observation == 50).all()
    with pytest.raises(InputError, match="Did you mean 'image'"):
        load(*task, observation_keys=("imgae",))


@pytest.mark.parametrize("inputs", ["pixels", "both", "state"])
def test_an_entry_of_text_is_named(inputs):
    with pytest.raises(InputError, match="entry 'mission' is a Text"):
        load(spaces.Dict(image=IMAGE, mission=spaces.Text(9)), {"image": grey(50), "mission": "go"}, inputs=inputs)


@pytest.mark.parametrize(("options", "frames"), [({}, 1600), ({"episode_length": 40}, 40)])
def test_an_episode_lasts_as_long_as_the_task_says_unless_it_is_cut(options, frames):
    environment = load(**options)
    step, total = environment.reset(), 0
    while not step.is_last():
        step = environment.step(np.float32([0]))
        total += step.reward
    assert total == frames


@pytest.mark.parametrize("name", ["ale_py:ALE/Pong-v5", "Pong-v4", "PongNoFrameskip-v4"])
def test_an_atari_step_is_its_action_repeat_in_every_spelling_and_a_game_is_played_to_its_end(name):
    environment = gym_env.load(name, action_repeat=4)
    emulator = environment.simulator._environment.unwrapped.ale
    environment.reset()
    before = emulator.getEpisodeFrameNumber()
    environment.step(np.int32(0))
    assert emulator.getEpisodeFrameNumber() - before == 4
    assert environment.episode_steps == 108_000 // 4


class Road(Fixed):
    """Uses pygame as highway-env does."""

    def render(self):
        pygame.display.init()
        return grey(0 if os.environ.get("SDL_VIDEODRIVER") == "dummy" else RENDERED)

    def close(self):
        pygame.quit()


gymnasium.register("Road-v0", Road, kwargs={"space": VECTOR, "observation": np.zeros(2)})


def test_a_task_that_stops_drawing_on_sdls_dummy_driver_draws_also_after_another_has_closed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    first, second = gym_env.load("Road-v0"), gym_env.load("Road-v0")
    first.close()
    assert (second.reset().observation == RENDERED).all() and pygame.display.get_driver() == "dummy"


def test_a_task_that_only_the_retired_gym_knows_is_refused_for_that():
    gym.register("Old-v1", entry_point=Fixed)
    with pytest.raises(InputError, match="only with the retired `gym` package"):
        gym_env.load("Old-v1")


def test_a_line_one_pixel_wide_shows_wherever_it_lies_in_a_large_picture():
    for column in range(0, 610, 3):
        picture = np.full((400, 610, 3), 255, np.uint8)
        picture[:, column] = 0
        darkness = 255 - observations.tile([picture], 40, 40)[20, :, 0]
        assert darkness.max() in (16, 17) and abs(darkness.argmax() + 0.5 - column * 40 / 610) < 0.6
