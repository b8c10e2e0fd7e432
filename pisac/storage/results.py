"""A run's results, from its plain files."""

import dataclasses
import os
from typing import Any

import numpy as np

from pisac.storage import logs
from pisac.storage.files import Damaged
from pisac.storage.run_dir import RunDir


@dataclasses.dataclass(frozen=True)
class Results:
    """`record` is run.json. `eval` and `train` are the CSV files by column, with NaN for an empty cell."""

    record: dict[str, Any]
    eval: dict[str, np.ndarray]
    train: dict[str, np.ndarray]

    @property
    def final_return(self) -> float | None:
        """The mean return of the latest evaluation, if there is one."""
        frames = self.eval.get(axis(self.record), np.zeros(0))
        return float(self.eval["return"][frames == frames[-1]].mean()) if len(frames) else None


def axis(record: dict[str, Any]) -> str:
    """The counter that a run's results go by: frames, or gradient steps if it collects nothing."""
    return "frames" if record.get("kind", "train") == "train" else "gradient_steps"


def unit(record: dict[str, Any]) -> str:
    return "frames" if axis(record) == "frames" else "updates"


def evaluations(folder: RunDir, record: dict[str, Any]) -> dict[str, np.ndarray]:
    """Each evaluation's 'frames', count of 'episodes', and mean of each other column, checked against run.json."""

    def damaged(problem: str) -> Damaged:
        return Damaged(f"{folder.eval_csv} is damaged: {problem}.")

    latest, written = record.get("latest_return"), record.get("eval_log", {})
    logs.Log(
        folder.eval_csv, logs.EVAL_COLUMNS, written.get("rows", 0), written.get("checksum"), record.get("frames", 0)
    )
    rows = logs.read_rows(folder.eval_csv)[1] if folder.eval_csv.exists() or latest is not None else []
    table = np.array(
        [[row.get(name, np.nan) for row in rows] for name in (axis(record), "episode", "return", "seconds")]
    )
    if not np.isfinite(table).all():
        raise damaged("it has an empty cell, or a number that is not finite")
    frames, first, position, counts = np.unique(table[0], True, True, True)
    if (table[1] != np.arange(len(rows)) - first[position]).any():
        raise damaged("rows are missing, doubled or out of order")
    returns, seconds = (np.bincount(position, column) / counts for column in table[2:])
    ends_early = record.get("status") == "finished" and record.get(axis(record)) not in frames[-1:]
    if latest is not None and (ends_early or not np.isclose(returns, latest, rtol=1e-6).any()):
        raise damaged("it lacks the last evaluation that run.json records")
    means = {"frames": frames.astype(np.int64), "episodes": counts, "return": returns, "seconds": seconds}
    for name in logs.OUTCOMES:
        if any(name in row for row in rows):
            means[name] = np.bincount(position, [row.get(name, 0.0) for row in rows]) / counts
    return means


def load_results(root_dir: str | os.PathLike) -> Results:
    """Reads a run, finished or not. One whose eval.csv is damaged is refused."""
    folder = RunDir(root_dir)
    record = dict(folder.read_record())
    evaluations(folder, record)
    return Results(record, *(logs.read(path) if path.exists() else {} for path in (folder.eval_csv, folder.train_csv)))
