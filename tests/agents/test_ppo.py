"""PPO's advantages, losses and switches against numbers worked by hand."""

import math

import numpy as np
import pytest
import quirks  # noqa: F401  (ConstantActor)
import tensorflow as tf
from by_hand import EAGER, THREE, constant, in_every_row, make_update, shares_of_actions
from helpers import random_batch, tiny_model, with_steps

from pisac.agents import ppo
from pisac.core.types import Field
from pisac.data.rollouts import Rollout
from pisac.errors import InputError


def test_gae_bootstraps_at_a_time_limit_and_not_at_a_terminal_and_stops_at_both():
    # Three environments whose second step is nothing special, a time limit and a terminal.
    last, discounts = np.zeros((3, 3), bool), np.ones((3, 3))
    last[1, 1:], discounts[1, 2] = True, 0
    rollout = Rollout(None, None, None, np.array([[1.0], [2.0], [3.0]]).repeat(3, axis=1), discounts, last)
    found = ppo.gae(rollout, np.ones((3, 3)), np.full((3, 3), 4.0), gamma=0.5, gae_lambda=0.5)
    # The errors are 2, 3 (1 at the terminal) and 4, and each step back multiplies by 0.25.
    assert found.T.tolist() == [[3, 4, 4], [2.75, 3, 4], [2.25, 1, 4]]


def reviewed_ppo(actions, **spaces):
    """Every step ends an episode, with rewards of 3 and 1 in turn, and is worth 1 to the critic."""
    parts = ("agent_ctor=@PPO", "PPO.rollout_steps=8", "actor_ctor=@ConstantActor")
    model = tiny_model(*parts, *EAGER, **spaces)
    constant(model.learner.agent.critic, [1])
    actions, features = np.float32(actions * 4)[:, None], np.zeros((8, 1, 6), np.float32)
    rewards = np.float32([[3], [1]] * 4)
    model.learner.agent.review(Rollout(features, features, actions, rewards, 0 * rewards, rewards > 0))
    return model, with_steps(random_batch(model), action=actions)


def test_ppo_clips_a_gain_and_keeps_a_loss():
    model, batch = reviewed_ppo([[1, 0, 0], [0, 1, 0]], **THREE)
    np.testing.assert_allclose(model.learner.agent.reviewed[:2], [[-math.log(3), 1, 3], [-math.log(3), -1, 1]], 1e-6)
    constant(model.learner.agent.actor, np.log([0.5, 0.45, 0.05]))
    metrics = model.learner.update(batch).metrics
    # Ratios of 1.5 at an advantage of 1, and 1.35 at −1.
    assert metrics["Losses/actor_loss"] == pytest.approx(-(1.2 - 1.35) / 2, abs=1e-6)
    assert metrics["Losses/critic_loss"] == pytest.approx(0.5 * (2**2 + 0) / 2)
    assert metrics["PPO/entropy"] == pytest.approx(-sum(p * math.log(p) for p in (0.5, 0.45, 0.05)))
    shares = shares_of_actions(model.learner.agent, {"features": tf.zeros([20_000, 6])}, 0, True)
    assert shares == pytest.approx([0.5, 0.45, 0.05], abs=0.012)


def test_ppo_shares_its_probability_among_the_legal_moves_when_it_acts_reviews_and_learns():
    fields = {"legal": Field((3,), observed=True)}
    model = tiny_model("agent_ctor=@PPO", "PPO.rollout_steps=8", *EAGER, **THREE, fields=fields)
    agent = model.learner.agent
    constant(agent.actor, np.log([0.1, 0.6, 0.3]))
    inputs = {"features": tf.zeros([20_000, 6]), "legal": tf.constant([[1.0, 0, 1]])}
    assert shares_of_actions(agent, inputs, 0, True) == pytest.approx([0.25, 0, 0.75], abs=0.012)
    assert shares_of_actions(agent, inputs, 0, False).tolist() == [0, 0, 1]

    features, rewards = np.zeros((8, 1, 6), np.float32), np.ones((8, 1), np.float32)
    actions, legal = np.float32([[[1, 0, 0]]] * 8), np.float32([[[1, 0, 1]]] * 8)
    agent.review(Rollout(features, features, actions, rewards, 0 * rewards, rewards > 0, {"legal": legal}))
    assert agent.reviewed[:, 0].numpy() == pytest.approx([math.log(0.25)] * 8)
    batch = with_steps(random_batch(model), action=[[1, 0, 0]] * 8, legal=[[[1, 0, 1], [1, 1, 1]]] * 8)
    metrics = model.learner.update(batch).metrics
    assert metrics["PPO/kl"] == pytest.approx(0, abs=1e-6)
    assert metrics["PPO/entropy"] == pytest.approx(-sum(p * math.log(p) for p in (0.25, 0.75)))


def test_ppo_judges_a_continuous_action_before_its_tanh():
    mean = np.arctanh(0.8)
    model, batch = reviewed_ppo([[2 + 2 * np.tanh(mean + u)] for u in (0.1, -1)], minimum=[0.0], maximum=[4.0])
    model.learner.agent.actor.mean.assign_add([0.1])
    metrics = model.learner.update(batch).metrics
    ratios = math.exp(0.1**2 / 2), math.exp((1 - 1.1**2) / 2)
    assert metrics["Losses/actor_loss"] == pytest.approx(-(ratios[0] - ratios[1]) / 2, abs=1e-5)


