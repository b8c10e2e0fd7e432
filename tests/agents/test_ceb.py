"""CEB's loss and each of its switches, on two rows with a z of one number."""

import math
import types

import gin
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_batch, tiny_model, with_steps
from scipy import special, stats
from tf_agents.networks import network

from pisac.agent import variables

BETA, SMOOTHING = 0.25, 0.6
X0, ACTIONS, REWARDS = np.float32([[0], [2]]), np.float32([[[1]], [[-2]]]), np.float32([[1, 4], [3, 1]])
# With a noise of 1, z is x0's feature + the action + 1. The backward means are each future's feature + its reward.
Z, Y0, Y1 = (2, 1), (1 + 1, 0 + 3), (0 + 4, 2 + 1)


@gin.configurable
class SumHead(network.Network):
    """Its mean is the sum of all its inputs, and its standard deviation 1."""

    def __init__(self, input_spec, output_dim, name):
        super().__init__(input_spec, (), name)

    def call(self, inputs, step_type=None, network_state=(), training=False):
        loc = tf.reduce_sum(tf.concat(tf.nest.flatten(inputs), axis=1), axis=1, keepdims=True)
        return (loc, tf.ones_like(loc)), network_state


class FirstPixel(tf.Module):
    def __call__(self, images, training):
        return tf.cast(images[:, 0, 0, :1], tf.float32), ()


def ceb(*assignments):
    sizes = ("batch_size=2", "conv_feature_dim=1", "ceb_feature_dim=1", "frame_stack=1", f"ceb_beta={BETA}")
    heads = ("e_head_ctor=@SumHead", "b_head_ctor=@SumHead", "utils.SimpleDeconv.filters=(4, 4, 4, 3)")
    model = tiny_model(*sizes, *heads, *assignments, minimum=[-1.0], maximum=[1.0])
    objective = model.learner.objectives["CEB"]
    objective.backward_encoder = FirstPixel()
    levels = {"y0": [1, 0], "y1": [0, 2]}
    views = {
        view: np.uint8(level)[:, None, None, None] * np.ones((16, 16, 3), np.uint8) for view, level in levels.items()
    }
    return objective, with_steps(random_batch(model), views, action=ACTIONS, reward=REWARDS)


def output_of(objective, batch):
    return objective.loss(tf.constant(X0), batch, lambda name, shape: tf.ones(shape))


def residual(z, means):
    """log e(z|x) − log b(z|y), where z lies one deviation from e's mean."""
    return np.mean(np.subtract(z, means) ** 2 / 2 - 0.5)


def predictive(z, means, temperature=1, other=-np.inf):
    """InfoNCE. `other` is the log density of one more candidate."""
    logits = np.column_stack([stats.norm.logpdf(np.subtract.outer(z, means)), [other] * 2]) / temperature
    return np.mean(np.diag(special.log_softmax(logits, axis=1))) + math.log(2)


def plain_loss(z=Z, y0=Y0, y1=Y1, beta=BETA):
    return beta * residual(z, y0) - predictive(z, y0) + SMOOTHING * beta * residual(z, y1)


def test_the_informations_are_those_of_two_unit_gaussians():
    metrics = {tag: float(value) for tag, value in output_of(*ceb()).metrics.items()}
    # z is 0 and 2 from its own future's mean, and 1 from the other's in both rows.
    assert metrics["CEB/Ixz_y"] == pytest.approx((0 + 2) / 2 - 0.5)
    assert metrics["CEB/Iyz"] == pytest.approx(math.log(2) - math.log((1 + math.exp(-0.5)) * (1 + math.exp(1.5))) / 2)
    assert metrics["CEB/Ixz_y_1"] == pytest.approx((2 + 2) / 2 - 0.5)
    assert metrics["CEB/accuracy"] == 0.5


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("learn_ceb=True", plain_loss()),
        ("ceb_action_condition=False", plain_loss(z=(1, 3))),
        ("ceb_backward_encode_rewards=False", plain_loss(y0=(1, 0), y1=(0, 2))),
        ("e_head_ctor=None", plain_loss(z=(1, 3))),
        ("b_head_ctor=None", plain_loss(y0=(1, 0), y1=(0, 2))),
        ("ceb_beta=0", -predictive(Z, Y0)),
        ("ceb_beta_schedule='0:2:0'", plain_loss(beta=2 * BETA)),
        ("CEB.smooth_mode=None", BETA * residual(Z, Y0) - predictive(Z, Y0)),
        ("CEB.smooth_mode=bc", plain_loss() - SMOOTHING * predictive(Z, Y1)),
        ("CEB.forward_smoothing_weight=1.6", plain_loss() + BETA * residual(Z, Y1)),
        ("CEB.loss_weight=2", plain_loss() + BETA * residual(Z, Y0) - predictive(Z, Y0)),
        ("CEB.temperature=4", plain_loss() + predictive(Z, Y0) - predictive(Z, Y0, temperature=4)),
        ("CEB.ood_log_density=-1", plain_loss() + predictive(Z, Y0) - predictive(Z, Y0, other=-1)),
    ],
)
def test_each_switch_changes_its_own_term(assignment, expected):
    assert float(output_of(*ceb(assignment)).loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("items", "reward_error"), [(1, 0), (2, (1**2 + 2**2) / 2)])
def test_the_generative_ratio_trades_the_contrastive_term_for_the_decoders_errors(items, reward_error):
    objective, batch = ceb("ceb_generative_ratio=0.25", f"ceb_generative_items={items}")
    objective.pixel_decoder = lambda z: tf.fill([2, 16, 16, 3], 0.5)
    objective.reward_decoder = types.SimpleNamespace(stack=[])
    pixel_error = 16 * 16 * ((0.5 - 1 / 255) ** 2 + 0.5**2) / 2
    expected = plain_loss() + 0.25 * (predictive(Z, Y0) + pixel_error + reward_error)
    assert float(output_of(objective, batch).loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("stack", "n_step", "own_view"), [(3, 3, False), (3, 1, True), (1, 3, True)])
def test_with_the_target_encoder_the_future_lies_a_stack_ahead_whatever_n_step_is(stack, n_step, own_view):
    options = ("CEB.use_target_encoder=True", "CEB.smooth_mode=None", f"frame_stack={stack}", f"n_step={n_step}")
    model = tiny_model(*options)
    objective, batch = model.learner.objectives["CEB"], random_batch(model)
    (view,) = [name for name, images in batch.views.items() if images is objective.future(batch)]
    assert (model.learner.row.views[view], view == "y0") == (stack, own_view)
    assert not any("backward_encoder" in name for name in variables.named(objective))
