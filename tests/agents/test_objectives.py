"""Each objective's loss against numbers worked by hand, and how objectives get along."""

import math

import gin
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_batch, tiny_model, with_steps

from pisac.agent import variables
from pisac.agents import SacAgent
from pisac.core.balance import GradientBalance
from pisac.objectives import Objective, Output

VALID = np.array([[1, 1], [1, 0]], bool)


def make(name, *assignments):
    """The objective, and a batch of two rows with features of size 2 and actions of size 1."""
    sizes = ("batch_size=2", "conv_feature_dim=2", "learn_ceb=False", f"objectives=[@{name}]")
    model = tiny_model(*sizes, *assignments, minimum=[-1.0], maximum=[1.0])
    objective = model.learner.objectives[name]
    return objective, random_batch(model).for_part(objective)


def giving(*outputs):
    """Stands in for an encoder, and gives these features in turn."""
    remaining = list(outputs)
    return lambda images, training: (tf.constant(remaining.pop(0), tf.float32), ())


def set_kernel(stack, kernel):
    stack.layers[0].kernel.assign(kernel)


def test_curl_is_the_cross_entropy_of_bilinear_logits():
    curl, batch = make("CURL")
    curl.bilinear.assign([[1, 2], [0, 1]])
    curl.key_encoder = giving([[1, 0], [0, 1]])
    output = curl.loss(tf.constant([[1.0, 0], [0, 3]]), batch, None)
    # The logits are [[1, 2], [0, 3]].
    assert float(output.loss) == pytest.approx((math.log(1 + math.e) + math.log(1 + math.exp(-3))) / 2)
    assert float(output.metrics["CURL/accuracy"]) == 0.5


def test_spr_rolls_its_own_prediction_forward_and_leaves_out_steps_past_the_episode():
    spr, batch = make("SPR", "SPR.horizon=2")
    spr.model = lambda x: x[:, :2] + x[:, 2:] * [0, 1]  # The action moves the second coordinate.
    spr.projection = spr.predictor = spr.slow_projection = lambda x: x
    spr.slow_encoder = giving([[1, 0], [-5, 0]], [[0, 2], [9, 9]])
    batch = with_steps(batch, action=[[1, -1], [0, 0]], inside=VALID)
    # Row 0 goes to (1, 1) and (1, 0): 45° and 90° off. Row 1 stays at (1, 0), 180° off, and then ends.
    expected = (1 - math.sqrt(0.5) + 1 + 2) / 3
    assert float(spr.loss(tf.constant([[1.0, 0], [1, 0]]), batch, None).loss) == pytest.approx(expected)


def test_sprs_slow_networks_start_as_copies_and_follow():
    spr, _ = make("SPR", "SPR.tau=0.25")
    (kernel, _), (slow, _) = spr.projection.weights, spr.slow_projection.weights
    start = kernel.numpy()
    kernel.assign_add(tf.ones_like(kernel))
    spr.after_update(None)
    np.testing.assert_allclose(slow, start + 0.25, atol=1e-6)
    assert list(spr.views.values()) == [1, 2, 3, 4, 5] and not variables.trainable(spr.slow_projection)


@pytest.mark.parametrize(
    ("relative", "expected"), [(False, (1 + 0 + 4) / 3), (True, (1.5 + (3 - 1.5**0.5) ** 2 + 0) / 3)]
)
def test_reward_prediction_is_a_squared_error_within_the_episode(relative, expected):
    options = ("horizon=2", "hidden=()", f"relative={relative}")
    objective, batch = make("RewardPrediction", *(f"RewardPrediction.{option}" for option in options))
    set_kernel(objective.head, [[1, 0], [0, 0], [0, 0], [0, 1]])  # The first feature, then the second action.
    actions, rewards = np.float32([[[0], [3]], [[0], [0]]]), np.float32([[1, 3], [2, 0]])
    batch = with_steps(batch, action=actions, reward=rewards, inside=VALID)
    # The predictions are (0, 3, 0). The rewards are (1, 3, 2), or (−1, 1, 0)·√1.5 once standardised.
    assert float(objective.loss(tf.zeros([2, 2]), batch, None).loss) == pytest.approx(expected, rel=1e-4)


def test_inverse_dynamics_is_the_squared_error_of_the_first_action():
    objective, batch = make("InverseDynamics", "InverseDynamics.hidden=()")
    set_kernel(objective.head, [[-1], [0], [1], [0]])  # How far the first feature moved.
    object.__setattr__(objective._context, "forward_encoder", giving([[2, 7], [0, 7]]))
    batch = with_steps(batch, action=[[1, 9, 9], [1, 9, 9]])
    assert float(objective.loss(tf.constant([[1.0, 5], [1, 5]]), batch, None).loss) == (0 + 4) / 2


@gin.configurable
class Peeking(Objective):
    def __init__(self, context, horizon=0):
        super().__init__()
        self.views, self.horizon = {"ahead": 2}, horizon

    def loss(self, features, batch, noise):
        steps = batch.future_rewards.shape[1] if self.horizon else 0
        return Output(tf.reduce_mean(features**2), {"z": noise("z", [1])[0], "steps": steps})


