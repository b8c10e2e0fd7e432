"""The recurrent agent: its transitions against the policy's own steps, and whole runs on a task that needs memory."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from by_hand import constant
from helpers import outputs, pisac_command, random_batch, tiny_model, train_from_state, with_steps
from tf_agents.trajectories import time_step

import pisac
from pisac.agents import Agent, Group
from pisac.errors import InputError

SMALL = ("Recurrent.size=16", "Recurrent.length=8", "Recurrent.burn_in=1", "gamma=0.9", "target_update_tau=0.1")
LEARNING = (*SMALL, "critic_learning_rate=1e-2", "actor_learning_rate=1e-2", "num_frames=450", "num_eval_episodes=20")


@gin.configurable
class Keeper(Agent):
    """Keeps what it is given."""

    def __init__(self, context):
        super().__init__()
        self.weight, self.groups = tf.Variable(0.0), {"all": Group(["weight"], 0, trained_by_loss=True)}

    def act(self, features, noise, step, explore):
        Keeper.acted_on = features[0]
        return features[:, -2:]

    def loss(self, features, target, update):
        Keeper.seen = features.numpy(), update.target_features("x1").numpy(), update.batch.n_step_reward.numpy()
        return self.weight**2


def test_the_inner_agent_gets_the_memory_that_the_policy_would_have_had_also_across_an_episodes_end():
    settings = (
        "memory_ctor=@Recurrent",
        "agent_ctor=@Keeper",
        "inputs=state",
        "learn_ceb=False",
        "batch_size=7",
        "critic_learning_rate=0",
    )
    sizes = ("Recurrent.size=5", "Recurrent.length=7", "Recurrent.burn_in=1", "n_step=2", "gamma=0.5", "frame_stack=1")
    model = tiny_model(*settings, *sizes, "use_tf_functions=False", "Recurrent.prediction_weight=1", state_size=1)
    constant(model.learner.agent.predictor, [2, 0.3])
    # One sequence. Its episode passes the states 1 to 4 and ends in 5, and the next one starts from 11.
    states = np.float32([[1, 2, 3], [2, 3, 4], [3, 4, 5], [4, 5, 5], [11, 12, 13], [12, 13, 14], [13, 14, 15]]) / 10
    inside, actions = states[:, 1:] > states[:, :-1], np.random.default_rng(0).random((7, 2), np.float32)
    previous = np.float32([[1, 1], *actions[:3], [0, 0], *actions[4:6]])
    steps = {"state": states, "reward": 10 * states[:, :2] * inside, "discount": inside}
    batch = with_steps(random_batch(model), inside=inside, action=actions, previous_action=previous, **steps)
    batch.first[:] = np.arange(7) == 4
    metrics = model.learner.update(batch).metrics
    # The rewards are 2, 3, 4 and 11. The state rises by 0.1 three times, and by 0.7 from one episode to the next.
    expected = (0 + 1 + 4 + 81 + 3 * 0.2**2 / ((3 * 0.1**2 + 0.7**2) / 4)) / 4
    assert metrics["Recurrent/prediction_loss"] == pytest.approx(expected, rel=1e-4)

    def play(state, observations, previous_actions):
        for observation, action in zip(observations, previous_actions):
            inputs = {"features": np.float32([[observation / 10]]), "previous_action": action[None]}
            _, state, _ = model.learner.agent.policy(state, inputs, lambda name: tf.zeros([1, 2]), 0, explore=False)
            yield observation, Keeper.acted_on

    stored, blank = tf.constant(batch.window["memory"][:1, 0]), model.learner.agent.initial_state(1)
    acted_on = dict([*play(stored, [1, 2, 3, 4, 5], [previous[0], *actions]), *play(blank, [11, 12, 13], previous[4:])])
    features, next_features, n_step_rewards = Keeper.seen
    np.testing.assert_allclose(features, [acted_on[state] for state in (2, 3, 4, 11)], atol=1e-5)
    np.testing.assert_allclose(next_features, [acted_on[state] for state in (4, 5, 5, 13)], atol=1e-5)
    assert n_step_rewards.tolist() == pytest.approx([2 + 1.5, 3 + 2, 4, 11 + 6])


def test_the_critics_loss_trains_the_memory_and_the_encoder_beside_ceb():
    shared = ("shared_encoder_pass=True", "agent_gradient_ratio=1", "SacAgent.extra_updates=1", "CEB.smooth_mode=None")
    model = tiny_model("memory_ctor=@Recurrent", *SMALL, *shared, "use_tf_functions=False")
    metrics = model.learner.update(random_batch(model)).metrics
    assert min(metrics[f"GradientNorms/{name}"] for name in ("memory", "encoder", "critic", "actor", "objectives")) > 0
    assert (model.learner.balance.norms.numpy() > 0).all()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("agent_ctor=@PPO", "Use plain SAC, DQN or DrQ-v2"),
        ("use_augmented_q=True", "Use plain SAC, DQN or DrQ-v2"),
        ("batch_size=12", "sequences of 8 steps need a batch_size that they divide"),
        ("n_step=7", "must exceed burn_in"),
    ],
)
def test_what_cannot_take_it_is_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        tiny_model("memory_ctor=@Recurrent", *SMALL, assignment)


def test_dqn_learns_what_needs_memory_and_its_loaded_and_exported_policies_carry_the_state(tmp_path):
    folder = train_from_state(tmp_path / "run", "DiscreteRecall", "agent_ctor=@DQN", *LEARNING, configs=["recurrent"])
    assert pisac.load_results(folder).final_return == 1
    assert pisac_command("export", folder, "--out", tmp_path / "export") == 0
    for policy in (pisac.load_policy(folder), tf.saved_model.load(str(tmp_path / "export/policy"))):
        state = policy.get_initial_state(2)
        for cues in ([-1, 1], [1, -1]):  # The second episodes get the state that the first ones left.
            step = time_step.restart(tf.constant([[cue, 0] for cue in cues], tf.float32), 2)
            for time in (1, 2, 3):
                state = policy.action(step, state).state
                step = time_step.transition(tf.constant([[0, time / 4]] * 2), tf.zeros(2))
            assert (2 * policy.action(step, state).action.numpy() - 1).tolist() == cues


@pytest.mark.slow
def test_sac_learns_it_beside_ceb_on_the_state_and_neither_a_stop_nor_more_evaluations_change_a_number(tmp_path):
    def train(name, *more):
        settings = (*LEARNING, "SacAgent.initial_log_alpha=-4", "learn_ceb=True", "CEB.smooth_mode=None", *more)
        return train_from_state(tmp_path / name, "Recall", *settings, configs=["recurrent"])

    whole = train("whole")
    results = pisac.load_results(whole)
    assert results.final_return > 0.9 and results.train["CEB/Iyz"][-1] > 0
    assert pisac.load_encoder(whole)(np.zeros((1, 2), np.float32))[0].shape == (1, 8)
    train("parts", "num_frames=302", "frames_per_eval=101")  # In the middle of an episode.
    assert outputs(train("parts"))["train"] == outputs(whole)["train"]
