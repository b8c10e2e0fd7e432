"""Nothing goes unlearned, or is learned from nonsense, in silence."""

import json
import os
import random
import subprocess
import sys

import gin
import numpy as np
import pytest
import quirks
import tensorflow as tf
from helpers import REPOSITORY, outputs, pisac_command, record, rows, run_command, train

import pisac
from pisac.agents import SacAgent
from pisac.envs import gym_env
from pisac.errors import InputError, RunFailed

pytestmark = pytest.mark.usefixtures("undrawn")
QUICK = ("num_frames=300", "num_eval_episodes=1", "image_summary_interval=0")
NO_CEB = (*QUICK, "learn_ceb=False")


def slide(folder, *assignments, **options):
    return train(folder, *assignments, f"gym_env.load.environment_kwargs={options}")


def warned(folder, capsys):
    """Each warning is printed once, and kept."""
    kept = record(folder)["warnings"]
    assert capsys.readouterr().err.splitlines() == [f"warning: {warning}" for warning in kept]
    return " ".join(warning for warning in kept if "no effect" not in warning)


@pytest.mark.slow
def test_late_weights_tags_and_a_hooks_state_all_survive_a_resume(tmp_path, capsys):
    tags = ["-logp", "x", "X", "a,b", "'=1"]
    parts = (
        "objectives=[@LateHead, @Reporting]",
        "LateHead.with_spare=True",
        f"Reporting.tags={tags}",
        "hooks=[@Counter]",
    )
    whole = slide(tmp_path / "whole", *NO_CEB, *parts, "num_frames=600")
    text = warned(whole, capsys)
    assert text.startswith("The update reads in_a_closure")
    assert text.endswith("not learning, since no gradient reaches them: objectives/LateHead/spare.")
    early = np.load(slide(tmp_path / "parts", *NO_CEB, *parts) / "snapshots/000000300.npz")
    resumed = slide(tmp_path / "parts", *NO_CEB, *parts, "num_frames=600")
    assert (rows(resumed / "train.csv"), rows(resumed / "eval.csv")) == (
        outputs(whole)["train"],
        outputs(whole)["eval"],
    )
    name = "objectives/LateHead/head/kernel"
    assert np.abs(np.load(resumed / "snapshots/000000600.npz")[name] - early[name]).min() > 0
    log = pisac.load_results(resumed).train
    assert [log[tag][-1] for tag in tags] == [1, 2, 3, 4, 5]
    assert log["Counter/calls"][-1] == np.mean(range(22, 28)) and quirks.Counter.state == {"calls": 0}


@gin.configurable
class Forgetful(SacAgent):
    def __init__(self, context, forgets):
        super().__init__(context)
        self.bonus = tf.Variable(0.0)
        if forgets == "acting":
            self.acting = ()


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["objectives=[@Reporting]", "Reporting.tags=[frames]"], "cannot be named 'frames'"),
        (["objectives=[@Reporting]", "Reporting.mistake=vector"], r"Reporting's loss has shape \(16,\)"),
        (
            ["objectives=[@Reporting]", "Reporting.mistake=name"],
            r"rewardz.*\(at .*quirks.py, line \d+; PISAC_TRACEBACK=1",
        ),
        (["agent_ctor=@Forgetful", "Forgetful.forgets=group"], "No optimiser would train Forgetful's bonus"),
        (["agent_ctor=@Forgetful", "Forgetful.forgets=acting"], "Forgetful's policy reads actor/"),
    ],
)
def test_a_part_that_would_go_wrong_is_refused_by_name(assignments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        slide(tmp_path / "run", *NO_CEB, *assignments)
    assert not (tmp_path / "run").exists()


def test_episodes_too_short_for_ceb_and_black_images_are_told_here_and_in_the_report(tmp_path, capsys):
    folder = slide(tmp_path / "run", *QUICK, length=7, look="black")
    text = warned(folder, capsys)
    assert "Most updates skip the objectives" in text and "blank images" in text
    assert rows(folder / "train.csv")[-1]["Objectives/skipped"] == "1.0"
    assert pisac_command("report", folder, "--out", tmp_path / "report") == 0
    assert "run: Most updates skip the objectives" in (tmp_path / "report/index.html").read_text()


def test_an_environment_that_ignores_its_seed_has_its_episode_closed_on_resume(tmp_path, capsys):
    slide(tmp_path, *NO_CEB, seeded=False, look="still")
    assert "image did not change" in warned(tmp_path, capsys)
    slide(tmp_path, *NO_CEB, "num_frames=440", "keep_episodes=True", seeded=False, look="still")
    assert "resume is not exact" in capsys.readouterr().err
    assert [path.stem for path in sorted(tmp_path.glob("episodes/*"))][-2:] == [
        "000000060-000000075",
        "000000075-000000105",
    ]
    assert np.load(tmp_path / "episodes/000000060-000000075.npz")["discounts"][-1] == 1


def test_a_physics_fault_is_told_and_counted(tmp_path, capsys):
    train(tmp_path, *NO_CEB, "dm_control_env.load.env_load_fn=@load_unstable", task="cartpole-swingup")
    assert "physics became unstable" in " ".join(record(tmp_path)["warnings"])
    assert [row["Train/PhysicsFaults"] for row in rows(tmp_path / "train.csv")] == ["1.0"] * 3


def test_a_reward_that_is_not_finite_in_an_evaluation_fails_the_run_and_spares_the_report(quick_run, tmp_path, capsys):
    def break_later_environments(*arguments):
        patch.setitem(quirks.gymnasium.spec("Slider-v0").kwargs, "reward", np.nan)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunFailed, match="reward of nan"):
        train(tmp_path / "bad", *NO_CEB, baseline_log_fn=break_later_environments)
    facts = json.loads((tmp_path / "bad/run.json").read_text(), parse_constant=pytest.fail)
    assert (facts["status"], facts["agent_steps"]) == ("failed", 70)
    assert pisac_command("report", quick_run, tmp_path, "--out", tmp_path / "report") == 0
    assert "bad: The run failed: The environment gave a reward of nan" in capsys.readouterr().err


