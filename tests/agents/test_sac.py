"""SAC's target, losses and switches against numbers worked by hand."""

import dataclasses
import math

import gin
import numpy as np
import pytest
import tensorflow as tf
from by_hand import in_every_row, make_update
from helpers import outputs, pisac_command, tiny_model, train_from_state, with_steps
from tf_agents.trajectories import time_step

import pisac

ALPHA = 0.5
# By view: the action that the actor takes, and what the critics add to Q.
ONLINE = {"x0": (0.6, 1), "x0_again": (0.6, 2), "x0_strong": (0.6, 3), "x1": (0.6, 10), "x1_again": (0.6, 30)}
TARGET = {"x1": (0.8, 20), "x1_again": (0.8, 40)}


def log_pi(action):
    """Of the mode of a unit Gaussian that tanh squashes."""
    return -0.5 * math.log(2 * math.pi) - math.log(1 - action**2)


def sac(*assignments, tau=0.0):
    """Critics of slopes 1 and 2 and targets of 3 and 4, on a stored action of 0.5, with γ·discount = 0.4."""
    parts = ("actor_ctor=@FeatureActor", "critic_ctor=@FeatureCritic", "learn_ceb=False", "conv_feature_dim=2")
    numbers = ("gamma=0.5", f"SacAgent.initial_log_alpha={math.log(ALPHA)}")
    model = tiny_model(*parts, *numbers, *assignments, minimum=[-1.0], maximum=[1.0])
    agent = model.learner.agent
    for slope, critic in enumerate([*agent.critics, *agent.target_critics], 1):
        critic.slope.assign(slope)
    return agent, *make_update(model, ONLINE, TARGET, action=[0.5], tau=tau)


@pytest.mark.parametrize(
    ("assignments", "reward", "next_action", "next_q"),
    [
        ([], 1, 0.6, 3 * 0.6 + 20),
        (["SacAgent.use_target_obs=False"], 1, 0.6, 3 * 0.6 + 10),
        (["shared_encoder_pass=True"], 1, 0.8, 3 * 0.8 + 20),
        (["reward_scale_factor=3"], 3, 0.6, 3 * 0.6 + 20),
        (["SacAgent.pessimism=0"], 1, 0.6, 3.5 * 0.6 + 20),
        (["SacAgent.pessimism=1"], 1, 0.6, 2.5 * 0.6 + 20),
        (["use_augmented_q=True"], 1, 0.6, 3 * 0.6 + 30),
    ],
)
def test_the_target_is_the_reward_and_the_discounted_soft_value(assignments, reward, next_action, next_q):
    agent, update, _ = sac(*assignments)
    expected = reward + 0.4 * (next_q - ALPHA * log_pi(next_action))
    assert agent.target(update).numpy() == pytest.approx(in_every_row(expected))


@pytest.mark.parametrize(
    ("assignments", "expected"),
    [
        ([], 0.5 * (3.5**2 + 3**2)),
        (["SacAgent.critic_loss_weight=2"], 2 * (3.5**2 + 3**2)),
        (["td_errors_loss_fn=@absolute_error"], 0.5 * (3.5 + 3)),
        (["use_augmented_q=True"], 0.5 * (3.5**2 + 3**2 + 2.5**2 + 2**2)),
        (["SacAgent.strong_augmentations=[@Intensity]"], 0.25 * (3.5**2 + 3**2 + 1.5**2 + 1**2)),
    ],
)
def test_the_critics_loss_is_their_error_on_the_stored_action(assignments, expected):
    agent, update, _ = sac(*assignments)
    # On x0 the critics give 1.5 and 2.
    assert float(agent.loss(update.features("x0"), in_every_row(5), update)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("assignments", "actor_weight", "multiplier", "target_entropy"),
    [
        ([], 1, math.log(ALPHA), -0.5),
        (["SacAgent.actor_loss_weight=3"], 3, math.log(ALPHA), -0.5),
        (["SacAgent.alpha_loss_weight=3"], 1, 3 * math.log(ALPHA), -0.5),
        (["SacAgent.log_alpha_in_alpha_loss=False"], 1, ALPHA, -0.5),
        (["SacAgent.heuristic_target_entropy_type='-dim(A)'"], 1, math.log(ALPHA), -1),
        (["SacAgent.target_entropy=2"], 1, math.log(ALPHA), 2),
    ],
)
def test_the_actor_trades_value_for_entropy_and_alpha_seeks_the_target_entropy(
    assignments, actor_weight, multiplier, target_entropy
):
    agent, update, minimized = sac(*assignments)
    agent.improve(update.features("x0"), update)
    assert dict(minimized) == pytest.approx(
        {"actor": actor_weight * (ALPHA * log_pi(0.6) - 1.6), "alpha": multiplier * (-log_pi(0.6) - target_entropy)}
    )