@pytest.mark.parametrize(("mean", "std"), [(0, 0.1), (0, 0.9), (0, 5), (3, 0.9)])
def test_the_entropy_of_a_continuous_policy_is_that_of_its_squashed_actions(mean, std):
    parts = ("agent_ctor=@PPO", "PPO.rollout_steps=8", *EAGER)
    model = tiny_model(*parts, minimum=[0.0], maximum=[4.0])
    model.learner.agent.actor = lambda features: (tf.fill([8, 1], float(mean)), tf.fill([8, 1], float(std)))
    entropies = []
    draws, weights = np.polynomial.hermite_e.hermegauss(15)
    for draw in np.float32(draws):
        update, _ = make_update(model, {"x0": [0] * 6}, {}, action=[2], noise=draw)
        model.learner.agent.loss(update.features("x0"), tf.zeros([8, 3]), update)
        entropies.append(update.log.metrics["PPO/entropy"])
    # The action is 2 + 2·tanh(u), which stretches u by 2 / cosh²(u). An even spread over (0, 4) would have log 4.
    stretch = np.log(2 / np.cosh(mean + std * draws) ** 2)
    expected = math.log(2 * math.pi * math.e * std**2) / 2 + np.average(stretch, weights=weights)
    assert np.average(entropies, weights=weights) == pytest.approx(expected, abs=1e-4)
    assert expected < math.log(4)


def ppo_on_features(*assignments):
    """Its critic's value is the first feature, and its policy is (0.5, 0.25, 0.25)."""
    model = tiny_model("agent_ctor=@PPO", "PPO.rollout_steps=8", "conv_feature_dim=1", *EAGER, *assignments, **THREE)
    model.learner.agent.critic = tf.identity
    constant(model.learner.agent.actor, np.log([0.5, 0.25, 0.25]))
    return model


@pytest.mark.parametrize(
    ("assignment", "advantages"),
    [
        ("PPO.gae_lambda=0.5", (3 + 0.25 * 6, 6)),
        ("PPO.gae_lambda=0", (3, 6)),
        ("PPO.gae_lambda=1", (3 + 0.5 * 6, 6)),
        ("PPO.clip_rewards=True", (2 + 0.25 * 2, 2)),
        ("reward_scale_factor=2", (5 + 0.25 * 11, 11)),
    ],
)
def test_the_review_bootstraps_from_the_next_observations_value(assignment, advantages):
    agent = ppo_on_features("PPO.gae_lambda=0.5", assignment).learner.agent
    # Four environments take two steps through values of 1, 4 and 10, for rewards of 2 and 5. The TD errors are 3 and 6.
    values, next_values, rewards = (np.float32(pair)[:, None].repeat(4, 1) for pair in ((1, 4), (4, 10), (2, 5)))
    actions = np.eye(3, dtype=np.float32)[[[0] * 4, [1] * 4]]
    agent.review(Rollout(values[..., None], next_values[..., None], actions, rewards, np.ones((2, 4)), rewards < 0))
    log_pi, normalized, returns = agent.reviewed.numpy()[::4].T
    assert log_pi == pytest.approx(np.log([0.5, 0.25]))
    assert returns == pytest.approx(np.add(advantages, (1, 4)))
    assert normalized == pytest.approx(np.sign(np.subtract(advantages, np.mean(advantages))))


@pytest.mark.parametrize(
    ("assignment", "ratio", "value_weight", "entropy_weight"),
    [
        ("PPO.epochs=1", 1.2, 0.5, 0.01),
        ("PPO.clip=0.5", 1.5, 0.5, 0.01),
        ("PPO.clip=3", 2, 0.5, 0.01),
        ("PPO.value_weight=2", 1.2, 2, 0.01),
        ("PPO.entropy_weight=1", 1.2, 0.5, 1),
    ],
)
def test_the_loss_adds_the_critics_error_and_takes_off_the_entropy(assignment, ratio, value_weight, entropy_weight):
    model = ppo_on_features(assignment)
    update, _ = make_update(model, {"x0": [1]}, {}, action=[1, 0, 0])
    # The action's probability has doubled. Its advantage is 3, and its return 4.
    loss = model.learner.agent.loss(update.features("x0"), tf.constant(in_every_row([math.log(0.25), 3, 4])), update)
    assert float(loss) == pytest.approx(-3 * ratio + value_weight * 3**2 - entropy_weight * 1.5 * math.log(2), abs=1e-5)


def test_a_round_goes_over_its_steps_once_in_each_epoch():
    plan = tiny_model("agent_ctor=@PPO", "learn_ceb=False", "PPO.rollout_steps=24", "PPO.epochs=5").plan
    assert (plan.steps_per_round, plan.updates_per_round) == (24, 5 * 24 // 8)
    with pytest.raises(InputError, match="512 steps must be a multiple of batch_size=8 and of num_envs=3"):
        tiny_model("agent_ctor=@PPO", "learn_ceb=False", "num_envs=3")


def test_its_batches_hold_only_the_views_that_are_read():
    assert list(tiny_model("agent_ctor=@PPO", "learn_ceb=False").learner.row.views) == ["x0"]
    shared = ("CEB.use_target_encoder=True", "CEB.smooth_mode=None", "n_step=3")  # CEB's future is then x1.
    assert list(tiny_model("agent_ctor=@PPO", *shared).learner.row.views) == ["x0", "x1"]
