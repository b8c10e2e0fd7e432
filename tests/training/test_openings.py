"""Each way to change the agent, in whole runs: it resumes exactly, and the other commands take it or refuse it."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from helpers import QUICK_CONFIG, TimeStep, board_points, outputs, pisac_command, record, rows, train
from PIL import Image
from tf_agents.drivers import dynamic_step_driver, py_driver
from tf_agents.environments import tf_py_environment
from tf_agents.eval import metric_utils
from tf_agents.metrics import tf_metrics
from tf_agents.policies import greedy_policy, py_tf_eager_policy
from tf_agents.trajectories import time_step

import pisac
from pisac.agent import variables
from pisac.config import sources
from pisac.envs import dm_control_env
from pisac.storage.run_dir import RunDir
from pisac.training import start

pytestmark = pytest.mark.usefixtures("undrawn")
SHORT = ("num_frames=500", "eval_env_interval=125", "initial_feature_step=0")
# Several openings share a run, since each run takes a while.
CASES = {
    "drqv2": (
        ["drqv2", "svea"],
        ["learn_ceb=True", "shared_encoder_pass=False", "hooks=[@Resets]", "Resets.every_frames=280", "inputs=both"],
    ),
    "spr": (
        ["spr"],
        [
            "objectives=[@SPR, @RewardPrediction, @InverseDynamics]",
            "SPR.horizon=2",
            "augmentations=[@Cutout, @RandomShift, @Intensity, @Overlay]",
            "Critic.layer_norm=True",
            "initial_feature_step=10",
            "agent_gradient_ratio=0.5",
            "SacAgent.extra_updates=1",
        ],
    ),
    "state": (["state"], ["hooks=[@Resets]", "Resets.every_frames=280", "Resets.share=0.5"]),
}


def train_case(name, folder, *more, **keywords):
    configs, assignments = CASES[name]
    return train(
        folder,
        *SHORT,
        *assignments,
        *more,
        configs=[QUICK_CONFIG, *configs],
        **{"task": "gym:SliderWithState-v0"} | keywords,
    )


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory):
    """A whole run. Beside it lies its folder as a kill during the evaluation would have left it."""
    whole = tmp_path_factory.mktemp(request.param) / "whole"

    def copy(results, step):
        shutil.copytree(whole, whole.with_name("killed"))

    return request.param, train_case(request.param, whole, eval_metrics_callback=copy)


def test_it_resumes_exactly_from_the_middle_of_an_episode(case):
    name, whole = case
    killed = whole.with_name("killed")
    assert record(killed)["agent_steps"] == 105
    assert outputs(train_case(name, killed)) == outputs(whole)
    assert record(whole)["format_version"] == 3
    assert not [warning for warning in record(killed)["warnings"] if "no effect" not in warning]


@pytest.mark.slow
def test_eval_export_and_inspect_take_it_or_refuse_it_by_name(case, tmp_path, capsys):
    name, folder = case
    assert pisac_command("eval", folder) == 0
    assert f"return {pisac.load_results(folder).final_return:.3f}" in capsys.readouterr().out

    assert pisac_command("export", folder, "--out", tmp_path / "export") == 0
    policy, generator = pisac.load_policy(folder), np.random.default_rng(0)
    observations = tf.nest.map_structure(
        lambda spec: tf.constant(generator.integers(0, 3, (2, *spec.shape)), spec.dtype),
        policy.time_step_spec.observation,
    )
    steps = TimeStep(tf.zeros([2], tf.int32), tf.zeros([2]), tf.ones([2]), observations)
    exported, expected = tf.saved_model.load(str(tmp_path / "export/policy")), policy.action(time_step.TimeStep(*steps))
    np.testing.assert_allclose(exported.action(steps, ()).action, expected.action, atol=1e-5)
    single = tf.nest.map_structure(lambda x: x[1], steps)
    np.testing.assert_allclose(exported.action(single, ()).action, expected.action[1], atol=1e-5)
    greedy = greedy_policy.GreedyPolicy(pisac.load_policy(folder, greedy=False))
    np.testing.assert_allclose(greedy.action(time_step.TimeStep(*steps)).action, expected.action, atol=1e-5)
    if name == "spr":
        encoder = tf.saved_model.load(str(tmp_path / "export/encoder"))
        np.testing.assert_allclose(encoder(observations[1].numpy()), encoder(observations)[1], atol=1e-5)
    assert ("encoder" in json.loads((tmp_path / "export/manifest.json").read_text())) == (name != "state")

    assert pisac_command("inspect", folder, "--out", tmp_path / "page") == (2 if name == "state" else 0)
    assert ("inputs='state'" in capsys.readouterr().err) == (name == "state")


def test_the_pictures_show_what_the_networks_got(case):
    name, folder = case
    pictures = {path.stem.partition("_")[2]: np.asarray(Image.open(path), int) for path in folder.glob("images/*.png")}
    if name == "drqv2":
        assert np.abs(pictures["ceb_x0_strong"] - pictures["ceb_x0"]).mean() > 5
    elif name == "spr":
        assert {"views_spr2", "views_after_action", "replay_random_crops"} <= pictures.keys()
        assert not [name for name in [*pictures, *dict(board_points(folder))] if "ceb" in name.lower()]
        assert {"SPR/Loss", "RewardPrediction/Loss", "InverseDynamics/Loss"} <= rows(folder / "train.csv")[-1].keys()
    else:
        assert not pictures and "SAC/q" in dict(board_points(folder))


def test_a_run_from_state_draws_no_image(tmp_path, monkeypatch):
    monkeypatch.delattr(dm_control_env.ControlSimulator, "render")
    assert record(train_case("state", tmp_path, "num_frames=240", task="cartpole-swingup"))["state_size"] == 5


def test_both_gives_the_chosen_entries_of_the_state_beside_the_images():
    options = {"frame_shape": (8, 8, 3), "render_quality": "plain", "inputs": "both", "state_keys": ("velocity",)}
    environment = dm_control_env.load("cartpole", "swingup", **options)
    environment.reset()
    observation = environment.step(np.float32([1])).observation
    assert observation["pixels"].shape == (8, 8, 9)
    np.testing.assert_allclose(observation["state"], environment.simulator._physics.data.qvel, rtol=1e-6)


@pytest.mark.parametrize(("share", "groups"), [(1.0, None), (0.25, ("critic",))])
def test_a_reset_renews_its_groups_and_their_optimisers_and_nothing_else(share, groups):
    settings = ["hooks=[@Resets]", f"Resets.share={share}", f"Resets.groups={groups}", "shared_encoder_pass=True"]
    with start.prepare(
        RunDir("unused"), sources.from_command("cartpole-swingup", ["debug", "sac"], settings, 0)
    ) as made:
        state = variables.named(made.learner)
        variables.assign(state, {name: np.full(v.shape, 8, v.dtype.name) for name, v in state.items()})
        made.hooks["Resets_0"](made)
        after = variables.read(state)
    renewed = {"/".join(name.split("/")[:2]) for name, value in after.items() if (value != 8).any()}
    of_critics = {"agent/critics", "agent/target_critics", "optimizers/critic"}
    assert renewed == of_critics | (
        set() if groups else {"agent/actor", "agent/log_alpha", "optimizers/actor", "optimizers/alpha"}
    )
    assert not any(value.any() for name, value in after.items() if name.startswith("optimizers/critic"))
    assert (after["agent/critics/0/joint/0/bias"] == 8 * (1 - share)).all()
    kernels = [after[f"agent/{critics}/0/joint/0/kernel"] for critics in ("critics", "target_critics")]
    assert np.array_equal(*kernels) and kernels[0].std() > 0.01


def test_the_policy_is_a_full_tf_agents_policy(reference):
    def environment():
        return dm_control_env.load("cartpole", "swingup", (24, 24, 3), render_quality="plain", episode_length=40)

    sampling, greedy, python = pisac.load_policy(reference, greedy=False), pisac.load_policy(reference), environment()
    steps = time_step.restart(python.reset().observation[None].repeat(2000, axis=0), batch_size=2000)
    distribution = sampling.distribution(steps).action
    assert isinstance(distribution, tfp.distributions.Distribution)
    quartiles = [
        np.quantile(a, [0.25, 0.5, 0.75]) for a in (distribution.sample(seed=0), sampling.action(steps).action)
    ]
    np.testing.assert_allclose(*quartiles, atol=0.15)
    wrapped = greedy_policy.GreedyPolicy(sampling)
    np.testing.assert_allclose(wrapped.action(steps).action, greedy.action(steps).action, atol=1e-6)

    rewards, python = [], environment()
    driver = py_driver.PyDriver(
        python, py_tf_eager_policy.PyTFEagerPolicy(greedy), [lambda t: rewards.append(t.reward)], max_episodes=1
    )
    driver.run(python.reset())
    in_graph = tf_py_environment.TFPyEnvironment(environment())
    result = metric_utils.eager_compute([tf_metrics.AverageReturnMetric()], in_graph, wrapped, num_episodes=1)
    assert float(result["AverageReturn"]) == pytest.approx(sum(rewards), rel=1e-3)
    counted = tf_metrics.EnvironmentSteps()
    tf.function(dynamic_step_driver.DynamicStepDriver(in_graph, sampling, [counted], num_steps=15).run)()
    assert int(counted.result()) == 15
