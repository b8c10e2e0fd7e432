"""A run's results, from its plain files."""

import dataclasses
import os
from typing import Any

import numpy as np

from pisac.storage import logs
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
        frames = self.eval.get("frames", np.zeros(0))
        return float(self.eval["return"][frames == frames[-1]].mean()) if len(frames) else None


def load_results(root_dir: str | os.PathLike) -> Results:
    """Reads a run, finished or not."""
    folder = RunDir(root_dir)
    record = dict(folder.read_record())
    return Results(record, *(logs.read(path) if path.exists() else {} for path in (folder.eval_csv, folder.train_csv)))
