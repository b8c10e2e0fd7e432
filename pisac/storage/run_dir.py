"""The run folder's names, its lock, its record, and the one way that files are written."""

import contextlib
import fcntl
import io
import json
import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from pisac import machine
from pisac.errors import InputError

FORMAT_VERSION = 1
_PARTIAL = ".partial"
_RESERVE_BYTES = 65_536
# File managers and notebooks leave these in any folder that they open.
_HARMLESS = (".DS_Store", "Thumbs.db", ".ipynb_checkpoints", "lost+found", ".lock", f"run.json{_PARTIAL}")


class Damaged(InputError):
    """A file of a run cannot be read."""


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """A file that appears under `path` whole and on disk, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + _PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Some network file systems cannot sync a folder.
        os.fsync(folder)
    os.close(folder)


def write_bytes(path: Path, data: bytes) -> None:
    with atomic(path) as file:
        file.write(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_arrays(path: Path, arrays: dict[str, np.ndarray], compressed: bool = False) -> None:
    """An .npz file. `np.savez` would leave its archive open when the disk fills up, and print a traceback later."""
    method = zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    with atomic(path) as file, zipfile.ZipFile(file, "w", method) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """All arrays of an .npz file, checked against its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            if (size := sum(entry.file_size for entry in archive.infolist())) > machine.memory_bytes() / 2:
                raise MemoryError(f"it unpacks to {size / 1e9:,.1f} GB, over half of this machine's memory")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
                for name in archive.namelist()
            }
    except (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise Damaged(f"{path} is damaged or is not an .npz file of plain arrays ({error}).") from None


def make_output_folder(path: Path) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}. Choose another place.") from None
    return path


def numbered(folder: Path, pattern: str) -> dict[tuple[int, ...], Path]:
    """The files named like `12.npz` or `12-34.npz`, in order, by their numbers."""
    files = {tuple(path.stem.split("-")): path for path in folder.glob(pattern)}
    return dict(sorted((tuple(map(int, key)), path) for key, path in files.items() if all(map(str.isdecimal, key))))


class RunDir:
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
        self._lock = self.root / ".lock"

    def snapshot(self, frames: int) -> Path:
        return self.snapshots / f"{frames:09d}.npz"

    def video(self, frames: int) -> Path:
        return self.videos / f"{frames:09d}.gif"

    def check_is_run_or_empty(self) -> None:
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file. Give a folder for the run.")
        if self.root.exists() and not self.record.exists():
            others = sorted(path.name for path in self.root.iterdir() if path.name not in _HARMLESS)
            if others:
                raise InputError(f"{self.root} holds other things ({others[0]}) and no run.json. Choose a new folder.")

    def read_record(self) -> dict[str, Any]:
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
        return record

    def write_record(self, record: dict[str, Any]) -> None:
        write_text(self.record, json.dumps(record, indent=2) + "\n")

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Makes the folder if needed and holds it. The system drops the lock when its process dies."""
        make_output_folder(self.root)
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

    def remove_partial_files(self) -> None:
        for path in self.root.rglob(f"*{_PARTIAL}"):
            path.unlink()
