"""Stand-ins for networks and for an update, so simple that an agent's numbers can be worked by hand."""

import gin
import numpy as np
import tensorflow as tf
from helpers import random_batch, with_steps

from pisac.agents import Update
from pisac.core.types import UpdateLog

ROWS = 8
EAGER = ("learn_ceb=False", "use_tf_functions=False", "gamma=0.5", "critic_learning_rate=0", "actor_learning_rate=0")
THREE = {"minimum": [0.0] * 3, "maximum": [1.0] * 3, "discrete": True}


@gin.configurable
class FeatureActor(tf.Module):
    """tanh of its mean is the first feature, and its standard deviation is 1."""

    def __init__(self, context):
        self.shift = tf.Variable(0.0)

    def __call__(self, features):
        return tf.atanh(features[:, :1]) + self.shift, tf.ones_like(features[:, :1])


@gin.configurable
class FeatureCritic(tf.Module):
    """Q = slope·a + the second feature."""

    def __init__(self, context):
        self.slope = tf.Variable(1.0)

    def __call__(self, features, actions):
        return self.slope * actions[:, 0] + features[:, 1]


@gin.configurable
def absolute_error(targets, predictions):
    return tf.abs(targets - predictions)


def in_every_row(values):
    return np.repeat(np.float32(values)[None], ROWS, axis=0)


def constant(network, outputs):
    last = network.layers[-1]
    last.kernel.assign(0 * last.kernel)
    last.bias.assign(np.float32(outputs))


def make_update(model, online, target, action, noise=0.0, tau=0.0):
    """An update on r = 1 and a discount of 0.8, with these features by view. Its `minimize` takes no step.

    Returns it, and the list to which `minimize` adds each (group, loss).
    """
    minimized = []

    def minimize(group, make_loss):
        minimized.append((group, float(make_loss())))
        return minimized[-1][1]

    batch = with_steps(
        random_batch(model), action=in_every_row(action), reward=in_every_row(1), discount=in_every_row(0.8)
    )
    update = Update(
        batch,
        noise=lambda name, shape, kind=None: tf.fill(shape, noise),
        step=tf.constant(0, tf.int64),
        log=UpdateLog(),
        features=lambda view: tf.constant(in_every_row(online[view])),
        target_features=lambda view: tf.constant(in_every_row(target[view])),
        target_tau=tf.constant(tau),
        minimize=minimize,
    )
    return update, minimized


def shares_of_actions(agent, inputs, step, explore):
    """How often a discrete agent takes each of three actions, over the rows of `inputs`."""
    generator = np.random.default_rng(0)

    def noise(name, shape=(3,), kind="normal"):
        assert kind == "uniform"
        return generator.random((len(inputs["features"]), *shape), np.float32)

    return np.mean(agent.policy((), inputs, noise, step, explore)[0], axis=0)
