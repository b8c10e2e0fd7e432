"""DQN's target, loss and switches against numbers worked by hand."""

import numpy as np
import pytest
import tensorflow as tf
from by_hand import EAGER, THREE, constant, in_every_row, make_update, shares_of_actions
from helpers import random_batch, tiny_model, with_steps

from pisac.core.types import Field
from pisac.errors import InputError

# By view: a state's value, and the three actions' advantages.
ONLINE = {"x0": (2, 3, 0, 0), "x0_strong": (4.5, 0, 0, 0), "x1": (0, 0, 1, 0)}
TARGET = {"x1": (10, 0, 3, 6)}


def dqn(*assignments):
    """Q is 2, 4, 3, and the target's 9, 6, 0."""
    model = tiny_model("agent_ctor=@DQN", *EAGER, *assignments, **THREE)
    constant(model.learner.agent.critic, [3, 10, 12, 11])
    constant(model.learner.agent.target_critic, [5, 9, 6, 0])
    return model


def test_dqn_lets_the_online_network_choose_and_the_target_judge():
    model = dqn("target_update_tau=1", "target_update_period=2")
    batch = with_steps(random_batch(model), action=np.eye(3)[[0, 1] * 4], reward=[1, 4.5] * 4, discount=[1, 0] * 4)
    model.learner.step.assign(1)
    # Targets of 1 + 0.5·6 against 2, and at a terminal 4.5 against 4.
    assert model.learner.update(batch).metrics["Losses/critic_loss"] == pytest.approx(((2 - 0.5) + 0.5**2 / 2) / 2)
    target = model.learner.agent.target_critic.layers[-1]
    assert target.bias.numpy().tolist() == [5, 9, 6, 0]
    model.learner.update(batch)
    assert target.bias.numpy().tolist() == [3, 10, 12, 11]


def test_dqn_clips_each_of_the_n_rewards():
    model = dqn("DQN.clip_rewards=True", "n_step=2")
    batch = with_steps(random_batch(model), action=[[1, 0, 0]] * 8, reward=[[7, -3]] * 8, discount=[[1, 1]] * 8)
    assert model.learner.update(batch).metrics["DQN/td_error"] == pytest.approx(abs(1 - 0.5 + 0.25 * 6 - 2), abs=1e-5)


@pytest.mark.parametrize(("step", "epsilon"), [(0, 1.0), (5000, 0.525), (10**6, 0.05)])
def test_dqn_explores_evenly_as_often_as_its_schedule_says(step, epsilon):
    agent, features = dqn().learner.agent, tf.zeros([20_000, 6])
    expected = [epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3]
    assert shares_of_actions(agent, {"features": features}, step, True) == pytest.approx(expected, abs=0.012)
    assert agent.distribution(features[:1], step).probs[0].numpy() == pytest.approx(expected, abs=1e-6)
    assert shares_of_actions(agent, {"features": features}, step, False).tolist() == [0, 1, 0]


def test_dqn_takes_only_legal_moves_when_it_acts_and_in_its_target():
    model = tiny_model("agent_ctor=@DQN", *EAGER, **THREE, fields={"legal": Field((3,), observed=True)})
    agent = model.learner.agent
    constant(agent.critic, [3, 10, 12, 11])  # Q is 2, 4, 3.
    constant(agent.target_critic, [5, 9, 6, 0])  # Q is 9, 6, 0.
    inputs = {"features": tf.zeros([20_000, 6]), "legal": tf.constant([[1.0, 0, 1]])}
    assert shares_of_actions(agent, inputs, 0, True) == pytest.approx([0.5, 0, 0.5], abs=0.012)
    assert shares_of_actions(agent, inputs, 0, False).tolist() == [0, 0, 1]
    steps = {"action": [[1, 0, 0]] * 8, "reward": [1] * 8, "discount": [1] * 8, "legal": [[[1, 1, 1], [1, 0, 0]]] * 8}
    metrics = model.learner.update(with_steps(random_batch(model), **steps)).metrics
    assert metrics["DQN/td_error"] == pytest.approx(1 + 0.5 * 9 - 2, abs=1e-5)


@pytest.mark.parametrize("layer_norm", [True, False])
def test_with_layer_norm_the_values_do_not_grow_with_the_features(layer_norm):
    agent = tiny_model("agent_ctor=@DQN", *EAGER, f"DQN.layer_norm={layer_norm}", **THREE).learner.agent
    features = np.random.default_rng(0).normal(size=(4, 6)).astype(np.float32)
    for critic in (agent.critic, agent.target_critic):
        expected = critic(features).numpy() * (1 if layer_norm else 10)
        assert critic(10 * features).numpy() == pytest.approx(expected, abs=1e-3)


def dqn_on_features(*assignments):
    """Its networks hand their features on, and the stored action is the first."""
    model = tiny_model("agent_ctor=@DQN", *EAGER, *assignments, **THREE)
    agent = model.learner.agent
    agent.critic = agent.target_critic = tf.identity
    return agent, make_update(model, ONLINE, TARGET, action=[1, 0, 0])[0]


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [("n_step=1", 1 + 0.4 * 10), ("shared_encoder_pass=True", 1 + 0.4 * 13), ("reward_scale_factor=3", 3 + 0.4 * 10)],
)
def test_the_target_judges_the_chosen_action_on_the_target_encoders_features(assignment, expected):
    agent, update = dqn_on_features(assignment)
    # The target's Q is 7, 10, 13. The forward encoder's features choose the second action.
    assert agent.target(update).numpy() == pytest.approx(in_every_row(expected))


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("n_step=1", 3 - 0.5),
        ("DQN.loss_weight=2", 2 * (3 - 0.5)),
        ("td_errors_loss_fn=@absolute_error", 3),
        ("DQN.strong_augmentations=[@Intensity]", (3 - 0.5 + 2.5 - 0.5) / 2),
    ],
)
def test_the_loss_is_hubers_on_the_stored_actions_dueling_value(assignment, expected):
    agent, update = dqn_on_features(assignment)
    # Q is 2 + 3 − 1 on x0.
    assert float(agent.loss(update.features("x0"), in_every_row(7), update)) == pytest.approx(expected)


@pytest.mark.parametrize("frames", [4000, 40_000])
def test_epsilon_can_fall_over_a_share_of_the_budget(frames):
    ends = ("DQN.initial_epsilon=0.8", "DQN.final_epsilon=0.2")
    agent = dqn(*ends, "DQN.epsilon_steps='50%'", f"num_frames={frames}", "action_repeat=4").learner.agent
    assert [float(agent.epsilon(share * frames / 4)) for share in (0, 0.25, 0.5, 1)] == pytest.approx(
        [0.8, 0.5, 0.2, 0.2]
    )


@pytest.mark.parametrize(
    ("assignments", "spaces", "message"),
    [
        ([], THREE, "discrete actions, which SacAgent cannot take. Add --config dqn"),
        (["agent_ctor=@DQN"], {}, "continuous actions, which DQN cannot take. Use --config tuned"),
    ],
)
def test_an_agent_that_does_not_fit_is_refused(assignments, spaces, message):
    with pytest.raises(InputError, match=message):
        tiny_model("learn_ceb=False", *assignments, **spaces)
