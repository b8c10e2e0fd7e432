"""Teams, safety, hierarchy and slates: each learner, from a copy of its file, solves what its control cannot."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
from helpers import REPOSITORY, outputs, pisac_command, random_batch, tiny_model, train_from_state, with_steps

import pisac
from pisac.agents import qmix
from pisac.config import sources
from pisac.core.types import Field
from pisac.errors import InputError
from pisac.training import start

RATES = ("critic_learning_rate=1e-2", "actor_learning_rate=3e-3", "target_update_tau=0.1", "gamma=0.9")
FROM_STATE = ("inputs=state", "learn_ceb=False", "frame_stack=1", "use_tf_functions=False")


def evaluation_of_copy(tmp_path, module, agent, task, *assignments):
    """Trains the agent from a user's folder. Returns the last evaluation's means."""
    shutil.copy(REPOSITORY / f"pisac/agents/{module}.py", tmp_path / f"my_{module}.py")
    (tmp_path / "mine.gin").write_text(f"import my_{module}\ntrain_eval.agent_ctor = @my_{module}.{agent}")
    folder = train_from_state(tmp_path / "copy", task, *RATES, *assignments, configs=[tmp_path / "mine.gin"])
    assert f"@my_{module}.{agent}" in (folder / "config.gin").read_text()
    return means(folder)


def means(folder):
    return {name: np.mean(values) for name, values in pisac.load_results(folder).eval.items()}


@pytest.mark.slow
def test_the_mixer_finds_the_joint_move_that_a_sum_cannot_value(tmp_path):
    task, settings = "pettingzoo:two_step_game", ("num_frames=600", "gamma=0.99")
    assert evaluation_of_copy(tmp_path, "qmix", "QMIX", task, *settings, "my_qmix.QMIX.final_epsilon=1")["return"] == 8
    vdn = ("agent_ctor=@agents.qmix.QMIX", "agents.qmix.QMIX.final_epsilon=1", "agents.qmix.QMIX.mixer=vdn")
    assert means(train_from_state(tmp_path / "vdn", task, *RATES, *settings, *vdn))["return"] == 7


def test_the_safe_agent_stops_at_the_cliff_that_sac_walks_over(tmp_path):
    settings = ("num_frames=900", "SacAgent.initial_log_alpha=-3", "actor_lr_schedule=0:1:0_50%:0.1:50%")
    safe = evaluation_of_copy(tmp_path, "safe", "SafeSAC", "Cliff", *settings, "my_safe.SafeSAC.cost_limit=2")
    assert safe["cost"] <= 2 and safe["return"] > 2
    assert means(train_from_state(tmp_path / "sac", "Cliff", *RATES, "num_frames=300"))["cost"] >= 7


@pytest.mark.slow
def test_hiro_reaches_the_end_of_a_hallway_that_sac_never_sees(tmp_path):
    settings = ("num_frames=1800", "initial_collect_steps=240", "collect_steps_per_iteration=2", "gamma=0.95")
    goals = ("my_hiro.HIRO.period=10", "my_hiro.HIRO.final_epsilon=1")
    assert evaluation_of_copy(tmp_path, "hiro", "HIRO", "Hallway", *settings, *goals)["success"] == 1
    flat = train_from_state(tmp_path / "sac", "Hallway", *RATES, *settings)
    assert not np.any(pisac.load_results(flat).train["Train/AverageReturn"] > 0)


@pytest.mark.slow
def test_slateq_passes_over_the_clickbait_that_a_myopic_recommender_shows(tmp_path):
    settings = ("num_frames=500", "num_eval_episodes=20", "gym_env.load.observation_keys=['user']")
    # Without bait, two of three slates get a click, for 12 steps. With it, a session lasts little more than one.
    assert evaluation_of_copy(tmp_path, "slateq", "SlateQ", "Clickbait", *settings)["return"] > 7
    myopic = ("agent_ctor=@agents.slateq.SlateQ", *RATES, "gamma=0")
    assert means(train_from_state(tmp_path / "myopic", "Clickbait", *settings, *myopic))["return"] < 3


def test_a_players_values_do_not_depend_on_what_the_others_observe():
    fields = {"players": Field((2, 3), observed=True)}
    team = {"minimum": [0] * 4, "maximum": [1] * 4, "state_size": 6, "fields": fields, "state_fields": ["players"]}
    model = tiny_model("agent_ctor=@agents.qmix.QMIX", "inputs=state", discrete=2, **team)
    features = model.policy.features(tf.constant([[1.0, 2, 3, 4, 5, 6], [1, 2, 3, 0, 0, 0]]))
    values = model.learner.agent.values(model.learner.agent.critic, features).numpy()
    assert values[0, 0] == pytest.approx(values[1, 0]) and values[0, 1] != pytest.approx(values[1, 1])


def test_the_mixers_value_stays_bounded_at_unfamiliar_states():
    mixer, values = qmix.Mixer(feature_dim=4, players=2, size=8), tf.constant([[1.0, -2]])
    far, farther = (float(mixer(values, tf.fill([1, 4], size))) for size in (10.0, 1000.0))
    assert far == farther != float(mixer(values, tf.zeros([1, 4])))


def test_the_teams_target_takes_the_best_legal_move_of_each_player():
    team = {"minimum": [0] * 4, "maximum": [1] * 4, "state_size": 1, "fields": {"legal": Field((4,), observed=True)}}
    settings = ("agent_ctor=@agents.qmix.QMIX", "agents.qmix.QMIX.mixer=vdn", "gamma=0.5", "batch_size=2")
    model = tiny_model(*settings, *FROM_STATE, discrete=2, **team)
    agent, targets = model.learner.agent, []
    agent.values = lambda critic, features: tf.constant([[[1.0, 2], [10, 20]]] * 2)
    agent.loss = lambda features, target, update: targets.append(target) or tf.constant(0.0)
    legal = [[[1, 1, 1, 1], [1, 1, 1, 0]], [[1, 1, 1, 1], [1, 0, 1, 1]]]
    model.learner.update(with_steps(random_batch(model), legal=legal, reward=[3, 3], discount=[1, 1]))
    assert targets[0].numpy().tolist() == [[3 + (2 + 10) / 2], [3 + (1 + 20) / 2]]


def test_the_multiplier_follows_the_episodes_costs_and_never_falls_below_zero():
    gains = [f"agents.safe.SafeSAC.{text}" for text in ("proportional_gain=1", "integral_gain=0.1", "smoothing=0")]
    model = tiny_model("agent_ctor=@agents.safe.SafeSAC", *gains, *FROM_STATE, state_size=1, fields={"cost": Field()})
    multipliers = []
    for cost in (30, 10, 0, 0, 0, 20):
        model.learner.agent.end_episode({"cost": cost})
        multipliers.append(float(model.learner.agent.multiplier))
    assert multipliers == pytest.approx([2.2, 0.2, 0, 0, 0, 1.1])


def test_the_multiplier_recovers_from_a_few_very_costly_episodes():
    model = tiny_model("agent_ctor=@agents.safe.SafeSAC", *FROM_STATE, state_size=1, fields={"cost": Field()})
    for cost in [600] * 8:
        model.learner.agent.end_episode({"cost": cost})
    assert 1 < model.learner.agent.multiplier < 2
    for cost in [0] * 30:
        model.learner.agent.end_episode({"cost": cost})
    assert model.learner.agent.multiplier == 0


def test_hiro_keeps_to_random_goals_until_an_episode_has_paid():
    settings = [f"agents.hiro.HIRO.{text}" for text in ("final_epsilon=0", "epsilon_steps=1")]
    task = {
        "minimum": [-1.0],
        "maximum": [1.0],
        "state_size": 1,
        "fields": {"achieved_goal": Field((1,), observed=True)},
    }
    agent = tiny_model("agent_ctor=@agents.hiro.HIRO", *settings, *FROM_STATE, **task).learner.agent

    def noise(name, shape=(1,), kind="normal"):
        return tf.fill([1, *shape], 0.75 if kind == "uniform" else 0.0)

    inputs, goals = {"features": tf.zeros([1, 1]), "achieved_goal": tf.zeros([1, 1])}, []
    for paid in (0, 1, 0):
        agent.end_episode({"return": paid})
        goals.append(float(agent.policy(agent.initial_state(1), inputs, noise, 100, explore=True)[2]["subgoal"]))
    assert goals == [0.5, 0, 0]  # An untrained manager's own goal is 0.


def test_hiro_relabels_with_the_goal_that_explains_the_actions_and_stops_its_return_at_a_terminal():
    fields = {"achieved_goal": Field((1,), observed=True)}
    settings = ("agent_ctor=@agents.hiro.HIRO", "agents.hiro.HIRO.period=3", "gamma=0.5", "batch_size=2")
    model = tiny_model(*settings, *FROM_STATE, minimum=[-1.0], maximum=[1.0], state_size=1, fields=fields)
    agent, targets = model.learner.agent, []
    agent.worker.act = lambda inputs, noise=0: inputs[:, -1:]  # It heads straight for the goal.
    agent.manager.next_value = agent.worker.next_value = lambda inputs, normal: tf.constant([8.0, 8.0])
    agent.loss = lambda features, target, update: targets.append(target) or tf.constant(0.0)
    steps = {
        "achieved_goal": [[1, 1.2, 1.4, 1.6], [1, 1.2, 1.4, 1.4]],
        "subgoal": [-0.9, 0.9],
        "action": [[0.6, 0.4, 0.2], [0.9, 0.7, 0]],  # The first row ignored its goal, and the second kept to it.
        "reward": [[1, 2, 4], [1, 2, 0]],
        "discount": [[1, 1, 1], [1, 0, 0]],
    }
    model.learner.update(with_steps(random_batch(model), inside=np.array([[1, 1, 1], [1, 1, 0]], bool), **steps))
    assert targets[0]["goal"].numpy().ravel() == pytest.approx([0.6, 0.9])
    assert targets[0]["manager"].numpy() == pytest.approx([1 + 1 + 1 + 8 / 8, 1 + 1])
    assert targets[0]["worker"].numpy() == pytest.approx([-0.2 * 3 + 0.8 * 8, 0.2 * 3 + 0.8 * 8])


def test_a_slate_is_worth_its_items_values_weighted_by_their_chances():
    fields = {"items": Field((3, 1), observed=True), "click": Field((2,))}
    task = {"minimum": [0] * 6, "maximum": [1] * 6, "state_size": 1, "fields": fields}
    agent = tiny_model("agent_ctor=@agents.slateq.SlateQ", *FROM_STATE, discrete=2, **task).learner.agent
    agent.choice_model = lambda features, items: tf.math.log([[1.0, 2, 3, 4]])
    values = agent.slate_values(lambda features, items: tf.constant([[10.0, 20, 0, 1]]), None, None)
    assert values.numpy()[0] == pytest.approx([54 / 7, 14 / 8, 44 / 9])


@pytest.mark.parametrize(
    ("task", "preset", "message"),
    [
        ("gym:fields:Recall-v0", "safe", "needs a cost"),
        ("gym:fields:Recall-v0", "hiro", "needs a position"),
        ("gym:fields:Team-v0", "slateq", "needs an observed entry 'items'"),
        ("gym:fields:Team-v0", "dqn", "Add --config qmix"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(task, preset, message, tmp_path):
    with pytest.raises(InputError, match=message):
        start.train(tmp_path / "run", sources.from_command(task, [preset, "state"]))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "configs"),
    [
        ("pettingzoo:mpe2.simple_spread_v4", ["qmix"]),
        ("pettingzoo:pettingzoo.butterfly.cooperative_pong_v6", ["qmix"]),
        ("hanabi:small", ["qmix"]),
        ("gym:SafetyBallCircle-v0", ["safe"]),
        ("gym:PointMaze_UMaze-v3", ["hiro", str(REPOSITORY / "configs/sweeps/umaze.gin")]),
        ("recsim:interest_evolution", ["slateq"]),
    ],
)
def test_each_preset_resumes_exactly_in_workers_and_its_run_opens(task, configs, tmp_path):
    def train(name, frames):
        schedules = [f"{part}_lr_schedule=None" for part in ("actor", "critic", "feature")]
        lengths = ("initial_collect_frames=120", "log_env_interval=20", "num_eval_episodes=1", "frames_per_eval=0")
        settings = (
            *schedules,
            *lengths,
            "num_envs=2",
            *(f"agents.{a}.epsilon_steps=50" for a in ("qmix.QMIX", "hiro.HIRO")),
        )
        start.train(tmp_path / name, sources.from_command(task, configs, settings, seed=1, frames=frames))
        return tmp_path / name

    whole = train("whole", 300)
    train("parts", 204)
    assert outputs(train("parts", 300))["train"] == outputs(whole)["train"]
    assert pisac_command("eval", whole) == pisac_command("report", whole, "--out", tmp_path / "report") == 0
    for kind in ([], ["--format", "onnx"]):
        assert pisac_command("export", whole, "--out", tmp_path / f"export{len(kind)}", *kind) == 0
