"""A folder of episodes to learn from: what it holds, and how its actions fit a task."""

import collections
import dataclasses
import hashlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pisac.core.types import Episode, Field, Spaces
from pisac.errors import InputError
from pisac.storage import episodes, layouts
from pisac.storage.run_dir import RunDir

_SUFFIXES = (".npz", ".hdf5", ".h5")
_SLACK = 1e-3
_MOST_ACTIONS = 4096


@dataclasses.dataclass(frozen=True)
class Dataset:
    """What a survey of episode files found. Iterating over it reads the episodes, one at a time."""

    folder: Path
    paths: list[Path]
    layout: layouts.Layout
    steps: list[int]  # By episode.
    whole_steps: list[int]  # The same, without the episodes that are only pieces.
    image_shape: tuple[int, ...]
    action_range: tuple[np.ndarray, np.ndarray]
    integer_actions: bool
    state_size: int  # That all episodes have.
    mean_return: float  # Of the whole episodes, if there are any.
    fields: dict[str, Field]  # The further ones that all episodes have.
    digests: dict[str, str]  # Of each of those, and under "" of the basic fields.

    @property
    def action_dim(self) -> int:
        return len(self.action_range[0])

    def summary(self) -> str:
        count = f"{len(self.steps):,} episode{'s' if len(self.steps) > 1 else ''}"
        return f"{count}, {sum(self.steps):,} steps, mean return {self.mean_return:.1f}"

    def digest(self, fields: Iterable[str] = ()) -> str:
        """A hash of all that a run reads, if it reads these further fields."""
        return "-".join(self.digests[name] for name in ("", *sorted(fields)))

    def own_spaces(self) -> Spaces:
        """The spaces that the episodes suggest, for a run that has no task."""
        low, high = self.action_range
        if self.integer_actions and low[0] >= 0 and high[0] < _MOST_ACTIONS:
            count = int(high[0]) + 1
            return Spaces(np.zeros(count), np.ones(count), choices=1)
        return Spaces(np.minimum(low, -1), np.maximum(high, 1))

    def action_map(self, spaces: Spaces, task: str) -> Callable[[np.ndarray], np.ndarray]:
        """The function from stored actions [T, ·] to the agent's [T, A]. Refuses actions that are not `task`'s."""
        low, high = self.action_range
        minimum, maximum = np.asarray(spaces.action_minimum), np.asarray(spaces.action_maximum)
        if self.integer_actions and not spaces.discrete:
            raise InputError(
                f"The episodes' actions are integers, which number discrete choices, and {task}'s are continuous. "
                "Name their task and add --config dqn, or store continuous actions as floats."
            )
        if spaces.choices == 1 and self.action_dim == 1 < spaces.action_dim:
            if not (self.integer_actions and low[0] >= 0 and high[0] < spaces.action_dim):
                raise InputError(
                    f"The episodes' actions reach from {low[0]:g} to {high[0]:g}. Those of {task} must be integers "
                    f"from 0 to {spaces.action_dim - 1}, or one-hot."
                )
            return lambda actions: np.eye(spaces.action_dim, dtype=np.float32)[actions[:, 0].astype(int)]
        if self.action_dim != spaces.action_dim:
            raise InputError(
                f"The episodes' actions have size {self.action_dim}, and {task}'s {spaces.action_dim}. Name their task."
            )
        if self.layout == "normalized" and not spaces.discrete and np.abs(self.action_range).max() <= 1 + _SLACK:
            return lambda actions: (maximum + minimum) / 2 + (maximum - minimum) / 2 * actions
        if np.any(low + _SLACK < minimum) or np.any(high - _SLACK > maximum):
            raise InputError(
                f"The episodes' actions reach from {low} to {high}, and {task}'s from {minimum} to {maximum}. "
                "Store the actions that the simulator got."
            )
        return lambda actions: actions

    def __iter__(self) -> Iterator[Episode]:
        return (recording.episode for recording in layouts.read(self.paths))


def _episode_files(folder: Path) -> list[Path]:
    found = [folder] if folder.is_file() else [*folder.glob("*"), *folder.glob("data/*.hdf5")]  # The last is Minari's.
    paths = sorted(path for path in found if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."))
    if not paths:
        raise InputError(f"{folder} has no episode files (.npz or .hdf5). Name a run, or a folder of such files.")
    return paths


def survey(folder: Path, show: Callable[[int, int], None]) -> Dataset:
    """Checks every file in a folder, or in a run's `episodes/`. `show` gets the files done, and their number."""
    folder = RunDir(folder).episodes if RunDir(folder).record.exists() else folder.expanduser()
    paths, digests = _episode_files(folder), collections.defaultdict[str, Any](hashlib.sha256)
    numbers = {path: number for number, path in enumerate(paths)}
    first, facts, fields = None, [], []
    for recording in layouts.read(paths):
        show(numbers[recording.path], len(paths))
        first, episode = first or recording, recording.episode
        _check_alike(first, recording)
        length, actions = episodes.length(episode), episode["action"]
        state_size = episode["state"].shape[1] if "state" in episode else 0
        facts.append(
            (length, float(episode["reward"].sum()), recording.whole, actions.min(0), actions.max(0), state_size)
        )
        further = {name: values for name, values in episode.items() if name not in episodes.BASIC_FIELDS}
        fields.append({(name, Field(x.shape[1:], x.dtype.name, len(x) > length)) for name, x in further.items()})
        for name in episodes.BASIC_FIELDS:
            digests[""].update(episode[name].tobytes() if name in episode else b"")
        for name, values in further.items():
            digests[name].update(values.tobytes())
    if first is None:
        raise InputError(f"{folder} holds no whole step. An episode needs at least two images.")
    steps, returns, whole, lows, highs, state_sizes = map(np.array, zip(*facts))
    return Dataset(
        folder=folder,
        paths=paths,
        layout=first.layout,
        steps=steps.tolist(),
        whole_steps=steps[whole].tolist(),
        image_shape=first.episode["image"].shape[1:],
        action_range=(lows.min(axis=0), highs.max(axis=0)),
        integer_actions=first.integer_actions,
        state_size=int(state_sizes.min()),
        mean_return=float(np.mean(returns[whole] if whole.any() else returns)),
        fields=dict(set.intersection(*fields)),
        digests={name: digest.hexdigest() for name, digest in digests.items()},
    )


def _check_alike(first: layouts.Recording, other: layouts.Recording) -> None:
    for field in ("image", "action"):
        expected, found = (each.episode[field].shape[1:] for each in (first, other))
        if found != expected:
            raise InputError(f"{other.path}: each of its '{field}s' is {found}, but {expected} in {first.path.name}.")
    if (other.layout, other.integer_actions) != (first.layout, first.integer_actions):
        raise InputError(f"{other.path} stores its actions in another way than {first.path.name}. Keep one kind.")
