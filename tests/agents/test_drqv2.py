"""DrQ-v2's losses, with networks so simple that the numbers can be worked by hand."""

import gin
import numpy as np
import pytest
import quirks  # noqa: F401  (ConstantActor)
import tensorflow as tf
from helpers import random_batch, tiny_model, with_steps
from tf_agents.trajectories import time_step

from pisac.agent import losses, variables
from pisac.config import sources


@gin.configurable
class LinearCritic(tf.Module):
    """Q = slope·a."""

    def __init__(self, context):
        self.slope = tf.Variable(1.0)

    def __call__(self, features, actions):
        return self.slope * actions[:, 0]


def one_update(*assignments, noise):
    """Critics of slopes 1 and 2 and targets of 3 and 4, on a = 0.5, r = 1 and γ·discount = 0.5."""
    parts = ("actor_ctor=@ConstantActor", "critic_ctor=@LinearCritic", "learn_ceb=False", "use_tf_functions=False")
    model = tiny_model(*parts, "gamma=0.5", "critic_learning_rate=0", *assignments, minimum=[-1.0], maximum=[1.0])
    agent, learner = model.learner.agent, model.learner
    for slope, critic in enumerate([*agent.critics, *agent.target_critics], 1):
        critic.slope.assign(slope)
    learner.noise = lambda name, shape: tf.fill(shape, noise)
    ones = np.ones(8, np.float32)
    batch = with_steps(random_batch(model), action=0.5 * ones, reward=ones, discount=ones)
    return learner.update(batch).metrics, agent


def test_the_losses_use_the_smaller_critic_and_clipped_noise():
    metrics, agent = one_update("agent_ctor=@DrQV2", "target_update_tau=0.25", noise=-2.0)
    # a′ = 0.8 − 0.3, so the target is 1 + 0.5·3·0.5 = 1.75, against values of 0.5 and 1.
    assert metrics["Losses/critic_loss"] == pytest.approx(1.25**2 + 0.75**2)
    assert metrics["Losses/actor_loss"] == pytest.approx(-0.5)
    assert [float(critic.slope) for critic in agent.target_critics] == [2.5, 3.5]


def test_a_clamped_action_still_passes_its_gradient_and_the_penalty_adds_the_squared_mean():
    metrics, _ = one_update("agent_ctor=@DrQV2", noise=2.0)
    assert metrics["Losses/actor_loss"] == pytest.approx(-1)
    assert metrics["GradientNorms/actor"] == pytest.approx(1 - 0.8**2)
    metrics, _ = one_update("agent_ctor=@DrQV2", "DrQV2.saturation_penalty=0.1", noise=2.0)
    assert metrics["Losses/actor_loss"] == pytest.approx(0.1 * np.arctanh(0.8) ** 2 - 1)


def test_milder_pessimism_moves_sacs_value_from_the_minimum_towards_the_mean():
    metrics, _ = one_update("SacAgent.pessimism=0.25", "SacAgent.initial_log_alpha=-50", noise=0.0)
    # At a = 0.8 the critics give 0.8 and 1.6, and the targets 2.4 and 3.2.
    assert metrics["Losses/actor_loss"] == pytest.approx(-1.0)
    target = 1 + 0.5 * 2.6
    assert metrics["Losses/critic_loss"] == pytest.approx(0.5 * ((target - 0.5) ** 2 + (target - 1) ** 2))


def test_noise_falls_linearly_and_actions_stay_within_uneven_bounds():
    agent = tiny_model("agent_ctor=@DrQV2").learner.agent
    assert [float(agent.noise_scale(step)) for step in (0, 50_000, 10**6)] == pytest.approx([1, 0.55, 0.1])
    actions = losses.clipped_noisy_action(tf.zeros([3, 1]), tf.constant([[-5], [0.5], [5]]), 2.0, 6.0)
    assert actions.numpy().ravel().tolist() == [2, 5, 6]


