"""Sweeps with real processes, and a real Dask cluster on loopback."""

import os
import re
import signal
import subprocess

import distributed
import psutil
import pytest
from helpers import (
    FAKE_TASK,
    QUICK_CONFIG,
    SETTINGS_AS_FLAGS,
    command,
    contents,
    outputs,
    pisac_command,
    record,
    run_command,
    wait_until,
)

from pisac import naming
from pisac.sweep import child

ARGUMENTS = (
    "sweep",
    f"--task={FAKE_TASK}",
    f"--config={QUICK_CONFIG}",
    "--first_seed=3",
    *SETTINGS_AS_FLAGS,
)
PLAIN = naming.folder_name([FAKE_TASK, "pisac", "seed3"])


@pytest.fixture
def sweep_here(monkeypatch, capsys):
    """Runs a sweep command, and checks its points, in this process. Gives its status, its output and its errors."""
    monkeypatch.setattr(child, "check", child._check_here)
    return lambda *arguments: (pisac_command(*ARGUMENTS, *arguments), *capsys.readouterr())


def start(*arguments):
    return subprocess.Popen(
        command(*ARGUMENTS, *arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def test_ctrl_c_saves_a_failure_spares_the_rest_and_the_same_command_continues(quick_run, sweep_here, tmp_path):
    (tmp_path / "diverge.gin").write_text("train_eval.reward_scale_factor = 1e30")
    root = tmp_path / "sweep"
    arguments = ("--root_dir", root, "--variant=pisac", "--variant", tmp_path / "diverge.gin", "--jobs=2")
    sweep = start(*arguments)
    wait_until(lambda: list((root / PLAIN).glob("videos/*.gif")))
    children = psutil.Process(sweep.pid).children(recursive=True)
    os.killpg(sweep.pid, signal.SIGINT)
    sweep.communicate()
    assert (sweep.returncode, record(root / PLAIN)["status"]) == (130, "interrupted")
    assert children and not any(process.is_running() for process in children)

    status, _, errors = sweep_here(*arguments)
    assert status == 1 and re.search(r"diverge_seed3\w* failed: .*critic_loss", errors)
    assert outputs(root / PLAIN) == outputs(quick_run)
    assert record(root / PLAIN)["variant"] == "pisac"

    before = contents(root)
    assert sweep_here("--root_dir", root)[0] == 0
    status, _, errors = sweep_here("--root_dir", root, "--seeds=2", "--set=gamma=0.5")
    assert (status, "gamma was 0.99" in errors) == (2, True)
    assert contents(root) == before


def test_every_point_is_checked_first_and_index_runs_the_one_that_dry_run_shows(sweep_here, tmp_path):
    root = tmp_path / "sweep"
    status, _, errors = sweep_here("--root_dir", root, "--variant=sac", "--grid=frame_shape=[(20, 20, 3), (2, 2, 3)]")
    assert (status, "too small" in errors) == (2, True)
    arguments = ("--root_dir", root, "--variant=sac", "--grid=n_step=[1, 2]", "--frames=240")
    listing = sweep_here(*arguments, "--dry_run")[1].split()
    names = [naming.folder_name([FAKE_TASK, "sac", f"n_step={steps}", "seed3"]) for steps in (1, 2)]
    assert listing == ["0", names[0], "1", names[1]]
    assert not root.exists()
    assert sweep_here(*arguments, "--index=1")[0] == 0
    assert [path.name for path in root.iterdir()] == listing[3:]
    assert record(root / listing[3])["grid"] == {"n_step": "2"}


@pytest.mark.slow
def test_a_run_whose_dask_worker_is_killed_resumes_exactly(quick_run, tmp_path):
    loopback = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=1, threads_per_worker=1, processes=True, **loopback) as cluster,
        distributed.Client(cluster) as client,
    ):
        (worker,) = client.run(os.getpid).values()
        sweep = start("--root_dir", tmp_path, "--dask", cluster.scheduler_address)
        wait_until(lambda: list((tmp_path / PLAIN).glob("videos/*.gif")))
        os.kill(worker, signal.SIGKILL)
        _, errors = sweep.communicate(timeout=300)
    assert sweep.returncode == 0, errors
    log = (tmp_path / "logs" / f"{PLAIN}.log").read_text()
    assert "stopped by SIGTERM" in log and "Resuming" in log
    assert record(tmp_path / PLAIN)["threads"] == record(quick_run)["threads"]
    assert outputs(tmp_path / PLAIN) == outputs(quick_run)


@pytest.mark.slow
def test_every_value_of_a_grid_is_traced_and_edited_code_is_told(sweep_here, tmp_path):
    code = """
import gin, quirks

@gin.configurable
class Mine(quirks.Reporting):
    def __init__(self, context, mistake=None):
        super().__init__(context, mistake=mistake)
"""
    (tmp_path / "mine.py").write_text("from helper import Mine")
    (tmp_path / "helper.py").write_text(code)
    (tmp_path / "mine.gin").write_text("import mine\ntrain_eval.objectives = [@Mine]\ntrain_eval.learn_ceb = False")
    arguments = ("--config", tmp_path / "mine.gin", "--root_dir", tmp_path / "sweep", "--frames=220")
    status, _, errors = sweep_here(*arguments, "--grid=Mine.mistake=[none, vector]", "--dry_run")
    assert (status, "loss has shape" in errors) == (2, True)
    assert sweep_here(*arguments, "--index=0")[0] == 0
    (tmp_path / "helper.py").write_text(code + "# An edit.")
    assert (
        f"warning: The code of helper has changed since {PLAIN} ran."
        in sweep_here(*arguments, "--seeds=2", "--dry_run")[2]
    )


@pytest.mark.slow
def test_a_grid_may_ask_for_more_devices_after_fewer(tmp_path):
    result = run_command(*ARGUMENTS, "--root_dir", tmp_path, "--variant=sac", "--grid=num_devices=[1, 2]", "--dry_run")
    assert result.returncode == 0, result.stderr


def test_two_variants_that_would_be_one_run_are_refused(sweep_here, tmp_path):
    status, _, errors = sweep_here("--root_dir", tmp_path, "--config=sac", "--variant=pisac", "--variant=sac_aug")
    assert (status, "pisac and sac_aug would be the same run" in errors) == (2, True)
