"""Which of the code that a run names may be imported. Nothing in a folder from elsewhere can vouch for itself."""

import contextlib
import dataclasses
import hashlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from pisac.config.sources import Config
from pisac.config.users_code import is_installed
from pisac.errors import InputError
from pisac.storage.run_dir import RunDir

_BUILT_IN = re.compile(r"pisac(\.[a-z]\w*)*|gin\.tf\.external_configurables|ale_py")
_START_SECONDS = 15


def _mark(folder: Path, module: str) -> Path:
    """The file whose presence says that this user has trained with that module from that folder."""
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    name = f"{folder.resolve()}/{module.partition('.')[0]}"
    return state / "pisac" / "trusted" / hashlib.sha256(os.fsencode(name)).hexdigest()


def _package_folders() -> list[Path]:
    return [Path(folder) for folder in sys.path if is_installed(Path(folder))]


def remember(modules: Iterable[str], folders: Iterable[str]) -> None:
    """Notes that the user has trained with this code, so that copies of the run open too."""
    with contextlib.suppress(OSError):
        for folder in (*map(Path, folders), *_package_folders()):
            for module in modules:
                if any(folder.glob(f"{module.partition('.')[0]}*")):
                    _mark(folder, module).parent.mkdir(parents=True, exist_ok=True)
                    _mark(folder, module).touch()


def was_trained_in_place(folder: RunDir) -> bool:
    """Whether config.gin came onto this disk just before the start that names the newest event file.

    Copying or unpacking a file sets its time of change, and nothing can set that back.
    """
    names = (re.fullmatch(r"events\.out\.tfevents\.(\d+)\.pisac\d+", path.name) for path in folder.root.iterdir())
    started = max((int(name[1]) for name in names if name), default=0)
    return folder.config.exists() and started - _START_SECONDS < folder.config.stat().st_ctime < started + 1


def known_code_only(config: Config) -> tuple[Config, list[str]]:
    """A stored config without the modules that this user has never trained with, and the names of those.

    Only folders that hold a known module stay on the path, so that no other file can stand in for a library.
    """
    named = [statement.module for statement in config.imports] + [config.task_module()]
    modules = [module for module in dict.fromkeys(named) if module and not _BUILT_IN.fullmatch(module)]
    folders, unknown = [], []
    for module in modules:
        known_in = [folder for folder in (*config.folders, *_package_folders()) if _mark(folder, module).exists()]
        folders += [folder for folder in known_in if not is_installed(folder)]
        if not known_in and module not in sys.modules:
            unknown.append(module)
    imports = tuple(statement for statement in config.imports if statement.module not in unknown)
    return dataclasses.replace(config, imports=imports, folders=tuple(folders)), unknown


def refusal(folder: RunDir, modules: list[str]) -> InputError:
    return InputError(
        f"{folder.root} was not trained here, and names code that you have not trained with: {', '.join(modules)}. "
        "Importing that runs it. If you trust it, add --trust, or trust=True in Python."
    )
