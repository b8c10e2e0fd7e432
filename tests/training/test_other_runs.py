"""Whole runs with discrete actions, on-policy, offline, and with environments in workers."""

import collections
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tensorflow as tf
from helpers import (
    FAKE_TASK,
    QUICK_CONFIG,
    TimeStep,
    board_points,
    outputs,
    pisac_command,
    record,
    rows,
    train,
    wait_until,
)

import pisac
from pisac.training.run import Run

pytestmark = pytest.mark.usefixtures("undrawn")
SHORT = ("num_frames=640", "eval_env_interval=80", "initial_feature_step=0")
CASES = {
    "dqn": ("gym:CartPole-v1", ["num_envs=2", "collect_steps_per_iteration=3"]),
    "ppo": (FAKE_TASK, ["num_envs=1", "PPO.rollout_steps=48", "PPO.epochs=2"]),
    "offline": (FAKE_TASK, ["num_updates=160"]),
}


def train_case(name, folder, quick_run, *more, **keywords):
    task, assignments = CASES[name]
    keywords |= {"episodes": str(quick_run)} if name == "offline" else {}
    return train(folder, *SHORT, *assignments, *more, configs=[QUICK_CONFIG, name], task=task, **keywords)


@pytest.fixture(scope="module", params=CASES)
def case(request, tmp_path_factory, quick_run):
    """A whole run, and its folder as a kill would have left it at a moment between two updates."""
    name, root, save, pause = request.param, tmp_path_factory.mktemp(request.param), Run.save, Run.pause

    def pause_and_copy(self, activity=None):
        moment = self.position.agent_steps, self.position.gradient_steps
        if moment in ((107, 18), (98, 4), (0, 90)):
            save(self)
        if moment in ((130, 26), (120, 6), (0, 120)) and not (root / "killed").exists():
            shutil.copytree(root / "whole", root / "killed")
        pause(self, activity)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "pause", pause_and_copy)
        patch.setattr("helpers.DEBUG_SETTINGS", ("replay_buffer_capacity=10",))
        yield name, train_case(name, root / "whole", quick_run), root / "killed"


def test_it_resumes_exactly_and_with_the_replay_on_the_device(case, quick_run):
    name, whole, killed = case
    assert 0 < record(killed)["gradient_steps"] < record(whole)["gradient_steps"]
    resumed = train_case(name, killed, quick_run, "replay_device=device")
    assert outputs(resumed) == outputs(whole)
    assert record(killed)["replay"] == ("host" if name == "ppo" else "device")
    assert "CEB/Iyz" in rows(whole / "train.csv")[-1]
    assert not [child for child in psutil.Process().children() if "pisac.training.workers" in child.cmdline()]
    assert not [warning for warning in record(whole)["warnings"] if "no effect" not in warning]
    if name == "offline":
        assert (record(whole)["frames"], list(whole.glob("episodes/*"))) == (0, [])


def test_tensorboard_has_losses_and_pictures_up_to_the_last_evaluation(case):
    name, folder, _ = case
    steps = collections.defaultdict(list)
    for tag, step in board_points(folder):
        steps[tag].append(step)
    evaluated = [80, 160] if name == "offline" else [320, 640]
    assert steps["AverageReturn/Eval"] == steps["AverageReturn/video"] == evaluated
    assert steps["overview/timeline"] == evaluated[name == "ppo" :]  # Its first update comes later.
    assert steps["CEB/Iyz"] and min(steps["CEB/Iyz"]) > 0
    if name == "offline":
        assert steps["Losses/critic_loss"] == [*range(25, 160, 25), 160]


def test_eval_export_report_and_inspect_take_it(case, tmp_path, capsys):
    name, folder, _ = case
    unit = "160 updates" if name == "offline" else "640 frames"
    assert pisac_command("eval", folder) == 0
    assert f"{unit}: return {pisac.load_results(folder).final_return:.3f}" in capsys.readouterr().out

    assert pisac_command("export", folder, "--out", tmp_path / "export") == 0
    environment, exported = pisac.load_environment(folder), tf.saved_model.load(str(tmp_path / "export/policy"))
    step = tf.nest.map_structure(tf.constant, environment.reset())
    action = exported.action(TimeStep(*step), ()).action.numpy()
    np.testing.assert_allclose(action, pisac.load_policy(folder).action(step).action, atol=1e-5)
    assert environment.action_spec().check_array(np.asarray(action))
    assert ("discrete" in json.loads((tmp_path / "export/manifest.json").read_text())["action"]) == (name == "dqn")

    assert pisac_command("inspect", folder, "--out", tmp_path / "page") == 0
    assert f"at {unit}" in (tmp_path / "page/index.html").read_text()
    assert pisac_command("report", folder, "--out", tmp_path / "report") == 0
    tables = (tmp_path / "report/tables.md").read_text()
    assert f"{pisac.load_results(folder).final_return:.1f} (1) at {unit.split()[0]}" in tables
    assert ("Return at 160 updates" in tables) == (name == "offline")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cartpole-swingup", "--config=offline"], "Add --episodes DIR"),
        (["cartpole-swingup", "--episodes"], "Add --config offline"),
        (["finger-spin", "--config=offline", "--episodes"], "actions have size 1, and finger-spin's 2"),
    ],
)
def test_an_offline_run_that_lacks_something_is_refused(arguments, message, reference, tmp_path, capsys):
    arguments = [*arguments, reference] if "--episodes" in arguments else arguments
    assert pisac_command("train", *arguments, "--root_dir", tmp_path / "run") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


WITH_WORKERS = """
import os, signal, psutil
from pisac import RunFailed
from pisac.config import registry, sources
from pisac.training import workers

with registry.activate(sources.from_command("gym:CartPole-v1", [], ["num_envs=2", "random_seed=0"])) as config:
    with workers.environments(config) as make:
        first, second = make(), make()
        children = sorted(child.pid for child in psutil.Process().children())
        os.kill(children[0], signal.SIGKILL)
        try:
            first.start(0), second.start(0)
        except RunFailed as error:
            print(children[1], error, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.slow
def test_a_worker_that_dies_is_reported_and_none_outlives_a_killed_run():
    result = subprocess.run([sys.executable, "-c", WITH_WORKERS], capture_output=True, text=True, timeout=300)
    survivor, _, message = result.stdout.partition(" ")
    assert result.returncode == -signal.SIGKILL and "died of SIGKILL" in message, result.stderr

    def is_gone():
        try:
            return psutil.Process(int(survivor)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(is_gone)
