"""Snapshots: the weights that it takes to act and to inspect. They go by frames, or by updates if none pass."""

import numpy as np

from pisac.errors import InputError
from pisac.storage import checkpoints, files, results
from pisac.storage.run_dir import RunDir


def available(folder: RunDir) -> list[int]:
    return [numbers[0] for numbers in files.numbered(folder.snapshots, "*.npz") if len(numbers) == 1]


def read(folder: RunDir, number: int | None = None) -> tuple[int, dict[str, np.ndarray]]:
    """The number and weights of that snapshot, or of the latest. Until there is one, a checkpoint stands in."""
    unit = results.unit(folder.read_record())
    stored = available(folder)
    if number is None and not stored:
        _, checkpoint = checkpoints.read_newest(folder.checkpoints)
        return checkpoint.state["frames"] or checkpoint.state["position"]["gradient_steps"], checkpoint.variables
    number = stored[-1] if number is None else number
    if number not in stored:
        raise InputError(
            f"{folder.root} has no snapshot at {number} {unit}. It has: {', '.join(map(str, stored)) or 'none'}."
        )
    return number, files.read_arrays(folder.snapshot(number))
