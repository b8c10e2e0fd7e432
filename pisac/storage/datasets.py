"""Folders of episodes to learn from, as pisac, Dreamer, DrQ-v2 and V-D4RL store them. See docs/agents.md."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pisac import machine
from pisac.errors import InputError
from pisac.storage import episodes, files
from pisac.storage.episodes import Episode
from pisac.storage.run_dir import RunDir

_SUFFIXES = (".npz", ".hdf5", ".h5")
_FIRST = 0  # Of dm_env's step types.


@dataclasses.dataclass(frozen=True)
class Dataset:
    folder: Path
    paths: list[Path]
    steps: list[int]  # By episode.
    image_shape: tuple[int, ...]
    action_dim: int
    action_range: tuple[np.ndarray, np.ndarray]
    state_size: int  # That all episodes have.
    mean_return: float
    digest: str

    def __iter__(self) -> Iterator[Episode]:
        """One episode is in memory at a time."""
        return (episode for path in self.paths for episode in read(path))


def survey(folder: Path, show: Callable[[int, int], None]) -> Dataset:
    """Checks every file in a folder, or in a run's `episodes/`. `show` gets the files done, and their number."""
    folder = RunDir(folder).episodes if RunDir(folder).record.exists() else folder
    found = [folder] if folder.is_file() else folder.glob("*")
    paths = sorted(path for path in found if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."))
    if not paths:
        raise InputError(f"{folder} has no episode files (.npz or .hdf5). Name a run, or a folder of such files.")
    shapes: dict[str, tuple[int, ...]] = {}
    facts, digest = [], hashlib.sha256()
    for done, path in enumerate(paths):
        for episode in read(path):
            show(done, len(paths))
            if not episode.images.size:
                raise InputError(f"{path} has no images, since its run had inputs='state'. This needs pixels.")
            for field, shape in (("images", episode.images.shape[1:]), ("actions", episode.actions.shape[1:])):
                if shapes.setdefault(field, shape) != shape:
                    raise InputError(
                        f"{path}: each of its '{field}' is {shape}, but {shapes[field]} in {paths[0].name}."
                    )
            bounds = episode.actions.min(axis=0), episode.actions.max(axis=0)
            facts.append((episode.steps, *bounds, episode.states.shape[1], float(episode.rewards.sum())))
            for array in episode:
                digest.update(array.tobytes())
    steps, lows, highs, states, returns = zip(*facts)
    sizes = shapes["images"], shapes["actions"][0], (np.min(lows, axis=0), np.max(highs, axis=0)), min(states)
    return Dataset(folder, paths, list(steps), *sizes, float(np.mean(returns)), digest.hexdigest())


def read(path: Path) -> Iterator[Episode]:
    if path.suffix.lower() == ".npz":
        arrays = files.read_arrays(path)
        yield episodes.checked(arrays, path) if "images" in arrays else _with_dummy_row(arrays, path)
        return
    try:
        with h5py.File(path) as file:
            fields = {name: entry for name, entry in file.items() if isinstance(entry, h5py.Dataset) and entry.shape}
            yield from _end_to_end(fields, path)
    except OSError as error:
        raise files.Damaged(f"{path} is damaged or is not an HDF5 file ({error}).") from None


def _end_to_end(fields: dict[str, Any], path: Path) -> Iterator[Episode]:
    """V-D4RL cuts its files anywhere, so the first and the last episode may be pieces."""
    if "step_type" not in fields or len({len(field) for field in fields.values()}) > 1:
        raise _unknown(fields, path)
    rows = len(fields["step_type"])
    row_bytes = sum(field.nbytes for field in fields.values()) / max(rows, 1)
    if (size := rows * row_bytes) > machine.memory_bytes():
        raise InputError(f"{path} unpacks to {size / 1e9:,.1f} GB, more than this machine's memory. Split it.")
    cuts = np.unique([0, *np.flatnonzero(np.ravel(fields["step_type"]) == _FIRST), rows])
    if np.diff(cuts).max(initial=0) < 2:
        raise InputError(f"{path} holds no whole step: its 'step_type' must be 0 only where an episode starts.")
    for start, end in zip(cuts, cuts[1:]):
        if end - start > 1:
            yield _with_dummy_row({name: field[start:end] for name, field in fields.items()}, path)


def _with_dummy_row(arrays: dict[str, np.ndarray], path: Path) -> Episode:
    """Row t holds the action and reward that led to image t, so row 0's mean nothing."""
    name = "image" if "image" in arrays else "observation"
    if not {name, "action", "reward"} <= arrays.keys() or arrays[name].ndim != 4:
        raise _unknown(arrays, path)
    # An observation has its channels first, and may be a stack whose newest image comes last.
    images = arrays[name] if name == "image" else np.moveaxis(arrays[name][:, -3:], 1, -1)
    reward = np.ravel(arrays["reward"])
    discount = np.ravel(arrays.get("discount", np.ones(len(reward))))
    if (terminal := np.ravel(arrays.get("is_terminal", []))).shape == discount.shape:
        discount = np.where(terminal, 0, discount)
    action = np.atleast_1d(arrays["action"])
    fields = {"actions": action[:, None] if action.ndim == 1 else action, "rewards": reward, "discounts": discount}
    return episodes.checked({"images": images} | {field: values[1:] for field, values in fields.items()}, path)


def _unknown(fields: Mapping[str, Any], path: Path) -> InputError:
    has = ", ".join(f"'{name}' {list(field.shape)}" for name, field in fields.items()) or "no fields"
    return InputError(
        f"{path} is in no known layout. It has {has}. An episode needs 'images', 'actions', 'rewards' and 'discounts', "
        "or 'image' or 'observation' with 'action' and 'reward', and in HDF5 'step_type' too."
    )
