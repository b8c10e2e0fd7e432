"""The one rule for which files are pisac's: it replaces or deletes a file only if the folder's ledger lists it."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from pisac.errors import InputError
from pisac.storage import files

LEDGER = ".pisac-files"
_ANY_CONTENT = "-"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Ledger:
    """Lines of `DIGEST PATH`, each added before its file is written, so that no kill leaves a file unlisted."""

    def __init__(self, root: Path) -> None:
        self._root = root

    @functools.cached_property
    def _entries(self) -> set[tuple[str, str]]:
        path = self._root / LEDGER
        lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
        entries = (line.partition(" ") for line in lines)
        return {(digest, name) for digest, _, name in entries if name and not {"..", ""} & set(name.split("/"))}

    def paths(self) -> list[Path]:
        return sorted({self._root / name for _, name in self._entries})

    def owns(self, path: Path) -> bool:
        """Whether `path` is listed and, if it was listed with its content, still has that."""
        name = path.relative_to(self._root).as_posix()
        if (_ANY_CONTENT, name) in self._entries:
            return True
        listed = path.is_file() and any(name == other for _, other in self._entries)
        return listed and (_digest(path.read_bytes()), name) in self._entries

    def add(self, *paths: Path, content: bytes | None = None) -> None:
        digest = _ANY_CONTENT if content is None else _digest(content)
        new = {(digest, path.relative_to(self._root).as_posix()) for path in paths} - self._entries
        with (self._root / LEDGER).open("a", encoding="utf-8") as file:
            # A line end comes first, in case a full disk cut the line before short.
            file.write("".join(f"\n{digest} {name}" for digest, name in sorted(new)))
        self._entries.update(new)

    def delete(self, path: Path) -> None:
        if self.owns(path):
            path.unlink(missing_ok=True)


def write_output(
    out: Path, contents: dict[str, bytes], signature: tuple[str, bytes], inputs: Iterable[Path] = ()
) -> None:
    """Replaces a command's earlier output in `out` with `contents`, or refuses and touches nothing.

    Output from before there were ledgers is known by its `signature`: a file's name, and bytes that it holds.
    """
    ledger, signed = Ledger(out), out / signature[0]
    if (out / "run.json").exists():
        raise InputError(f"{out} is a run's own folder. Give --out another, such as one inside it.")
    unlisted_output = not (out / LEDGER).exists() and signed.is_file() and signature[1] in signed.read_bytes()
    read = {path.resolve() for path in inputs}
    for path in (out / name for name in contents):
        if path.resolve() in read:
            raise InputError(f"{path} is an input, and would be overwritten. Give --out another folder.")
        blocked = [parent for parent in path.parents if parent.is_file()]
        if blocked or (os.path.lexists(path) and not ledger.owns(path) and not (unlisted_output and path.is_file())):
            raise InputError(
                f"{[*blocked, path][0]} was not written by pisac, or has been changed since. "
                "Move it, or give --out another folder."
            )
    files.make_output_folder(out)
    # What another command wrote here is not this one's to clear away.
    earlier = ledger.paths() if signed.is_file() and signature[1] in signed.read_bytes() else []
    for name, data in contents.items():
        ledger.add(out / name, content=data)
        files.write_bytes(out / name, data)
    for path in earlier:
        if path.relative_to(out).as_posix() not in contents and path.resolve() not in read:
            ledger.delete(path)
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
