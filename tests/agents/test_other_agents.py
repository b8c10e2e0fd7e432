"""DQN and PPO against numbers worked by hand."""

import math

import numpy as np
import pytest
import quirks  # noqa: F401  (ConstantActor)
import tensorflow as tf
from helpers import random_batch, tiny_model

from pisac.agents import ppo
from pisac.core.types import Rollout
from pisac.errors import InputError

EAGER = ("learn_ceb=False", "use_tf_functions=False", "gamma=0.5", "critic_learning_rate=0", "actor_learning_rate=0")
THREE = {"minimum": [0.0] * 3, "maximum": [1.0] * 3, "discrete": True}


def constant(network, outputs):
    last = network.layers[-1]
    last.kernel.assign(0 * last.kernel)
    last.bias.assign(np.float32(outputs))


def dqn(*assignments):
    """Q is 2, 4, 3, and the target's 9, 6, 0."""
    model = tiny_model("agent_ctor=@DQN", *EAGER, *assignments, **THREE)
    constant(model.learner.agent.critic, [3, 10, 12, 11])
    constant(model.learner.agent.target_critic, [5, 9, 6, 0])
    return model


def test_dqn_lets_the_online_network_choose_and_the_target_judge():
    model = dqn("target_update_tau=1", "target_update_period=2")
    actions = np.eye(3, dtype=np.float32)[[0, 1] * 4][:, None].repeat(3, axis=1)
    batch = random_batch(model)._replace(
        actions=actions, n_step_reward=np.float32([1, 4.5] * 4), discount=np.float32([1, 0] * 4)
    )
    model.learner.step.assign(1)
    # Targets of 1 + 0.5·6 against 2, and at a terminal 4.5 against 4.
    assert model.learner.update(batch).metrics["Losses/critic_loss"] == pytest.approx(((2 - 0.5) + 0.5**2 / 2) / 2)
    target = model.learner.agent.target_critic.layers[-1]
    assert target.bias.numpy().tolist() == [5, 9, 6, 0]
    model.learner.update(batch)
    assert target.bias.numpy().tolist() == [3, 10, 12, 11]


def test_dqn_clips_each_of_the_n_rewards():
    model = dqn("DQN.clip_rewards=True", "n_step=2")
    batch = random_batch(model)._replace(
        actions=np.tile(np.float32([1, 0, 0]), (8, 3, 1)),
        future_rewards=np.float32([[7, -3]] * 8),
        discount=np.full(8, 0.5, np.float32),
    )
    assert model.learner.update(batch).metrics["DQN/td_error"] == pytest.approx(abs(1 - 0.5 + 0.25 * 6 - 2), abs=1e-5)


@pytest.mark.parametrize(("step", "epsilon"), [(0, 1.0), (5000, 0.525), (10**6, 0.05)])
def test_dqn_explores_evenly_as_often_as_its_schedule_says(step, epsilon):
    agent, features = dqn().learner.agent, tf.zeros([20_000, 6])
    noise = tf.random.stateless_normal([20_000, 3], [1, 2])
    expected = [epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3]
    assert np.mean(agent.act(features, noise, step, True), axis=0) == pytest.approx(expected, abs=0.012)
    assert agent.distribution(features[:1], step).probs[0].numpy() == pytest.approx(expected, abs=1e-6)
    assert np.mean(agent.act(features, 0 * noise, step, False), axis=0).tolist() == [0, 1, 0]


def test_gae_bootstraps_at_a_time_limit_and_not_at_a_terminal_and_stops_at_both():
    # Three environments whose second step is nothing special, a time limit and a terminal.
    last, discounts = np.zeros((3, 3), bool), np.ones((3, 3))
    last[1, 1:], discounts[1, 2] = True, 0
    rollout = Rollout(None, None, None, np.array([[1.0], [2.0], [3.0]]).repeat(3, axis=1), discounts, last)
    found = ppo.advantages(rollout, np.ones((3, 3)), np.full((3, 3), 4.0), gamma=0.5, decay=0.5)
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
    return model, random_batch(model)._replace(actions=actions.repeat(3, axis=1))


def test_ppo_clips_a_gain_and_keeps_a_loss():
    model, batch = reviewed_ppo([[1, 0, 0], [0, 1, 0]], **THREE)
    np.testing.assert_allclose(model.learner.agent.reviewed[:2], [[-math.log(3), 1, 3], [-math.log(3), -1, 1]], 1e-6)
    constant(model.learner.agent.actor, np.log([0.5, 0.45, 0.05]))
    metrics = model.learner.update(batch).metrics
    # Ratios of 1.5 at an advantage of 1, and 1.35 at −1.
    assert metrics["Losses/actor_loss"] == pytest.approx(-(1.2 - 1.35) / 2, abs=1e-6)
    assert metrics["Losses/critic_loss"] == pytest.approx(0.5 * (2**2 + 0) / 2)
    assert metrics["PPO/entropy"] == pytest.approx(-sum(p * math.log(p) for p in (0.5, 0.45, 0.05)))
    noise = tf.random.stateless_normal([20_000, 3], [1, 2])
    drawn = model.learner.agent.act(tf.zeros([20_000, 6]), noise, 0, True)
    assert np.mean(drawn, axis=0) == pytest.approx([0.5, 0.45, 0.05], abs=0.012)


def test_ppo_judges_a_continuous_action_before_its_tanh():
    mean = np.arctanh(0.8)
    model, batch = reviewed_ppo([[2 + 2 * np.tanh(mean + u)] for u in (0.1, -1)], minimum=[0.0], maximum=[4.0])
    model.learner.agent.actor.mean.assign_add([0.1])
    metrics = model.learner.update(batch).metrics
    ratios = math.exp(0.1**2 / 2), math.exp((1 - 1.1**2) / 2)
    assert metrics["Losses/actor_loss"] == pytest.approx(-(ratios[0] - ratios[1]) / 2, abs=1e-5)
    assert metrics["PPO/entropy"] == pytest.approx(math.log(2 * math.pi * math.e) / 2)


@pytest.mark.parametrize(
    ("assignments", "spaces", "message"),
    [
        ([], THREE, "discrete actions, which SacAgent cannot take. Add --config dqn"),
        (["agent_ctor=@DQN"], {}, "continuous actions, which DQN cannot take. Use --config tuned"),
        (["agent_ctor=@PPO", "num_envs=3"], {}, "512 steps must be a multiple of batch_size=8 and of num_envs=3"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(assignments, spaces, message):
    with pytest.raises(InputError, match=message):
        tiny_model("learn_ceb=False", *assignments, **spaces)
