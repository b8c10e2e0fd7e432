"""Snapshots: the weights that it takes to act and to inspect, named by frames."""

from typing import NamedTuple

import numpy as np

from pisac.errors import InputError
from pisac.storage import checkpoints, run_dir

PARTS = ("forward_encoder/", "agent/actor/", "objectives/")


class Snapshot(NamedTuple):
    frames: int
    variables: dict[str, np.ndarray]


def select(variables: dict) -> dict:
    """A snapshot's share of a learner's variables."""
    return {name: value for name, value in variables.items() if name.startswith(PARTS) and "_optimizer/" not in name}


def available(folder: run_dir.RunDir) -> list[int]:
    return [numbers[0] for numbers in run_dir.numbered(folder.snapshots, "*.npz")]


def read(folder: run_dir.RunDir, frames: int | None = None) -> Snapshot:
    """The snapshot at `frames`, or the latest. Until there is one, the newest checkpoint stands in."""
    folder.read_record()
    stored = available(folder)
    if frames is None and not stored:
        _, checkpoint = checkpoints.read_newest(folder.checkpoints)
        return Snapshot(checkpoint.state["frames"], select(checkpoint.variables))
    frames = stored[-1] if frames is None else frames
    if frames not in stored:
        raise InputError(
            f"{folder.root} has no snapshot at {frames} frames. It has: {', '.join(map(str, stored)) or 'none'}."
        )
    return Snapshot(frames, run_dir.read_arrays(folder.snapshot(frames)))
