"""CSV text, and reading the tables that users bring, however they were saved."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pisac.config.syntax import read_text
from pisac.errors import InputError

MAX_TABLE_BYTES = 200_000_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def format_rows(rows: Iterable[Iterable[Any]]) -> str:
    """CSV text. A string that a spreadsheet would run as a formula gets a leading quote."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and _is_formula(cell) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _is_formula(cell: str) -> bool:
    return cell.lstrip("'").startswith(_FORMULA_STARTS)


def unquote(cell: str) -> str:
    """Undoes the quoting of `format_rows`."""
    return cell.removeprefix("'") if _is_formula(cell) else cell


class Table:
    """A CSV file as a person or a spreadsheet may have saved it.

    It finds the header under title rows, whatever its letter case and separator, and skips empty rows.
    """

    def __init__(self, path: Path, *layouts: Sequence[str]) -> None:
        """The file must have the columns of one of the `layouts`. The attribute `layout` is that one."""
        self.path = path
        lines = read_text(path, MAX_TABLE_BYTES).splitlines(keepends=True)
        start, self._separator, self.header, self.layout = self._find_header(lines, layouts)
        self._keys = [name.lower() for name in self.header]
        if twice := [name for name in self.layout if self._keys.count(name) > 1]:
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

    def _find_header(
        self, lines: list[str], layouts: Sequence[Sequence[str]]
    ) -> tuple[int, str, list[str], Sequence[str]]:
        """The header's line, separator, names and layout."""
        closest = list(layouts[0])
        for layout, (index, line), separator in itertools.product(layouts, enumerate(lines[:50]), ",;\t|"):
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            missing = [name for name in layout if name not in map(str.lower, names)]
            if not missing:
                return index, separator, names, layout
            if layout == layouts[0]:
                closest = min(closest, missing, key=len)
        choices = "; or ".join(", ".join(layout) for layout in layouts)
        raise InputError(f"{self.path} has no column '{closest[0]}'. Its header must name: {choices}.")

    @property
    def line_numbers(self) -> list[int]:
        return [line for line, _ in self._rows]

    def texts(self, column: str) -> list[str]:
        index = self._keys.index(column.lower())
        cells = [cells[index] for _, cells in self._rows]
        if "" in cells:
            raise InputError(f"{self.path}, line {self._rows[cells.index('')][0]}: '{column}' is empty. Fill it in.")
        return list(map(unquote, cells))

    def numbers(self, column: str, whole: bool = False) -> list[float]:
        """A column as numbers. `whole` numbers have no decimals, so 100,000 and 100.000 are both 100000."""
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
            if not (math.isfinite(number) and (not whole or number % 1 == 0)):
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
