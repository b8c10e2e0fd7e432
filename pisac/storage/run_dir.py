"""The run folder: its names, its lock and its record."""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pisac import migration
from pisac.errors import InputError, warn
from pisac.storage import files
from pisac.storage.files import Damaged
from pisac.storage.ledger import Ledger

FORMAT_VERSION = 3
SEARCH_SUMMARY = "search.json"  # Beside the runs of a search.
_RESERVE_BYTES = 65_536
# File managers and notebooks leave these in any folder that they open.
_HARMLESS = (".DS_Store", "Thumbs.db", ".ipynb_checkpoints", "lost+found", f"run.json{files.PARTIAL}")
_DATA_FOLDERS = {"episodes", "images", "videos", "checkpoints", "snapshots", "plugins", "wandb"}
_TYPES = {
    int: "format_version seed frames agent_steps gradient_steps budget_frames threads state_size action_choices",
    str: "kind status precision",
    dict: "versions hardware modules eval_log contents fields",
    list: "observation_shape action_minimum action_maximum module_folders warnings state_fields",
}


class Record(dict[str, Any]):
    """The content of run.json. Reading a key that it lacks is an error that names the file."""

    def __init__(self, path: Path, content: dict[str, Any]) -> None:
        super().__init__(content)
        self._path = path
        for kind, keys in _TYPES.items():
            for key in keys.split():
                if key in self and not isinstance(self[key], kind):
                    raise Damaged(f"{path} is damaged: '{key}' is {self[key]!r}. Restore it from a copy.")

    def __missing__(self, key: str) -> Any:
        raise Damaged(f"{self._path} is damaged: it has no '{key}'. Restore it from a copy.")


class RunDir:
    """The paths in a run's folder, and its lock."""

    def __init__(self, root: str | os.PathLike) -> None:
        self.root = Path(root).expanduser()
        self.config = self.root / "config.gin"
        self.record = self.root / "run.json"
        self.eval_csv = self.root / "eval.csv"
        self.train_csv = self.root / "train.csv"
        self.images = self.root / "images"
        self.videos = self.root / "videos"
        self.checkpoints = self.root / "checkpoints"
        self.snapshots = self.root / "snapshots"
        self.episodes = self.root / "episodes"
        self.ledger = Ledger(self.root)  # Of the files above whose names vary.
        self._lock = self.root / ".lock"

    def snapshot(self, frames: int) -> Path:
        return self.snapshots / f"{frames:09d}.npz"

    def video(self, frames: int) -> Path:
        return self.videos / f"{frames:09d}.gif"

    def check_is_run_or_empty(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give a folder for the run.")
        if self.root.exists() and not self.record.exists():
            own = (*_HARMLESS, self._lock.name) if self._lock.is_file() and not self._lock.stat().st_size else _HARMLESS
            others = sorted(path.name for path in self.root.iterdir() if path.name not in own)
            if others:
                raise InputError(f"{self.root} holds other things ({others[0]}) and no run.json. Choose a new folder.")

    def read_record(self) -> Record:
        if not self.record.is_file():
            raise InputError(f"{self.root} is not a run folder: it has no run.json.")
        try:
            record = json.loads(self.record.read_bytes())
            version = int(record["format_version"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise Damaged(f"{self.record} is damaged ({error!r}). Restore it from a copy.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.root} has run format {version}, and this pisac reads up to {FORMAT_VERSION}. Upgrade pisac."
            )
        return Record(self.record, migration.record(record))

    def write_record(self, record: dict[str, Any]) -> None:
        files.write_text(self.record, json.dumps(record, indent=2) + "\n")

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Makes the folder if needed and holds it. The system drops the lock when its process dies."""
        files.make_output_folder(self.root)
        try:
            file = self._lock.open("ab")
        except OSError as error:
            raise InputError(f"Cannot write in {self.root}: {error.strerror}.") from None
        with file:
            for _ in range(5):  # `is_locked` holds the lock for an instant.
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.05)
            else:
                raise InputError(f"Another process is training in {self.root}. Stop it, or choose another folder.")
            yield

    def is_locked(self) -> bool:
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def reserve_space(self) -> None:
        """Sets some disk aside in the lock file, so that even a full disk can be reported in run.json."""
        self._lock.write_bytes(b" " * _RESERVE_BYTES)

    def release_space(self) -> None:
        self._lock.write_bytes(b"")

    def claim(self, path: Path) -> Path:
        """Readies `path` for the run to write. A run cannot stop to ask, so someone else's file there is renamed."""
        if os.path.lexists(path) and not self.ledger.owns(path):
            aside = path.with_name(f"{path.name}.{time.time_ns()}.kept")
            warn(f"{path.relative_to(self.root)} was not written by this run, and is now {aside.name}.")
            path.rename(aside)
        self.ledger.add(path)
        return path

    def begin_ledger(self, record: dict[str, Any], event_files: list[str]) -> None:
        """Gives a run that has no ledger one, which lists the files that it has written."""
        if self.ledger.paths():
            return
        for name in event_files:
            self.ledger.add(self.root / name)
        for path in migration.files_of_run(self.root, record.get("budget_frames", 0), record["gradient_steps"]):
            self.ledger.add(path)

    def remove_partial_files(self) -> None:
        for path in (self.config, self.record, self.eval_csv, self.train_csv, *self.ledger.paths()):
            path.with_name(path.name + files.PARTIAL).unlink(missing_ok=True)


def find_runs(folders: Iterable[Path], marker: str = "run.json") -> list[Path]:
    """The folders at or below these that hold `marker`, each once and in full."""
    found, visited = set(), set()
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Name a run, or a folder with runs in it.")
        for place, subfolders, names in os.walk(folder, followlinks=True):
            real = Path(place).resolve()
            if marker in (*names, *subfolders):
                found.add(real)
            if "run.json" in names:
                subfolders[:] = set(subfolders) - _DATA_FOLDERS
            if real in visited:
                subfolders.clear()
            visited.add(real)
    return sorted(found)
