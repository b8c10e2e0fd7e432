"""Episode files: the replay on disk."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pisac.errors import InputError
from pisac.storage import files
from pisac.storage.run_dir import RunDir


class Episode(NamedTuple):
    """T agent steps. Action t leads from image t to image t + 1, and is followed by reward t and discount t."""

    images: np.ndarray  # uint8 [T + 1, H, W, C]
    actions: np.ndarray  # float32 [T, A]
    rewards: np.ndarray  # float32 [T]
    discounts: np.ndarray  # float32 [T]
    states: np.ndarray  # float32 [T + 1, S]. What the agent does not see has size 0.

    @classmethod
    def of(cls, images: np.ndarray, **fields: np.ndarray) -> "Episode":
        return cls(images, **{"states": np.zeros((len(images), 0), np.float32)} | fields)

    def arrays(self) -> dict[str, np.ndarray]:
        """By field, as files hold them."""
        return {name: array for name, array in self._asdict().items() if name != "states" or array.size}

    @property
    def steps(self) -> int:
        return len(self.actions)


def read(path: Path) -> Episode:
    """Reads a file that a run or a user wrote, and refuses a broken one by name and field."""
    return checked(files.read_arrays(path), path)


def checked(arrays: dict[str, np.ndarray], path: Path) -> Episode:
    def refuse(field: str, rule: str) -> InputError:
        found = f"it is {arrays[field].dtype} {list(arrays[field].shape)}" if field in arrays else "it is missing"
        return InputError(f"{path}: the field '{field}' must be {rule}; {found}.")

    images = arrays.get("images")
    if (
        images is None
        or images.dtype != np.uint8
        or images.ndim != 4
        or len(images) < 2
        or images.shape[3] not in (1, 3)
    ):
        raise refuse("images", "uint8 [T + 1, H, W, C], with T at least 1 and C 1 or 3")
    steps = len(images) - 1
    for field, rank in (("actions", 2), ("rewards", 1), ("discounts", 1)):
        values = arrays.get(field, np.array(""))
        shaped = values.dtype.kind in "fiub" and values.ndim == rank and len(values) == steps and values.size
        if not shaped or not (np.abs(values.astype(np.float64)) <= np.finfo(np.float32).max).all():
            raise refuse(field, f"finite numbers of shape [{steps}{', A' * (rank - 1)}], one step fewer than 'images'")
    if arrays["discounts"].min() < 0 or arrays["discounts"].max() > 1:
        raise refuse("discounts", "from 0 to 1")
    fields = {field: arrays[field].astype(np.float32) for field in ("actions", "rewards", "discounts")}
    states = arrays.get("states", np.array(""))
    if states.dtype.kind == "f" and states.ndim == 2 and len(states) == len(images):
        fields["states"] = states.astype(np.float32)
    return Episode.of(images, **fields)


class EpisodeStore:
    """A run's finished episodes as `first-end.npz`: its first agent step, and that of its environment's next one."""

    def __init__(self, run: RunDir, lanes: int = 1) -> None:
        self._run, self._folder, self._lanes = run, run.episodes, lanes

    def write(self, first_step: int, episode: Episode) -> None:
        path = self._folder / f"{first_step:09d}-{first_step + self._lanes * episode.steps:09d}.npz"
        files.write_arrays(self._run.claim(path), episode.arrays(), compressed=True)

    def between(self, first_step: int, end_step: int) -> Iterator[tuple[int, Episode]]:
        """(first step, episode) for the episodes of `end_step`'s lane that cover these steps without a gap."""
        reached = first_step + (end_step - first_step) % self._lanes
        for (start, end), path in self._spans().items():
            if (end_step - end) % self._lanes or not reached < end <= end_step:
                continue
            if start > reached:
                raise self._missing(reached, start)
            episode = read(path)
            if self._lanes * episode.steps != end - start:
                raise files.Damaged(f"{path} is damaged: it holds {episode.steps} steps, against its name.")
            reached = end
            yield start, episode
        if reached < end_step:
            raise self._missing(reached, end_step)

    def delete(self, ends_at: Callable[[int], bool]) -> None:
        for (_, end), path in self._spans().items():
            if ends_at(end):
                self._run.ledger.delete(path)

    def _spans(self) -> dict[tuple[int, ...], Path]:
        return {span: path for span, path in files.numbered(self._folder, "*.npz").items() if len(span) == 2}

    def _missing(self, first: int, end: int) -> InputError:
        name = self._folder / f"{first:09d}-{end:09d}.npz"
        return files.Damaged(f"The episodes of agent steps {first} to {end} are missing ({name}).")
