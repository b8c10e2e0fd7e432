"""Episode files: the replay on disk."""

from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np

from pisac.core.types import Episode
from pisac.errors import InputError
from pisac.storage import files
from pisac.storage.run_dir import RunDir

BASIC_FIELDS = ("image", "action", "reward", "discount", "state")  # Files name these in the plural.


def length(episode: Episode) -> int:
    """The number of agent steps in an episode."""
    return len(episode["action"])


def to_arrays(episode: Episode) -> dict[str, np.ndarray]:
    """The fields by the names that files give them."""
    return {f"{name}s" if name in BASIC_FIELDS else name: values for name, values in episode.items()}


def from_arrays(arrays: dict[str, np.ndarray]) -> Episode:
    basic = {f"{name}s": name for name in BASIC_FIELDS}
    return {basic.get(name, name): values for name, values in arrays.items() if name not in BASIC_FIELDS}


def read(path: Path) -> Episode:
    """Reads a file that a run or a user wrote, and refuses a broken one by name and field."""
    return checked(files.read_arrays(path), path)


def checked(arrays: dict[str, np.ndarray], path: Path) -> Episode:
    """The episode in a file's arrays. Further arrays count as fields if they hold numbers for each step."""

    def refuse(field: str, rule: str) -> InputError:
        found = f"it is {arrays[field].dtype} {list(arrays[field].shape)}" if field in arrays else "it is missing"
        return InputError(f"{path}: the field '{field}' must be {rule}; {found}.")

    images = arrays.get("images", np.zeros(0))
    if images.dtype != np.uint8 or images.ndim != 4 or len(images) < 2 or images.shape[3] not in (1, 3):
        raise refuse("images", "uint8 [T + 1, H, W, C], with T at least 1 and C 1 or 3")
    steps = len(images) - 1
    for field, rank in (("actions", 2), ("rewards", 1), ("discounts", 1)):
        values = arrays.get(field, np.array(""))
        shaped = values.dtype.kind in "fiub" and values.ndim == rank and len(values) == steps and values.size
        if not shaped or not (np.abs(values.astype(np.float64)) <= np.finfo(np.float32).max).all():
            raise refuse(field, f"finite numbers of shape [{steps}{', A' * (rank - 1)}], one step fewer than 'images'")
    if arrays["discounts"].min() < 0 or arrays["discounts"].max() > 1:
        raise refuse("discounts", "from 0 to 1")
    episode = {}
    for name, values in from_arrays(arrays).items():
        if values.dtype.kind in "fiub" and values.shape[:1] in ((steps,), (steps + 1,)):
            episode[name] = values if values.dtype == np.uint8 and values.ndim == 4 else values.astype(np.float32)
    if "state" in episode and (arrays["states"].dtype.kind != "f" or episode["state"].shape[:-1] != (steps + 1,)):
        del episode["state"]
    return episode


def write(run: RunDir, first_step: int, num_envs: int, episode: Episode) -> None:
    """Keeps a finished episode as `FIRST-END.npz`: its first agent step, and that of its environment's next one."""
    path = _path(run, first_step, first_step + num_envs * length(episode))
    files.write_arrays(run.claim(path), to_arrays(episode), compressed=True)


def between(
    run: RunDir, first_step: int, end_step: int, num_envs: int, fields: Collection[str]
) -> Iterator[tuple[int, Episode]]:
    """Yields (first step, episode) for each episode of `end_step`'s environment that covers these steps."""
    reached = first_step + (end_step - first_step) % num_envs
    for (start, end), path in _spans(run).items():
        if (end_step - end) % num_envs or not reached < end <= end_step:
            continue
        if start > reached:
            raise _missing(run, reached, start)
        episode = read(path)
        if num_envs * length(episode) != end - start:
            raise files.Damaged(f"{path} is damaged: it holds {length(episode)} steps, against its name.")
        if missing := set(fields) - episode.keys():
            raise files.Damaged(f"{path} is damaged: it lacks the field '{min(missing)}'.")
        reached = end
        yield start, episode
    if reached < end_step:
        raise _missing(run, reached, end_step)


def delete(run: RunDir, ends_at: Callable[[int], bool]) -> None:
    for (_, end), path in _spans(run).items():
        if ends_at(end):
            run.ledger.delete(path)


def _path(run: RunDir, first: int, end: int) -> Path:
    return run.episodes / f"{first:09d}-{end:09d}.npz"


def _spans(run: RunDir) -> dict[tuple[int, ...], Path]:
    return {span: path for span, path in files.numbered(run.episodes, "*.npz").items() if len(span) == 2}


def _missing(run: RunDir, first: int, end: int) -> InputError:
    return files.Damaged(f"The episodes of agent steps {first} to {end} are missing ({_path(run, first, end)}).")
