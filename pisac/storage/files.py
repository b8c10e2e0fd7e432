"""The one way that files are written, and the reading of arrays."""

import contextlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from pisac import machine
from pisac.errors import InputError

PARTIAL = ".partial"


class Damaged(InputError):
    """A file of a run cannot be read."""


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that appears under `path` whole and on disk, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + PARTIAL)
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
    """Writes an .npz file. `np.savez` would leave it open when the disk fills up, and print a traceback later."""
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


def numbers_in(path: Path) -> list[int]:
    """The numbers at the start of a name like `12-34_tag.png`."""
    return [int(part) for part in path.stem.partition("_")[0].split("-") if part.isdecimal()]


def numbered(folder: Path, pattern: str) -> dict[tuple[int, ...], Path]:
    """The files named like `12.npz` or `12-34.npz`, in order, by their numbers."""
    files = {tuple(path.stem.split("-")): path for path in folder.glob(pattern)}
    return dict(sorted((tuple(map(int, key)), path) for key, path in files.items() if all(map(str.isdecimal, key))))
