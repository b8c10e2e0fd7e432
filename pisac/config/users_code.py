"""Hashes of the user's own code, by which a run and a report tell that it has changed."""

import contextlib
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def _file(name: str) -> Path | None:
    file = getattr(sys.modules.get(name), "__file__", None)
    if not file or not Path(file).is_file():
        return None
    standard = Path(file).is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in Path(file).parts
    return None if standard else Path(file).resolve()


def _root(name: str, path: Path) -> Path:
    """The folder from which the module imports under this name."""
    return path.parents[name.count(".") + (path.stem == "__init__")]


def modules(names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """Hashes of these modules and of those beside them that they use, and the folders in which they were found."""
    hashes, roots, waiting = {}, set(), sorted(names)
    for name in waiting:
        if name in hashes or not (path := _file(name)):
            continue
        hashes[name] = hashlib.sha256(path.read_bytes()).hexdigest()
        roots.add(root := _root(name, path))
        for value in vars(sys.modules[name]).values() if "site-packages" not in root.parts else ():
            used = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(used, str) and used.partition(".")[0] not in ("pisac", "__main__"):
                waiting += [used] if (file := _file(used)) and _root(used, file) == root else []
    return hashes, sorted(map(str, roots))


def definition(name: str, function_or_class: Any) -> dict[str, str]:
    """Empty where Python has no source, as for what is typed at a prompt."""
    with contextlib.suppress(OSError, TypeError):
        return {name: hashlib.sha256(inspect.getsource(function_or_class).encode()).hexdigest()}
    return {}


def edited(first: dict[str, str], second: dict[str, str]) -> list[str]:
    """The modules that both have, with different hashes."""
    return [name for name, digest in first.items() if second.get(name, digest) != digest]
