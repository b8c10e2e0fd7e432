"""A tracker gets what TensorBoard gets, and a run with one is the same method as a run without."""

import shutil
import signal
import subprocess
import sys
import types
from unittest import mock

import gin
import pytest
from helpers import QUICK, board_points, pisac_command, train

import pisac
from pisac.errors import RunFailed
from pisac.hooks import Hook
from pisac.report import runs
from pisac.storage.run_dir import RunDir
from pisac.training import trackers

KILLED_AFTER_A_CHECKPOINT = """
import signal
from pisac import cli, launch

launch.load_tensorflow()
from pisac.training.run import Run

def save_and_die(self, save=Run.save):
    save(self)
    if self.frames == 300:
        signal.raise_signal(signal.SIGKILL)

Run.save = save_and_die
cli.main()
"""


def rows_sent(offline_folder):
    records = trackers.records_in(next(offline_folder.glob("*.wandb")))
    rows = [{item.key or item.nested_key[0]: item.value_json for item in each.history.item} for each in records]
    return [row for row in rows if row]


@pytest.mark.slow
def test_wandb_gets_settings_and_each_point_once_by_frames_across_a_kill_and_an_extension(tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "_DISABLE_STATS": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "run"
    arguments = ("train", *QUICK, "--config=sac_aug", "--set=hooks=[@WandB]", "--set=checkpoint_env_interval=75")
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_A_CHECKPOINT, *arguments, "--root_dir", folder])
    assert killed.returncode == -signal.SIGKILL
    for frames in (400, 600):
        assert (
            pisac_command(*arguments, f"--frames={frames}", f"--set=WandB.project=p{frames}", "--root_dir", folder) == 0
        )
        sys.modules["wandb"].teardown()
    starts = sorted(folder.glob("wandb/offline-run-*"))
    assert len(starts) == 3 and len({start.name.rpartition("-")[2] for start in starts}) == 1
    rows = [row for start in starts for row in rows_sent(start)]
    for tag in ("Eval/AverageReturn", "Losses/critic_loss", "frames_per_second"):
        sent = [int(row["frames"]) for row in rows if tag in row]
        assert sent == [step for name, step in board_points(folder) if name == tag] and sent[0] <= 300
    assert [float(row["Eval/AverageReturn"]) for row in rows if "Eval/AverageReturn" in row] == pytest.approx(
        pisac.load_scores(folder)["return"]
    )
    assert len(list(folder.glob("wandb/offline-run-*/files/media/videos/*/*.gif"))) >= 3
    assert list(starts[-1].glob("files/media/images/overview/*.png"))
    records = trackers.records_in(next(starts[-1].glob("*.wandb")))
    config = {item.key: item.value_json for each in records for item in each.run.config.update}
    assert (config["batch_size"], config["encoders.ReluConv.filters"]) == ("16", '"(4,)"')
    (curve,), _ = runs.read_runs([folder])
    assert (
        curve.settings["train_pisac.train_eval.hooks"] == "()"
        and curve.settings["pisac.hooks.WandB.project"] == "'pisac'"
    )


@gin.configurable
class Listening(Hook):
    only_observes, points = True, []

    def write(self, kind, tag, value, step):
        self.points.append((tag, step))


def test_a_tracker_gets_each_point_once_when_a_run_falls_back_to_its_checkpoint(tmp_path):
    def fail(results, step):
        if step == 150:  # The last checkpoint is at step 140, and a row was logged since.
            raise ValueError

    settings = ("learn_ceb=False", "hooks=[@Listening]", "num_frames=700")
    with pytest.raises(RunFailed):
        train(tmp_path, *settings, eval_metrics_callback=fail)
    on_board = [point for point in board_points(train(tmp_path, *settings)) if "hparams" not in point[0]]
    sent, shown = (sorted(p for p in points if "_vs_Seconds" not in p[0]) for points in (Listening.points, on_board))
    assert sent == shown and ("Eval/AverageReturn", 600) in sent


def test_a_copy_of_a_run_has_an_id_of_its_own_and_a_moved_run_keeps_its_id(quick_run, tmp_path, monkeypatch):
    def state_after_start(folder, state):
        hook = trackers.WandB()
        hook.state = dict(state or hook.state)
        wandb.init.return_value = mock.Mock(offline=False, step=0, **{"settings.sync_file": folder / "log"})
        hook.start(types.SimpleNamespace(folder=RunDir(folder), all_settings=dict))
        return hook.state

    monkeypatch.setitem(sys.modules, "wandb", wandb := mock.Mock())
    original = shutil.copytree(quick_run, tmp_path / "original")
    first = state_after_start(original, None)
    assert state_after_start(shutil.copytree(original, tmp_path / "copy"), first)["id"] != first["id"]
    assert state_after_start(original.rename(tmp_path / "moved"), first)["id"] == first["id"]
