"""A run's results, from its plain files."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from pisac.storage.run_dir import RunDir
from pisac.storage.tables import Table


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


def _columns(path: Path) -> dict[str, np.ndarray]:
    if not path.exists():
        return {}
    table = Table(path, ["frames"], growing=True)
    return {name: np.array(table.numbers(name, optional=True)) for name in table.header}


def load_results(root_dir: str | os.PathLike) -> Results:
    """Reads a run, finished or not."""
    folder = RunDir(root_dir)
    return Results(folder.read_record(), _columns(folder.eval_csv), _columns(folder.train_csv))
