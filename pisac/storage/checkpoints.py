"""Checkpoints: the whole state of a run in one file, so that it is saved at one instant or not at all."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pisac import migration
from pisac.core.types import Episode
from pisac.errors import InputError, warn
from pisac.storage import episodes, files
from pisac.storage.run_dir import RunDir

KEPT = 2


class Checkpoint(NamedTuple):
    variables: dict[str, np.ndarray]
    episodes: dict[int, Episode]  # The unfinished ones, by their environment's number.
    state: dict[str, Any]  # Counters and running means, as JSON.


def under(prefix: str, arrays: dict[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def listing(folder: Path) -> dict[tuple[int, ...], Path]:
    """The checkpoint files by (agent steps, gradient steps), oldest first."""
    return {key: path for key, path in files.numbered(folder, "*-*.npz").items() if len(key) == 2}


def write(folder: RunDir, agent_steps: int, gradient_steps: int, checkpoint: Checkpoint) -> int:
    """Saves, drops older checkpoints, and returns the agent steps of the oldest one that is kept."""
    arrays = {f"variables/{name}": value for name, value in checkpoint.variables.items()}
    for env_index, episode in checkpoint.episodes.items():
        arrays |= {f"episode{env_index or ''}/{name}": value for name, value in episodes.to_arrays(episode).items()}
    arrays["state"] = np.frombuffer(json.dumps(checkpoint.state).encode(), np.uint8)
    files.write_arrays(folder.claim(folder.checkpoints / f"{agent_steps:09d}-{gradient_steps:09d}.npz"), arrays)
    own = [(steps, path) for (steps, _), path in listing(folder.checkpoints).items() if folder.ledger.owns(path)]
    for _, path in own[:-KEPT]:
        folder.ledger.delete(path)
    return own[-KEPT:][0][0]


def delete_after(folder: RunDir, agent_steps: int, gradient_steps: int) -> None:
    """Drops the damaged checkpoints that a run has fallen back from."""
    for position, path in listing(folder.checkpoints).items():
        if position > (agent_steps, gradient_steps):
            folder.ledger.delete(path)


def read(path: Path) -> Checkpoint:
    arrays = files.read_arrays(path)
    try:
        indices = {name.partition("/")[0].removeprefix("episode") for name in arrays if name.startswith("episode")}
        unfinished = {int(index or 0): episodes.from_arrays(under(f"episode{index}/", arrays)) for index in indices}
        state = migration.checkpoint_state(json.loads(arrays["state"].tobytes()))
        return Checkpoint(under("variables/", arrays), unfinished, state)
    except (KeyError, TypeError, ValueError) as error:
        raise files.Damaged(f"{path} is damaged ({error!r}).") from None


def read_newest(folder: Path) -> tuple[Path, Checkpoint]:
    """The newest checkpoint that is whole."""
    problems = []
    for path in reversed(listing(folder).values()):
        try:
            checkpoint = read(path)
        except files.Damaged as damage:
            problems.append(str(damage))
            continue
        if problems:
            warn(f"{' '.join(problems)} Falling back to {path.name}.")
        return path, checkpoint
    raise InputError(
        f"{folder} has no usable checkpoint. {' '.join(problems)} Restore one from a copy, or start in a new folder."
    )