@gin.configurable
class PeekingAgent(SacAgent):
    horizon = 4

    def improve(self, features, update):
        update.log.metrics["agent's steps"] = update.batch.valid.shape[1]


def test_each_part_gets_its_own_horizon_noise_and_tags():
    horizons = ("a/Peeking.horizon=2", "b/Peeking.horizon=7")
    model = tiny_model("objectives=[@a/Peeking, @b/Peeking]", "agent_ctor=@PeekingAgent", *horizons)
    cebs_noise = float(model.learner.noise("CEB/z", [1])[0])
    metrics = model.learner.update(random_batch(model)).metrics
    assert (metrics["steps"], metrics["Peeking_2/steps"], metrics["agent's steps"]) == (2, 7, 4)
    assert len({cebs_noise, metrics["z"], metrics["Peeking_2/z"]}) == 3
    assert (model.learner.row.views["ahead"], model.learner.whole_steps, model.learner.row.steps) == (2, 4, 7)


@pytest.mark.parametrize("learn_ceb", [True, False])
def test_ceb_can_be_listed_with_a_weight_like_any_other_objective(learn_ceb):
    def gradient_norm(*assignments):
        model = tiny_model("initial_feature_step=1", "use_tf_functions=False", *assignments)
        assert list(model.learner.objectives) == ["CEB"]
        return model.learner.update(random_batch(model)).metrics["GradientNorms/objectives"]

    assert gradient_norm("objectives=[(@CEB, 0.5)]", f"learn_ceb={learn_ceb}") == pytest.approx(gradient_norm() / 2)


def test_without_smoothing_y1_is_not_made_and_the_same_rows_are_whole():
    smooth, plain = tiny_model().learner, tiny_model("CEB.smooth_mode=None").learner
    assert (smooth.row.views.keys() - plain.row.views.keys(), plain.whole_steps) == ({"y1"}, smooth.whole_steps)


def test_a_part_that_looks_further_takes_no_rows_from_another():
    model = tiny_model("objectives=[@SPR]", "SPR.horizon=6", "use_tf_functions=False")
    batch = with_steps(random_batch(model), inside=np.arange(6) < np.arange(1, 9)[:, None])  # Rows of 1 to 8 steps.
    masks = {name: batch.for_part(objective).whole.sum() for name, objective in model.learner.objectives.items()}
    assert masks == {"CEB": 5, "SPR": 3}


def test_ceb_on_the_target_encoder_equals_ceb_on_an_equal_backward_one_and_saves_its_pass():
    common = ("shared_encoder_pass=True", "n_step=3", "CEB.smooth_mode=None", "initial_feature_step=2")
    rates = ("target_update_tau=0.3", "enc_ema_tau=0.3", "feature_lr=0.01", "use_tf_functions=False")
    apart, joined = (tiny_model(*common, *rates, f"CEB.use_target_encoder={shares}") for shares in (False, True))
    batch, start = random_batch(joined), variables.named(apart.learner)
    variables.assign(variables.named(joined.learner), {name: start[name] for name in variables.named(joined.learner)})
    for _ in range(4):
        expected = apart.learner.update(with_steps(batch, batch.views | {"y0": batch.views["x1"]})).metrics
        assert joined.learner.update(batch).metrics["CEB/Loss"] == pytest.approx(expected["CEB/Loss"], abs=1e-4)
        variables.assign(*(variables.named(model.learner.target_encoder) for model in (apart, joined)))
    graph = tiny_model(*common, "CEB.use_target_encoder=True").learner.trace(with_agent=True).traced.graph
    assert sum(op.type == "Conv2D" and op.name.startswith("encoder1") for op in graph.get_operations()) == 1


def test_the_balance_scales_one_gradient_to_a_share_of_the_other_by_running_norms():
    balance, features = GradientBalance(0.5), tf.Variable([0.0, 0.0])

    def gradient(size):
        with tf.GradientTape() as tape:
            first, second = balance.fork(tf.identity(features))
            loss = size * first[0] + 4 * second[1]
        return tape.gradient(loss, features).numpy().tolist()

    assert gradient(100.0) == pytest.approx([2, 4])
    assert gradient(300.0) == pytest.approx([300 * 0.5 * 4 * 1.99 / (99 + 300), 4])


@pytest.mark.parametrize(
    ("name", "views"),
    [("CEB", {"y0": 3, "y1": 4}), ("CURL", {"x0_key": 0}), ("InverseDynamics", {"after_action": 1})],
)
def test_each_objective_looks_as_far_ahead_as_its_method_says(name, views):
    assert make(name)[0].views == views


@pytest.mark.parametrize(
    ("name", "rate", "follower"),
    [
        ("CEB", "enc_ema_tau", "backward_encoder"),
        ("CURL", "CURL.tau", "key_encoder"),
        ("SPR", "SPR.tau", "slow_encoder"),
    ],
)
def test_each_objectives_slow_encoder_follows_the_forward_one_at_its_rate(name, rate, follower):
    objective, _ = make(name, f"{rate}=0.25")
    kernel = variables.named(objective._context.forward_encoder)["dense/kernel"]
    start = kernel.numpy()
    kernel.assign(start + 1)
    objective.after_update(None)
    np.testing.assert_allclose(variables.named(getattr(objective, follower))["dense/kernel"], start + 0.25, atol=1e-6)
