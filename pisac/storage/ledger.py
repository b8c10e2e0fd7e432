"""The one rule for which files are pisac's: it replaces or deletes a file only if the folder's ledger lists it."""

import collections
import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from pisac.errors import InputError
from pisac.storage import files

LEDGER = ".pisac-files"
_RUN = "run"


class Ledger:
    """The list of files that pisac wrote: lines of `OWNER PATH`, each added before its file is written.

    A run owns its files by name. A command owns its output only as it wrote it, since people edit that.
    """

    def __init__(self, root: Path, owner: str = _RUN) -> None:
        self._root, self._owner = root, owner

    @functools.cached_property
    def _marks(self) -> dict[Path, set[str]]:
        marks, file = collections.defaultdict(set), self._root / LEDGER
        for line in file.read_text("utf-8", "replace").splitlines() if file.exists() else ():
            mark, _, name = line.partition(" ")
            if mark.partition(":")[0] == self._owner and not {"..", ""} & set(name.split("/")):
                marks[self._root / name].add(mark)
        return marks

    def _mark(self, content: bytes) -> str:
        return f"{self._owner}:{hashlib.sha256(content).hexdigest()[:16]}"

    def paths(self) -> list[Path]:
        return sorted(self._marks)

    def owns(self, path: Path) -> bool:
        marks = self._marks.get(path, set())
        return _RUN in marks or bool(marks and path.is_file() and self._mark(path.read_bytes()) in marks)

    def add(self, path: Path, content: bytes | None = None) -> None:
        if (mark := _RUN if content is None else self._mark(content)) not in self._marks[path]:
            with (self._root / LEDGER).open("a", encoding="utf-8") as file:
                # The line end comes first, in case a full disk cut the line before short.
                file.write(f"\n{mark} {path.relative_to(self._root).as_posix()}")
            self._marks[path].add(mark)

    def delete(self, path: Path) -> None:
        if self.owns(path):
            path.unlink(missing_ok=True)


def check_output(command: str, out: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> None:
    """Refuses if any of the files `names` in `out` is not the command's to replace."""
    ledger, read = Ledger(out, command), {path.resolve() for path in inputs}
    for name in names:
        path = out / name
        if path.resolve() in read:
            raise InputError(f"{path} is an input, and would be overwritten. Give --out another folder.")
        in_the_way = [parent for parent in path.parents if parent.is_file()]
        if os.path.lexists(path) and not ledger.owns(path):
            in_the_way.append(path)
        if in_the_way:
            raise InputError(
                f"{in_the_way[0]} was not written by `pisac {command}`, or has been changed since. "
                "Move it, or give --out another folder."
            )


def write_output(command: str, out: Path, contents: dict[str, bytes], inputs: Sequence[Path] = ()) -> None:
    """Replaces the command's earlier output in `out` with `contents`, or refuses and touches nothing."""
    check_output(command, out, contents, inputs)
    ledger, read = Ledger(out, command), {path.resolve() for path in inputs}
    files.make_output_folder(out)
    for name, data in contents.items():
        ledger.add(out / name, data)
        files.write_bytes(out / name, data)
    for path in ledger.paths():
        outdated = path.relative_to(out).as_posix() not in contents and path.resolve() not in read
        if outdated and ledger.owns(path):
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