@pytest.mark.parametrize("agent", ["SacAgent", "DrQV2"])
def test_svea_averages_the_critics_loss_over_the_weak_and_the_strong_view(agent):
    def critic_loss(extra, **views):
        model = tiny_model(f"agent_ctor=@{agent}", "learn_ceb=False", "use_tf_functions=False", *extra)
        return model.learner.update(with_steps(batch, views)).metrics["Losses/critic_loss"]

    batch = random_batch(tiny_model())
    weak, strong, following = (batch.views[name] for name in ("x0", "y0", "x1"))
    separately = [critic_loss([], x0=images, x1=following) for images in (weak, strong)]
    together = critic_loss([f"{agent}.strong_augmentations=[@Overlay]"], x0=weak, x0_strong=strong, x1=following)
    assert separately[0] != pytest.approx(separately[1], rel=1e-3)
    assert together == pytest.approx(np.mean(separately), rel=1e-5)


def test_only_the_critics_loss_trains_the_encoder_and_each_side_has_its_own_trunk():
    model = tiny_model("agent_ctor=@DrQV2", "learn_ceb=False", "summarize_grads_and_vars=True")
    reached = {tuple(name.split("/")[:3]) for name in model.learner.update(random_batch(model)).gradients}
    assert {(group, part if root == "agent" else root) for group, root, part in reached} == {
        *(("critic", part) for part in ("forward_encoder", "critic_trunk", "critics")),
        *(("actor", part) for part in ("actor_trunk", "actor")),
    }


def test_the_preset_has_the_published_sizes_and_any_other_preset_wins_over_them():
    names = [
        "action_repeat",
        "batch_size",
        "n_step",
        "gamma",
        "critic_learning_rate",
        "target_update_tau",
        "critic_joint_fc_layers",
    ]
    alone = sources.from_command("cartpole-swingup", ["drqv2"])
    assert list(map(alone.get, names)) == [2, 256, 3, 0.99, 1e-4, 0.01, (1024, 1024)]
    _, *of_cpu = map(sources.from_command("cartpole-swingup", ["cpu"]).get, names)
    for order in (["cpu", "drqv2"], ["drqv2", "cpu"]):
        # `cpu` sets no action repeat, so DrQ-v2's stays.
        assert list(map(sources.from_command("cartpole-swingup", order).get, names)) == [2, *of_cpu]


def test_layer_norm_makes_a_critic_blind_to_the_scale_of_its_hidden_layers():
    for normalised in (True, False):
        critic = tiny_model(f"Critic.layer_norm={normalised}").learner.agent.critics[0]
        inputs = tf.random.stateless_normal([4, 6], [0, 1]), tf.ones([4, 2])
        before = critic(*inputs)
        kernel = variables.named(critic)["joint/0/kernel"]
        kernel.assign(3 * kernel)
        assert np.allclose(critic(*inputs), before, atol=1e-3) == normalised


def test_drq_bc_weighs_q_by_its_own_size_and_without_q_is_behaviour_cloning():
    metrics, _ = one_update("agent_ctor=@DrQBC", noise=0.0)
    # The action is 0.8 and the stored one 0.5. Q = a, so its weight is 2.5 / 0.8, and no gradient passes through that.
    assert metrics["Losses/actor_loss"] == pytest.approx(0.3**2 - 2.5)
    assert metrics["GradientNorms/actor"] == pytest.approx((2.5 / 0.8 - 2 * 0.3) * (1 - 0.8**2))

    model = tiny_model(
        "agent_ctor=@DrQBC",
        "DrQBC.q_weight=0",
        "learn_ceb=False",
        "use_tf_functions=False",
        "summarize_grads_and_vars=True",
    )
    batch = random_batch(model)
    greedy = model.policy.action(time_step.restart(batch.views["x0"], 8)).action
    log = model.learner.update(batch)
    assert log.metrics["Losses/imitation_loss"] == pytest.approx(np.mean((greedy - batch.actions[:, 0]) ** 2))
    assert "actor/forward_encoder/convs/0/kernel" in log.gradients and "critic" not in model.learner.optimizers
