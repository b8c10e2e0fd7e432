"""A tracker gets what TensorBoard gets, and a run with one is the same method as a run without."""

import json
import struct
import subprocess

from helpers import command, record

from pisac.report import runs

QUICK = ("--config=debug", "--config=sac_aug", "--seed=0", "--set=use_tf_functions=False", "--set=num_eval_episodes=1")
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
        arguments = (*QUICK, f"--frames={frames}", "--set=hooks=[@WandB]", f"--set=WandB.project=p{frames}")
        subprocess.run(command("train", "cartpole-swingup", *arguments, "--root_dir", folder), check=True)
    first, second = sorted(folder.glob("wandb/offline-run-*"))
    assert first.name.rpartition("-")[2] == second.name.rpartition("-")[2]
    sent = list(records_in(second))
    config = {item.key: item.value_json for each in sent for item in each.run.config.update}
    assert (config["batch_size"], config["encoders.FRNConv.filters"]) == ("16", '"(8, 8)"')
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
