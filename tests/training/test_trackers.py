"""A tracker gets what TensorBoard gets, and a run with one is the same method as a run without."""

import json
import shutil
import struct
import sys
import types
from unittest import mock

import gin
import pytest
from helpers import QUICK, board_points, pisac_command, record, train

from pisac.errors import RunFailed
from pisac.hooks import Hook
from pisac.report import runs
from pisac.storage.run_dir import RunDir
from pisac.training.trackers import WandB

BLOCK, HEADER, WHOLE, LAST = 32768, 7, 1, 4


def records_in(folder):
    """Newer wandb has no reader. Its file is a LevelDB log: records in pieces, which fill blocks of 32 kB."""
    from wandb.proto import wandb_internal_pb2

    data, position, pieces = next(folder.glob("*.wandb")).read_bytes(), HEADER, b""
    while position + HEADER <= len(data):
        _, length, kind = struct.unpack_from("<IHB", data, position)
        pieces += data[position + HEADER :][:length]
        position += HEADER + length
        if -position % BLOCK < HEADER:
            position += -position % BLOCK
        if kind in (WHOLE, LAST):
            yield wandb_internal_pb2.Record.FromString(pieces)
            pieces = b""


def test_wandb_gets_settings_scalars_and_media_by_frames_and_resumes_as_one_run(tmp_path, monkeypatch):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "_DISABLE_STATS": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = tmp_path / "run"
    for frames in (220, 300):
        arguments = (*QUICK, "--config=sac_aug", f"--frames={frames}", "--set=hooks=[@WandB]")
        assert pisac_command("train", *arguments, f"--set=WandB.project=p{frames}", "--root_dir", folder) == 0
        sys.modules["wandb"].teardown()
    first, second = sorted(folder.glob("wandb/offline-run-*"))
    assert first.name.rpartition("-")[2] == second.name.rpartition("-")[2]
    sent = list(records_in(second))
    config = {item.key: item.value_json for each in sent for item in each.run.config.update}
    assert (config["batch_size"], config["encoders.ReluConv.filters"]) == ("16", '"(4,)"')
    history = [{item.key or item.nested_key[0]: item.value_json for item in each.history.item} for each in sent]
    (evaluation,) = [row for row in history if "Eval/AverageReturn" in row]
    assert (evaluation["frames"], json.loads(evaluation["Eval/AverageReturn"])) == (
        "300",
        record(folder)["latest_return"],
    )
    assert list(second.glob("files/media/images/overview/*.png")) and list(second.glob("files/media/videos/*/*.gif"))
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
        hook = WandB()
        hook.state = dict(state or hook.state)
        hook.start(types.SimpleNamespace(folder=RunDir(folder), all_settings=dict))
        return hook.state

    monkeypatch.setitem(sys.modules, "wandb", mock.Mock())
    original = shutil.copytree(quick_run, tmp_path / "original")
    first = state_after_start(original, None)
    assert state_after_start(shutil.copytree(original, tmp_path / "copy"), first)["id"] != first["id"]
    assert state_after_start(original.rename(tmp_path / "moved"), first)["id"] == first["id"]
