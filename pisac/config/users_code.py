"""Hashes of the user's own code, by which a run and a report tell that it has changed."""

import contextlib
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any


def _file(name: str) -> Path | None:
    """The source file of a loaded module, unless it is in the standard library."""
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file or not Path(file).is_file():
        return None
    standard = Path(file).is_relative_to(sysconfig.get_path("stdlib")) and not is_installed(Path(file))
    return None if standard else Path(file).resolve()


def _root(name: str, path: Path) -> Path:
    """The folder from which the module imports under this name."""
    return path.parents[name.count(".") + (path.stem == "__init__")]


def modules(names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Hashes these modules, and the modules beside them that they use.

    Returns the hashes by module, and the folders that must be on the path to import them. Installed packages need none.
    """
    hashes, folders, waiting = {}, set(), sorted(names)
    for name in waiting:
        path = _file(name)
        if name in hashes or not path:
            continue
        hashes[name] = hashlib.sha256(path.read_bytes()).hexdigest()
        root = _root(name, path)
        if not is_installed(root):
            folders.add(root)
            waiting += _used_neighbours(name, root)
    return hashes, sorted(map(str, folders))


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts


def _used_neighbours(name: str, root: Path) -> Iterator[str]:
    """The modules under `root` from which the module `name` has imported anything."""
    for value in vars(sys.modules[name]).values():
        used = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
        if not isinstance(used, str) or used.partition(".")[0] in ("pisac", "__main__"):
            continue
        file = _file(used)
        if file and _root(used, file) == root:
            yield used


def definition(name: str, function_or_class: Any) -> dict[str, str]:
    """A hash of the source, by `name`. The dict is empty if Python has no source, as at a prompt."""
    with contextlib.suppress(OSError, TypeError):
        return {name: hashlib.sha256(inspect.getsource(function_or_class).encode()).hexdigest()}
    return {}


def edited(first: dict[str, str], second: dict[str, str]) -> list[str]:
    """The modules that both have, with different hashes."""
    return [name for name, digest in first.items() if second.get(name, digest) != digest]
