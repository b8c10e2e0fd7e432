"""A run ends with the same numbers however it was stopped."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import (
    FIXTURES,
    QUICK,
    command,
    contents,
    outputs,
    record,
    rows,
    run_command,
    train,
    train_debug,
    wait_until,
)

import pisac
from pisac.errors import InputError, Interrupted, RunFailed
from pisac.storage import checkpoints, run_dir
from pisac.training.run import Run

KILLED_WHILE_SAVING = """
import pathlib, signal, sys
from pisac import cli

def watch(event, arguments):
    if event == "os.rename" and "000000280-000000240" in str(arguments[0]):
        half_written = pathlib.Path(arguments[0])
        half_written.write_bytes(half_written.read_bytes()[:5000])
        signal.raise_signal(signal.SIGKILL)

sys.addaudithook(watch)
cli.main()
"""


def start(folder, **options):
    return subprocess.Popen(
        command("train", *QUICK, "--root_dir", folder),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def copy_of(run, tmp_path):
    return shutil.copytree(run, tmp_path / "moved")


def logged_rows(folder):
    return (folder / "train.csv").read_text().count("\n") if (folder / "train.csv").exists() else 0


@pytest.mark.parametrize("first_moment", [2, pytest.param(0, marks=pytest.mark.slow)])
def test_real_kills_and_signals_change_nothing(first_moment, quick_run, tmp_path):
    folder, generator = tmp_path / "run", random.Random(0)
    moments = [
        (signal.SIGKILL, lambda: (folder / "run.json").exists(), 0),
        (signal.SIGKILL, lambda: logged_rows(folder) > 3, generator.uniform(0, 0.3)),
        (signal.SIGTERM, lambda: logged_rows(folder) > 5, generator.uniform(0, 0.1)),
    ]
    for number, moment, delay in moments[first_moment:]:
        process = start(folder)
        wait_until(lambda: moment() or process.poll() is not None)  # noqa: B023
        time.sleep(delay)
        process.send_signal(number)
        process.communicate()
        if number == signal.SIGTERM:
            assert (process.returncode, record(folder)["status"]) == (143, "interrupted")
        elif delay:
            assert (process.returncode, record(folder)["status"]) == (-9, "running")
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, "train", *QUICK, "--root_dir", folder])
    assert killed.returncode == -signal.SIGKILL
    assert [path.name for path in folder.rglob("*.partial")] == ["000000280-000000240.npz.partial"]
    assert outputs(train(folder)) == outputs(quick_run)
    assert not list(folder.rglob("*.partial"))


def test_stops_at_awkward_moments_and_a_failing_callback_change_nothing(quick_run, tmp_path, monkeypatch):
    """They come in the middle of pretraining, of an evaluation and of an episode."""
    moments = [(50, 4, None), (75, 35, "evaluating"), (172, 132, None)]
    pause, visits = Run.pause, []

    def pause_or_stop(self, activity=None):
        if moments and (self.position.agent_steps, self.position.gradient_steps, activity) == moments[0]:
            visits.append(None)
            if activity is None or len(visits) > 12:
                moments.pop(0)
                os.kill(os.getpid(), signal.SIGINT)
        pause(self, activity)

    def callback(results, step):
        raise ValueError("the dashboard is down")

    monkeypatch.setattr(Run, "pause", pause_or_stop)
    for agent_steps, gradient_steps, _ in list(moments):
        with pytest.raises(Interrupted):
            train(tmp_path)
        assert max(checkpoints.listing(tmp_path / "checkpoints")) == (agent_steps, gradient_steps)
    with pytest.raises(RunFailed, match="the dashboard is down"):
        train(tmp_path, eval_metrics_callback=callback)
    assert record(tmp_path)["status"] == "failed"
    assert "ValueError: the dashboard is down (at " in record(tmp_path)["reason"]
    assert outputs(train(tmp_path)) == outputs(quick_run)


@pytest.mark.slow
def test_saving_by_the_clock_disturbs_nothing_and_an_extended_run_adds_only_its_closing_evaluation(
    quick_run, tmp_path, monkeypatch
):
    saves, save = [], Run.save
    with monkeypatch.context() as patch:
        patch.setattr("pisac.training.run.SAVE_SECONDS", 0.02)
        patch.setattr(Run, "save", lambda self: (saves.append(self.position.agent_steps), save(self)))
        train(tmp_path, "num_frames=444")
    assert set(saves) - {0, 35, 70, 105, 111}
    train(tmp_path)
    assert rows(tmp_path / "train.csv") == rows(quick_run / "train.csv")
    evaluations = rows(tmp_path / "eval.csv")
    assert [row for row in evaluations if row["frames"] != "444"] == rows(quick_run / "eval.csv")
    assert len(evaluations) == 10


def test_a_second_interrupt_leaves_at_once():
    code = """