def test_an_extra_update_is_one_more_step_on_the_same_transitions_and_moves_the_targets_again():
    agent, update, minimized = sac("SacAgent.extra_updates=1", tau=0.5)
    agent.improve(update.features("x0"), update)
    # The targets' slopes have gone halfway, to 2 and 3, and x1's features are the target encoder's.
    target = 1 + 0.4 * (2 * 0.8 + 20 - ALPHA * log_pi(0.8))
    assert dict(minimized[2:]) == pytest.approx(
        {"critic": 0.5 * ((target - 1.5) ** 2 + (target - 2) ** 2), "actor": ALPHA * log_pi(0.6) - 1.6}
    )
    assert [float(critic.slope) for critic in agent.target_critics] == [1.5, 2.5]


def test_n_step_places_the_observation_that_the_critics_bootstrap_from():
    assert sac("n_step=5")[0].views == {"x0": 0, "x1": 5}


@gin.configurable
class SeesPreviousAction(tf.Module):
    """Q = the last input, which with residual actions is the previous action."""

    def __init__(self, context):
        self.weight = tf.Variable(1.0)

    def __call__(self, features, actions):
        return self.weight * features[:, -1]


def test_residual_actions_move_the_mean_and_reach_the_critics_from_either_end_of_a_row():
    parts = ("actor_ctor=@FeatureActor", "critic_ctor=@SeesPreviousAction", "learn_ceb=False", "conv_feature_dim=2")
    numbers = ("gamma=0.5", "n_step=2", "SacAgent.residual_actions=True", "SacAgent.initial_log_alpha=-50")
    model = tiny_model(*parts, *numbers, minimum=[0.0], maximum=[4.0])
    agent, (update, _) = model.learner.agent, make_update(model, ONLINE, TARGET, action=[0.5])
    inside = np.arange(8)[:, None] >= [0, 4]  # The first four rows end after one step.
    steps = {"action": [1.0, 3.5], "previous_action": [3.0], "reward": [0.0, 0.0], "discount": [1.0, 1.0]}
    batch = with_steps(update.batch, inside=inside, **{name: in_every_row(values) for name, values in steps.items()})
    update = dataclasses.replace(update, batch=batch)

    assert agent.target(update).numpy() == pytest.approx([0.5 * 1] * 4 + [0.25 * 3.5] * 4)
    assert float(agent.loss(update.features("x0"), tf.zeros([8]), update)) == pytest.approx(3**2)
    inputs = {"features": tf.constant([[0.0, 0.0]]), "previous_action": tf.constant([[3.0]])}
    action, _, recorded = agent.policy((), inputs, lambda name: tf.zeros([1, 1]), None, explore=False)
    assert float(action) == pytest.approx(2 + 2 * math.tanh(0.5)) and float(recorded["previous_action"]) == 3


def test_the_previous_action_outlasts_a_stop_and_is_the_state_of_loaded_and_exported_policies(tmp_path):
    def train(name, *more):
        return train_from_state(tmp_path / name, "Recall", "SacAgent.residual_actions=True", *more)

    whole = train("whole")
    train("parts", "num_frames=102")  # In the middle of an episode.
    assert outputs(train("parts"))["train"] == outputs(whole)["train"]

    assert pisac_command("export", whole, "--out", tmp_path / "export") == 0
    observation = tf.zeros([1, 2])
    steps = [time_step.restart(observation, 1), time_step.transition(observation, tf.zeros(1))]
    for policy in (pisac.load_policy(whole), tf.saved_model.load(str(tmp_path / "export/policy"))):
        state, actions = policy.get_initial_state(1), []
        for step in steps * 2:
            action, state, _ = policy.action(step, state)
            actions.append(float(action))
            assert float(state["previous_action"]) == actions[-1]
        assert actions[0] != actions[1] and actions[:2] == actions[2:]
