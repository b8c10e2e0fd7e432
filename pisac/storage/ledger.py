"""The one rule for which files are pisac's: it replaces or deletes a file only if the folder's ledger lists it."""

import collections
import contextlib
import dataclasses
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
    """Lines of `OWNER PATH`, each added before its file is written, so that no kill leaves a file unlisted.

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


@dataclasses.dataclass(frozen=True)
class Output:
    """What a command writes into --out. Output that has no ledger is known by `signature`, in the file `signed`."""

    command: str
    signed: str
    signature: bytes

    def check(self, out: Path, names: Iterable[str], inputs: Iterable[Path] = ()) -> bool:
        """Refuses if one of `names` is not the command's to replace. Says whether this is its output with no ledger."""
        ledger, signed, read = Ledger(out, self.command), out / self.signed, {path.resolve() for path in inputs}
        all_ours = not ledger.paths() and signed.is_file() and self.signature in signed.read_bytes()
        for path in (out / name for name in names):
            if path.resolve() in read:
                raise InputError(f"{path} is an input, and would be overwritten. Give --out another folder.")
            in_the_way = [parent for parent in path.parents if parent.is_file()]
            if in_the_way or (os.path.lexists(path) and not ledger.owns(path) and not (all_ours and path.is_file())):
                raise InputError(
                    f"{[*in_the_way, path][0]} was not written by `pisac {self.command}`, or has been changed since. "
                    "Move it, or give --out another folder."
                )
        return all_ours

    def write(self, out: Path, contents: dict[str, bytes], inputs: Sequence[Path] = ()) -> None:
        """Replaces the command's earlier output with `contents`, or refuses and touches nothing."""
        all_ours = self.check(out, contents, inputs)
        ledger, read = Ledger(out, self.command), {path.resolve() for path in inputs}
        files.make_output_folder(out)
        for path in (out / name for name in contents if all_ours and (out / name).exists()):
            ledger.add(path, path.read_bytes())
        for name, data in contents.items():
            ledger.add(out / name, data)
            files.write_bytes(out / name, data)
        for path in ledger.paths():
            if path.relative_to(out).as_posix() not in contents and path.resolve() not in read and ledger.owns(path):
                path.unlink()
                with contextlib.suppress(OSError):
                    os.removedirs(path.parent)