def test_a_task_with_no_render_modes_shows_its_observation():
    assert gym_env.load("SliderWithNoModes-v0").reset().observation.any()


@pytest.mark.slow
def test_a_gymnasium_mujoco_task_needs_no_display_and_outlives_another():
    code = """
import gc
from pisac.envs import gym_env
first, second = (gym_env.load("InvertedPendulum-v5", (32, 32, 3)) for _ in range(2))
before = first.reset().observation
second.reset(), second.close()
del second
gc.collect(), first.seed(0)
assert before.std() > 5 and (first.reset().observation == before).all()
"""
    bare = {
        name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY")
    }
    result = subprocess.run([sys.executable, "-c", code], env=bare, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_a_scripts_own_objective_is_not_needed_to_act_and_a_tasks_module_is_found_again(tmp_path):
    script = f"""
import gin, pisac, tensorflow as tf
from pisac.objectives import Objective, Output

@gin.configurable
class Own(Objective):
    def __init__(self, context, size=1):
        super().__init__()
    def loss(self, features, batch, noise):
        return Output(tf.reduce_mean(features))

pisac.train_eval(
    {str(tmp_path / "run")!r}, task="gym:quirks:Slider-v0", configs=["debug"], objectives=[Own], learn_ceb=False,
    num_frames=208, use_tf_functions=False,
)
"""
    (tmp_path / "script.py").write_text(script)
    subprocess.run([sys.executable, tmp_path / "script.py"], cwd=REPOSITORY / "tests", check=True)
    assert record(tmp_path / "run")["modules"].keys() == {"pisac", "quirks", "__main__.Own"}
    result = run_command("eval", "run", cwd=tmp_path)
    assert f"return {record(tmp_path / 'run')['latest_return']:.3f}" in result.stdout, result.stderr


def test_loading_leaves_the_callers_random_state_alone(reference):
    def draws(load):
        tf.keras.utils.set_random_seed(1)
        load(reference)
        return [
            tf.keras.layers.Dense(1)(tf.ones([1, 1]))[0, 0],
            tf.random.normal([]),
            np.random.rand(),
            random.random(),
        ]

    assert draws(pisac.load_encoder) == draws(pisac.load_policy) == draws(lambda run: None)


@pytest.mark.slow
def test_loading_leaves_the_callers_threads_alone(reference):
    code = f"import pisac, tensorflow as tf; pisac.load_encoder({str(reference)!r}); t = tf.config.threading"
    code += "; assert t.get_intra_op_parallelism_threads() == t.get_inter_op_parallelism_threads() == 0"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
