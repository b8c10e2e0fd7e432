"""pisac's own CSV logs: a header and rows of numbers, separated by commas. Anything else is damage."""

import csv
import io
import itertools
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pisac.config.syntax import read_text
from pisac.storage import files, tables
from pisac.storage.run_dir import RunDir

COUNTERS = ("frames", "agent_steps", "gradient_steps")
TRAIN_COLUMNS = (*COUNTERS, "seconds")
EVAL_COLUMNS = (*COUNTERS, "episode", "return", "seconds")
OUTCOMES = ("success", "cost")  # Further columns of eval.csv, where the task reports them.
Row = dict[str, float]


def _damaged(path: Path, problem: str) -> files.Damaged:
    return files.Damaged(f"{path} {problem}. Restore it from a copy.")


def _number(cell: str) -> float:
    return int(cell) if cell.lstrip("-").isdecimal() else float(cell)


def read_rows(path: Path, most: int | None = None) -> tuple[list[str], list[Row]]:
    """The columns, and the rows without their empty cells. A last line with no line end was cut off, and is dropped."""
    text = read_text(path, tables.MAX_TABLE_BYTES)
    reader = csv.reader(io.StringIO(text[: text.rfind("\n") + 1]))
    try:
        header = [tables.unquote(name) for name in next(reader, [])]
        if header[:1] != ["frames"] or "" in header or " agent_steps" in header:
            raise _damaged(
                path, "is damaged: its header is not as pisac wrote it, with 'frames' first and commas between"
            )
        lines = itertools.islice(filter(any, reader), most)
        rows = [{name: _number(cell) for name, cell in zip(header, line, strict=True) if cell} for line in lines]
    except files.Damaged:
        raise
    except (ValueError, csv.Error):
        raise _damaged(path, f"is damaged: line {reader.line_num} is not one number for each column") from None
    return list(dict.fromkeys(header)), rows


def read(path: Path) -> dict[str, np.ndarray]:
    """Reads a log by column, with NaN for an empty cell."""
    columns, rows = read_rows(path)
    return {name: np.array([row.get(name, np.nan) for row in rows], np.float64) for name in columns}


def _checksum(rows: Sequence[Row], before: int = 0) -> int:
    """A checksum of the numbers, whatever their spelling. Columns that are added later do not change it."""
    for row in rows:
        before = zlib.crc32(repr(sorted((name, float(value)) for name, value in row.items())).encode(), before)
    return before


class Log:
    """A log that grows by rows. Making one checks the file against a checkpoint, and `open` cuts it back to that."""

    def __init__(
        self, path: Path, columns: Sequence[str], rows: int = 0, checksum: int | None = None, frames: int = 0
    ) -> None:
        """`rows`, `checksum` and `frames` are what the checkpoint recorded."""
        self.path, self.rows = path, rows
        self.columns, kept = read_rows(path, rows) if rows else (list(columns), [])
        self.checksum = _checksum(kept)
        if len(kept) < rows:
            raise _damaged(path, f"has fewer than the {rows} rows that the checkpoint recorded")
        intact = self.columns[: len(columns)] == list(columns) and all(row.keys() >= set(columns) for row in kept)
        if not intact or checksum not in (None, self.checksum) or any(row["frames"] > frames for row in kept):
            raise _damaged(path, "has been changed: its rows are not those that the checkpoint recorded")

    def open(self) -> None:
        """Rewrites the file with the recorded rows only, which also mends line ends and a byte-order mark."""
        rows = read_rows(self.path, self.rows)[1] if self.rows else []
        files.write_text(self.path, tables.format_rows([self.columns]) + self._format(rows))

    def append(self, rows: Sequence[Row]) -> None:
        if names := [name for row in rows for name in row if name not in self.columns]:
            self.columns += dict.fromkeys(names)  # A metric may first appear in the middle of a run.
            self.open()
        with self.path.open("a", encoding="utf-8") as file:
            file.write(self._format(rows))
            file.flush()
            os.fsync(file.fileno())
        self.rows, self.checksum = self.rows + len(rows), _checksum(rows, self.checksum)

    def _format(self, rows: Sequence[Row]) -> str:
        return tables.format_rows([row.get(name, "") for name in self.columns] for row in rows)


def of_run(folder: RunDir, state: dict[str, Any], frames: int) -> tuple[Log, Log]:
    """train.csv and eval.csv, checked against the recorder's `state` in a checkpoint at `frames`."""
    return (
        Log(folder.train_csv, TRAIN_COLUMNS, state.get("train_rows", 0), state.get("train_checksum"), frames),
        Log(folder.eval_csv, EVAL_COLUMNS, state.get("eval_rows", 0), state.get("eval_checksum"), frames),
    )
