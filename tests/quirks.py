"""Environments and parts with the quirks that users' own have."""

import gin
import gymnasium
import numpy as np
import tensorflow as tf

from pisac.hooks import Hook
from pisac.objectives import Objective, Output


class Slider(gymnasium.Env):
    """A bar that the action moves. Its observation is its picture."""

    metadata = {"render_modes": ["rgb_array"]}
    action_space = gymnasium.spaces.Box(-1, 1, (1,))
    observation_space = gymnasium.spaces.Box(0, 255, (20, 20, 3), np.uint8)

    def __init__(self, render_mode=None, length=None, seeded=True, look="bar", reward=None):
        self.render_mode, self.length, self.seeded, self.look, self.reward = render_mode, length, seeded, look, reward

    def reset(self, seed=None, options=None):
        self.place, self.time = np.random.default_rng(seed if self.seeded else None).uniform(2, 18), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + 0.3 * action[0], 0, 19), self.time + 1
        return self.observe(), self.reward or self.place / 19, self.time == self.length, False, {}

    def observe(self):
        return self.picture()

    def picture(self):
        image = np.zeros((20, 20, 3), np.uint8)
        image[:, 3 if self.look == "still" else int(self.place)] = 0 if self.look == "black" else 200
        return image

    def render(self):
        return self.picture()


class SliderWithState(Slider):
    """Observes where the bar is, and renders its picture."""

    observation_space = gymnasium.spaces.Box(0, 19, (1,))

    def observe(self):
        return np.float32([self.place])


gymnasium.register("Slider-v0", Slider)
gymnasium.register("SliderWithState-v0", SliderWithState)
gymnasium.register("SliderWithNoModes-v0", lambda: Slider())


@gin.configurable
class LateHead(Objective):
    """Keras makes the head's weights at its first call. `spare` is in no loss, and `hidden` in no attribute."""

    def __init__(self, context, with_spare=False):
        super().__init__()
        self.head, self.spare = tf.keras.layers.Dense(1), tf.Variable(1.0) if with_spare else None
        hidden = tf.Variable(1.0, name="in_a_closure")
        self.aim = lambda: hidden if with_spare else 1.0

    def loss(self, features, batch, noise):
        return Output(tf.reduce_mean(tf.square(self.head(features) - batch.rewards[:, :1] - self.aim())))


@gin.configurable
class Reporting(Objective):
    def __init__(self, context, tags=(), mistake=None):
        super().__init__()
        self.tags, self.mistake = tags, mistake

    def loss(self, features, batch, noise):
        if self.mistake == "name":
            return batch.rewardz
        loss = tf.reduce_mean(tf.square(features), axis=0 if self.mistake == "vector" else None)
        return Output(loss, {tag: float(value) for value, tag in enumerate(self.tags, 1)})


@gin.configurable
class Counter(Hook):
    every_updates, state = 4, {"calls": 0}

    def __call__(self, run):
        self.state["calls"] += 1
        run.log({"Counter/calls": self.state["calls"]})


@gin.configurable
def load_unstable(domain_name, task_name, **options):
    """Its physics blows up in the 70th frame."""
    from dm_control import suite

    environment, frames = suite.load(domain_name, task_name, **options), iter(range(1, 10**6))

    def before_step(action, physics):
        if next(frames) == 70:
            physics.data.qvel[:] = np.nan

    environment.task.before_step = before_step
    return environment


@gin.configurable
class ConstantActor(tf.Module):
    """tanh of its mean is 0.8, and its standard deviation 1."""

    def __init__(self, context):
        self.mean = tf.Variable([np.arctanh(0.8)], dtype=tf.float32)

    def __call__(self, features):
        return self.mean + 0 * features[:, :1], 1 + 0 * features[:, :1]
