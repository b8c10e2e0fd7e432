"""CSV files: the logs that a run appends to, and reading tables back however they were saved."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pisac.config.syntax import read_text
from pisac.errors import InputError
from pisac.storage import run_dir

MAX_TABLE_BYTES = 200_000_000
COUNTERS = ("frames", "agent_steps", "gradient_steps")
EVAL_COLUMNS = (*COUNTERS, "episode", "return", "seconds")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def format_rows(rows: Iterable[Iterable[Any]]) -> str:
    """CSV text. A string that a spreadsheet would run as a formula gets a leading quote."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


class Log:
    """A CSV file that grows by rows, and can be cut back to the length that a checkpoint recorded."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self.columns, self.rows = path, list(columns), 0

    def text_up_to(self, rows: int) -> str:
        if rows == 0:
            return ""
        lines = read_text(self.path, MAX_TABLE_BYTES).splitlines(keepends=True)[: rows + 1]
        if len(lines) <= rows or not lines[-1].endswith("\n"):
            raise run_dir.Damaged(
                f"{self.path} has fewer than the {rows} rows that the checkpoint recorded. Restore it."
            )
        return "".join(lines)

    def cut_to(self, rows: int) -> None:
        text = self.text_up_to(rows) or format_rows([self.columns])
        run_dir.write_text(self.path, text)
        self.columns, self.rows = next(csv.reader([text.partition("\n")[0]])), rows

    def append(self, rows: Sequence[dict[str, Any]]) -> None:
        names = [name for row in rows for name in row if name not in self.columns]
        if names:
            self._widen(list(dict.fromkeys(names)))
        with self.path.open("a", encoding="utf-8") as file:
            file.write(format_rows([row.get(name, "") for name in self.columns] for row in rows))
            file.flush()
            os.fsync(file.fileno())
        self.rows += len(rows)

    def _widen(self, names: list[str]) -> None:
        """Adds columns for metrics that first appear in the middle of a run."""
        header, *rows = self.text_up_to(self.rows).splitlines() or [format_rows([self.columns]).strip()]
        lines = [f"{header},{format_rows([names]).strip()}", *(row + "," * len(names) for row in rows)]
        run_dir.write_text(self.path, "\n".join(lines) + "\n")
        self.columns += names


class Table:
    """A CSV file as a person or a spreadsheet may have saved it.

    It finds the header under title rows, whatever its letter case and separator, and skips empty rows.
    """

    def __init__(self, path: Path, required: Sequence[str], growing: bool = False) -> None:
        """With `growing`, a last line that has no line end is still being written, and is left out."""
        self.path = path
        text = read_text(path, MAX_TABLE_BYTES)
        lines = (text[: text.rfind("\n") + 1] if growing else text).splitlines(keepends=True)
        start, self._separator, self.header = self._find_header(lines, required)
        self._keys = [name.lower() for name in self.header]
        if twice := [name for name in required if self._keys.count(name) > 1]:
            raise InputError(f"{path} has two columns named '{twice[0]}'. Remove one.")
        reader = csv.reader(lines[start + 1 :], delimiter=self._separator, skipinitialspace=True)
        self._rows: list[tuple[int, list[str]]] = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells[len(self._keys) :]):
                    raise csv.Error("there are more values than columns. Put numbers with commas in quotes")
                if any(cells) and [cell.lower() for cell in cells] != self._keys:
                    self._rows.append((start + 1 + reader.line_num, cells + [""] * (len(self._keys) - len(cells))))
        except csv.Error as error:
            raise InputError(f"{path}, line {start + 1 + reader.line_num}: {error}.") from None

    def _find_header(self, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
        missing = list(required)
        for index, line in enumerate(lines[:50]):
            for separator in ",;\t|":
                names = [
                    name.strip()
                    for name in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
                ]
                missing = min(missing, [name for name in required if name not in map(str.lower, names)], key=len)
                if not missing:
                    return index, separator, names
        raise InputError(f"{self.path} has no column '{missing[0]}'. Its header must name: {', '.join(required)}.")

    @property
    def line_numbers(self) -> list[int]:
        return [line for line, _ in self._rows]

    def texts(self, column: str) -> list[str]:
        index = self._keys.index(column.lower())
        cells = [cells[index] for _, cells in self._rows]
        if "" in cells:
            raise InputError(f"{self.path}, line {self._rows[cells.index('')][0]}: '{column}' is empty. Fill it in.")
        return [cell[1:] if cell[0] == "'" and cell[1:].startswith(_FORMULA_STARTS) else cell for cell in cells]

    def numbers(self, column: str, whole: bool = False, optional: bool = False) -> list[float]:
        """With `optional`, an empty cell is NaN. `whole` numbers have no decimals, so 100,000 and 100.000 are clear."""
        index = self._keys.index(column.lower())
        cells = [re.sub(r"[\s'’]", "", cells[index]).replace("−", "-") for _, cells in self._rows]
        decimal = self._decimal_mark(column, cells, whole)
        numbers = []
        for line, cell in zip(self.line_numbers, cells):
            grouping = "." if decimal == "," else ","
            grouped = re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{grouping}\d{{3}})+(\{decimal}\d*)?", cell)
            try:
                number = float((cell.replace(grouping, "") if grouped else cell).replace(decimal, "."))
            except ValueError:
                number = math.nan
            if not (math.isfinite(number) and (not whole or number % 1 == 0)) and not (optional and not cell):
                kind = "a whole number" if whole else "a number"
                raise InputError(f"{self.path}, line {line}: '{column}' must be {kind}, not {cell!r}.")
            numbers.append(number)
        return numbers

    def _decimal_mark(self, column: str, cells: list[str], whole: bool) -> str:
        """A column's decimal mark, from its cells that can be read in one way only."""
        evidence, unclear = {}, {}
        for line, cell in zip(self.line_numbers, cells):
            if marks := re.findall("[.,]", cell):
                other = "," if marks[-1] == "." else "."
                if len(marks) == 1 and re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell):
                    unclear[other if whole else marks[-1]] = (line, cell)
                else:
                    evidence[other if marks.count(marks[-1]) > 1 else marks[-1]] = (line, cell)
        if len(evidence) == 2:
            raise InputError(
                f"{self.path}: '{column}' mixes decimal points (line {evidence['.'][0]}) and decimal commas "
                f"(line {evidence[','][0]}). Use one of them."
            )
        if not evidence and unclear and not whole and (list(unclear) != ["."] or self._separator == ";"):
            line, cell = next(iter(unclear.values()))
            raise InputError(
                f"{self.path}, line {line}: in {cell!r} the mark may stand for decimals or for thousands. "
                "Save the file with commas between columns, decimal points and no thousands separators."
            )
        return next(iter(evidence or unclear), ".")
