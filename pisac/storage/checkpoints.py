"""Checkpoints: the whole state of a run in one file, so that it is saved at one instant or not at all."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pisac.errors import InputError, warn
from pisac.storage import run_dir
from pisac.storage.episodes import Episode

KEPT = 2


class Checkpoint(NamedTuple):
    variables: dict[str, np.ndarray]
    episode: Episode | None  # The unfinished one.
    state: dict[str, Any]  # Counters and running means, as JSON.


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def listing(folder: Path) -> dict[tuple[int, ...], Path]:
    """By (agent steps, gradient steps), oldest first."""
    return run_dir.numbered(folder, "*-*.npz")


def write(folder: Path, agent_steps: int, gradient_steps: int, checkpoint: Checkpoint) -> int:
    """Saves, drops older checkpoints, and returns the agent steps of the oldest one that is kept."""
    arrays = {f"variables/{name}": value for name, value in checkpoint.variables.items()}
    if checkpoint.episode is not None:
        arrays |= {f"episode/{name}": value for name, value in checkpoint.episode._asdict().items()}
    arrays["state"] = np.frombuffer(json.dumps(checkpoint.state).encode(), np.uint8)
    run_dir.write_arrays(folder / f"{agent_steps:09d}-{gradient_steps:09d}.npz", arrays)
    for path in list(listing(folder).values())[:-KEPT]:
        path.unlink()
    return min(listing(folder))[0]


def delete_after(path: Path) -> None:
    """Drops the damaged checkpoints that a run has fallen back from."""
    paths = list(listing(path.parent).values())
    for later in paths[paths.index(path) + 1 :]:
        later.unlink()


def read(path: Path) -> Checkpoint:
    arrays = run_dir.read_arrays(path)
    try:
        episode = under("episode/", arrays)
        state = json.loads(arrays["state"].tobytes())
        return Checkpoint(under("variables/", arrays), Episode(**episode) if episode else None, state)
    except (KeyError, TypeError, ValueError) as error:
        raise run_dir.Damaged(f"{path} is damaged ({error!r}).") from None


def read_newest(folder: Path) -> tuple[Path, Checkpoint]:
    """The newest checkpoint that is whole."""
    problems = []
    for path in reversed(listing(folder).values()):
        try:
            checkpoint = read(path)
        except run_dir.Damaged as damage:
            problems.append(str(damage))
            continue
        if problems:
            warn(f"{' '.join(problems)} Falling back to {path.name}.")
        return path, checkpoint
    raise InputError(
        f"{folder} has no usable checkpoint. {' '.join(problems)} Restore one from a copy, or start in a new folder."
    )
