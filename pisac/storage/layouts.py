"""Reads episode files as pisac, Dreamer, DreamerV3, DrQ-v2, V-D4RL and Minari write them. See docs/agents.md."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import h5py
import numpy as np
from PIL import Image

from pisac import machine
from pisac.core.types import Episode
from pisac.errors import InputError
from pisac.storage import episodes, files

Arrays = dict[str, np.ndarray]
Layout = Literal["pisac", "minari", "normalized"]  # The last is any whose actions run from −1 to 1 on every task.
_FIRST, _LAST = 0, 2  # Of dm_env's step types.
_JPEG_START = b"\xff\xd8\xff"


class Recording(NamedTuple):
    episode: Episode
    path: Path
    layout: Layout
    whole: bool  # False for a piece of an episode that a file's end cut.
    integer_actions: bool  # Each action is one whole number, as Gymnasium's discrete ones are.


def read(paths: Sequence[Path]) -> Iterator[Recording]:
    """The episodes in these files, one in memory at a time."""
    # The open episodes of DreamerV3's chunks, by the ID of the chunk that continues each.
    unfinished: dict[str, tuple[Arrays, Path]] = {}
    for path in paths:
        if path.suffix.lower() != ".npz":
            yield from _from_hdf5(path)
            continue
        arrays = files.read_arrays(path)
        if "images" in arrays:
            yield _recording(arrays, path, "pisac")
        elif _is_chunk(arrays):
            yield from _from_chunk(arrays, path, unfinished)
        else:
            yield _with_dummy_row(arrays, path)
    for rows, path in unfinished.values():
        yield from _action_after_image(rows, path)


def _recording(fields: Arrays, path: Path, layout: Layout, whole: bool = True) -> Recording:
    actions = fields.get("actions", np.zeros((0, 0)))
    if actions.ndim == 1:
        fields = fields | {"actions": actions[:, None]}
    episode = episodes.checked(fields, path)
    return Recording(episode, path, layout, whole, actions.dtype.kind in "iu" and episode["action"].shape[1] == 1)


def _newest_images(stacks: np.ndarray) -> np.ndarray:
    """[N, H, W, C] from images or stacks of them, oldest first, grey or in colour, with channels first or last."""
    if stacks.ndim == 3:
        return stacks[..., None]
    first, middle, last = stacks.shape[1:]
    channels_last = last in (1, 3) or first == middle != last or last < min(first, middle)
    if not channels_last:
        stacks = np.moveaxis(stacks, 1, 3)
    if stacks.shape[3] == 4 and (stacks[..., 3] == 255).all():
        return stacks[..., :3]
    # In a stack of grey images, each step moves every plane one place down.
    planes_move = np.array_equal(stacks[1:, ..., :-1], stacks[:-1, ..., 1:]) and (stacks[1:] != stacks[:-1]).any()
    return stacks[..., -1:] if stacks.shape[3] % 3 or planes_move else stacks[..., -3:]


def _with_dummy_row(arrays: Arrays, path: Path, whole: bool = True) -> Recording:
    """Reads an episode whose row t holds the action and reward that led to image t. Those of row 0 are dropped."""
    name = "image" if "image" in arrays else "observation"
    if not {name, "action", "reward"} <= arrays.keys() or arrays[name].ndim not in (3, 4):
        raise _unknown(arrays, path)
    reward = np.ravel(arrays["reward"])
    discount = np.ravel(arrays.get("discount", np.ones(len(reward))))
    if (terminal := np.ravel(arrays.get("is_terminal", []))).shape == discount.shape:
        discount = np.where(terminal, 0, discount)
    fields = {"actions": np.atleast_1d(arrays["action"])[1:], "rewards": reward[1:], "discounts": discount[1:]}
    return _recording(fields | {"images": _newest_images(arrays[name])}, path, "normalized", whole)


def _is_chunk(arrays: Arrays) -> bool:
    """Whether a file is a chunk of DreamerV3's replay, whose steps have IDs and whose episodes start anywhere."""
    if "is_first" not in arrays:
        return False
    return "stepid" in arrays or "id" in arrays or np.flatnonzero(arrays["is_first"]).tolist() != [0]


def _from_chunk(arrays: Arrays, path: Path, unfinished: dict[str, tuple[Arrays, Path]]) -> Iterator[Recording]:
    """Reads a chunk named TIME-ID-NEXTID-LENGTH. Its last episode goes on in the chunk of the next ID."""
    names = [name for name in ("image", "action", "reward", "is_first", "is_last", "is_terminal") if name in arrays]
    if not {"image", "action", "reward"} <= set(names) or len({arrays[name].shape[:1] for name in names}) > 1:
        raise _unknown(arrays, path)
    rows = {name: arrays[name] for name in names}
    ids = re.fullmatch(r"[^-]+-([^-]+)-([^-]+)-\d+", path.stem)
    if ids and ids[1] in unfinished:
        earlier, _ = unfinished.pop(ids[1])
        rows = {name: np.concatenate([earlier[name], rows[name]]) for name in names}
    cuts = np.unique([0, *np.flatnonzero(rows["is_first"]), len(rows["is_first"])])
    for start, end in zip(cuts, cuts[1:]):
        piece = {name: values[start:end] for name, values in rows.items()}
        if ids and end == cuts[-1] and ids[2] not in unfinished:
            unfinished[ids[2]] = piece, path
        else:
            yield from _action_after_image(piece, path)