import signal
from pisac import signals
with signals.requests_to_stop() as received:
    signal.raise_signal(signal.SIGINT)
    print(*received, flush=True)
    signal.raise_signal(signal.SIGINT)
    print("still here")
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (130, "2\n", "")


def test_a_finished_run_says_so_and_changes_nothing(quick_run, tmp_path, capsys):
    folder = copy_of(quick_run, tmp_path)
    before = contents(folder)
    train(folder, "num_frames=600", seed=None)
    assert "already finished" in capsys.readouterr().out
    assert contents(folder) == before


@pytest.mark.slow
def test_a_damaged_newest_checkpoint_falls_back_and_changed_code_is_told(reference, tmp_path, capsys):
    folder = copy_of(reference, tmp_path)
    newest = max((folder / "checkpoints").iterdir())
    data = bytearray(newest.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 400] = b"\xff" * 400
    newest.write_bytes(data)
    facts = record(folder)
    (folder / "run.json").write_text(json.dumps(facts | {"status": "running", "modules": {"pisac": "other"}}))
    assert outputs(train_debug(folder)) == outputs(reference)
    warnings = capsys.readouterr().err
    assert f"{newest.name} is damaged" in warnings
    assert "code of pisac has changed" in warnings


@pytest.mark.parametrize(
    ("damage", "assignment", "message"),
    [
        (lambda run: max(run.glob("episodes/*")).write_bytes(b"x"), "gamma=0.99", "000000270-000000300.npz is damaged"),
        (lambda run: (run / "episodes/000000240-000000270.npz").unlink(), "gamma=0.99", "240 to 270 are missing"),
        (lambda run: shutil.rmtree(run / "checkpoints"), "gamma=0.99", "no usable checkpoint"),
        (lambda run: (run / "eval.csv").write_text("frames\n"), "gamma=0.99", "eval.csv has fewer"),
        (lambda run: (run / "run.json").write_text('{"format_version": 4}'), "gamma=0.99", "run format 4"),
        (lambda run: (run / "run.json").unlink(), "gamma=0.99", "holds other things"),
        (lambda run: None, "gamma=0.9", "gamma was 0.99 and is now 0.9"),
        (lambda run: None, "CEB.temperature=2", "ceb_task.CEB.temperature was 1.0 and is now 2.0"),
    ],
)
def test_what_cannot_be_resumed_whole_is_refused_and_left_alone(damage, assignment, message, quick_run, tmp_path):
    folder = copy_of(quick_run, tmp_path)
    damage(folder)
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        train(folder, assignment, "num_frames=1300")
    assert contents(folder) == before


def test_a_second_process_is_refused_while_the_lock_is_held(quick_run, tmp_path):
    folder = copy_of(quick_run, tmp_path)
    with run_dir.RunDir(folder).lock(), pytest.raises(InputError, match="Another process"):
        train(folder)


@pytest.mark.slow
def test_a_write_that_fails_ends_the_run_with_status_1_and_its_cause(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # Less than a checkpoint.

    result = run_command("train", *QUICK, "--root_dir", tmp_path, preexec_fn=limit_files)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "File too large" in record(tmp_path)["reason"]
    assert record(train(tmp_path, "num_frames=240"))["status"] == "finished"


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(RunFailed, match=r"Losses/critic_loss is (inf|nan) at gradient step 11"):
        train(tmp_path, "reward_scale_factor=1e30")
    path, checkpoint = checkpoints.read_newest(tmp_path / "checkpoints")
    assert path.name.startswith("000000035")
    assert all(np.isfinite(value).all() for value in checkpoint.variables.values())


def test_a_run_of_format_1_opens_and_resumes(tmp_path):
    folder = copy_of(FIXTURES / "format_1", tmp_path)
    stored = np.load(FIXTURES / "format_1_features.npz")
    np.testing.assert_allclose(pisac.load_encoder(folder)(stored["observations"])[0], stored["features"], atol=1e-4)
    earlier = rows(folder / "train.csv")
    result = run_command(
        "train",
        "--config",
        folder / "config.gin",
        "--root_dir",
        folder,
        "--frames",
        400,
        env=os.environ | {"PISAC_THREADS": "1"},
    )
    assert result.returncode == 0, result.stderr
    assert "at 300 frames" in result.stdout
    assert record(folder)["threads"] == 2
    assert rows(folder / "train.csv")[:-1] == earlier
    assert rows(folder / "eval.csv")[-1]["frames"] == "400"


def test_repeating_a_finished_command_needs_no_tensorflow(quick_run):
    code = "import sys; from pisac import cli; sys.exit(cli.main() or 'tensorflow' in sys.modules)"
    said = subprocess.check_output([sys.executable, "-c", code, "train", *QUICK, "--root_dir", quick_run], text=True)
    assert "already finished" in said