def _action_after_image(rows: Arrays, path: Path) -> Iterator[Recording]:
    """Reads an episode whose row t holds the reward that came with image t, and the action chosen on seeing it."""
    if len(rows["reward"]) < 2:
        return
    actions = np.roll(rows["action"], 1, axis=0)
    if actions.dtype.kind == "f":
        actions = actions.clip(-1, 1)  # They are stored as sampled, and the simulator got them clipped.
    whole = rows["is_first"][0] and ("is_last" not in rows or rows["is_last"][-1])
    yield _with_dummy_row(rows | {"action": actions}, path, bool(whole))


def _from_hdf5(path: Path) -> Iterator[Recording]:
    try:
        with h5py.File(path) as file:
            numbered = sorted((int(name[8:]), name) for name in file if re.fullmatch(r"episode_\d+", name))
            for _, name in numbered:
                yield _from_minari(_read_group(file[name], path), path)
            if not numbered:
                yield from _end_to_end(_read_group(file, path), path)
    except OSError as error:
        raise files.Damaged(f"{path} is damaged or is not an HDF5 file ({error}).") from None


def _read_group(group: h5py.Group, path: Path) -> dict[str, h5py.Dataset]:
    """The arrays at and below `group`, by their path from it. They are read only when they are indexed."""
    names: list[str] = []
    group.visit(names.append)
    fields = {name: group[name] for name in names if isinstance(group[name], h5py.Dataset) and group[name].shape}
    if (size := sum(field.nbytes for field in fields.values())) > machine.memory_bytes():
        raise InputError(f"{path} unpacks to {size / 1e9:,.1f} GB, more than this machine's memory. Split it.")
    return fields


def _end_to_end(fields: dict[str, h5py.Dataset], path: Path) -> Iterator[Recording]:
    """Reads V-D4RL's episodes, which lie end to end. A file's first and last one may be incomplete."""
    if "step_type" not in fields or len({len(field) for field in fields.values()}) > 1:
        raise _unknown(fields, path)
    step_types = np.ravel(fields["step_type"])
    cuts = np.unique([0, *np.flatnonzero(step_types == _FIRST), len(step_types)])
    if np.diff(cuts).max(initial=0) < 2:
        raise InputError(f"{path} holds no whole step: its 'step_type' must be 0 only where an episode starts.")
    for start, end in zip(cuts, cuts[1:]):
        if end - start > 1:
            whole = step_types[start] == _FIRST and step_types[end - 1] == _LAST
            yield _with_dummy_row({name: field[start:end] for name, field in fields.items()}, path, bool(whole))


def _from_minari(fields: dict[str, h5py.Dataset], path: Path) -> Recording:
    """Reads one episode's group, as minari.farama.org/content/dataset_standards describes it."""
    observed = {name: _decoded(field[()]) for name, field in fields.items() if name.split("/")[0] == "observations"}
    if not observed or not {"actions", "rewards", "terminations"} <= fields.keys():
        raise _unknown(fields, path)
    images = [name for name, values in observed.items() if values.dtype == np.uint8 and values.ndim in (3, 4)]
    numbers = [name for name in observed if name not in images and observed[name].dtype.kind in "fiub"]
    if len(images) > 1 or len(images + numbers) < len(observed):
        raise InputError(f"{path} observes {', '.join(observed)}. Keep one image at most, and otherwise only numbers.")
    rows = len(next(iter(observed.values())))
    states = [np.zeros((rows, 0)), *(observed[name].reshape(rows, -1) for name in numbers)]
    episode = {
        "images": _newest_images(observed[images[0]]) if images else np.zeros((rows, 0, 0, 3), np.uint8),
        "states": np.hstack(states).astype(np.float32),
        "actions": fields["actions"][()].reshape(len(fields["actions"]), -1),
        "rewards": np.ravel(fields["rewards"]),
        "discounts": 1 - np.ravel(fields["terminations"]).astype(np.float32),
    }
    return _recording(episode, path, "minari")


def _decoded(values: np.ndarray) -> np.ndarray:
    """Decodes the JPEG files in which Minari stores larger images. Other arrays stay as they are."""
    if isinstance(values[0], np.ndarray) and values[0].ndim == 1 and values[0].tobytes().startswith(_JPEG_START):
        return np.stack([np.asarray(Image.open(io.BytesIO(row.tobytes()))) for row in values])
    return values


def _unknown(fields: Mapping[str, Any], path: Path) -> InputError:
    has = ", ".join(f"'{name}' {list(field.shape)}" for name, field in fields.items()) or "no fields"
    return InputError(
        f"{path} is in no known layout. It has {has}. An episode needs 'images', 'actions', 'rewards' and 'discounts', "
        "or 'image' or 'observation' with 'action' and 'reward'. In HDF5 it needs 'step_type' too, or Minari's groups."
    )
