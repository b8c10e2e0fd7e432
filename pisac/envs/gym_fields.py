"""Names the entries of a Gymnasium observation, and the numbers in `info`, as fields of a step."""

from collections.abc import Collection
from typing import Any

import numpy as np
from gymnasium import spaces

from pisac.core.types import Step
from pisac.envs import observations

_LARGEST = 4096  # Numbers in a field.
# Names that a step or an episode file already uses.
_TAKEN = {
    *("image", "state", "action", "reward", "discount", "images", "states", "actions", "rewards", "discounts"),
    *("pixels", "features", "observation", "previous_action", "memory", "legal", "first", "last", "fault"),
}


def name_of(key: str, source: str, taken: Collection[str] = ()) -> str:
    """The field's name: the key, or `SOURCE/KEY` if that is taken."""
    return f"{source}/{key}" if key in _TAKEN or key in taken else key


def of_observation(space: spaces.Space, value: Any, image_size: tuple[int, int]) -> Step:
    """The entries of a Dict or a Tuple: numbers as float32, and any image among several as uint8 [H, W, 3]."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {}
    entries, fields = observations.entries(space, value), {}
    images = [key for key, (entry_space, _) in entries.items() if observations.is_image(entry_space)]
    for key, (entry_space, entry) in entries.items():
        if key in images and len(images) > 1:
            planes = observations.planes(entry, key, entry_space)
            fields[name_of(key, "observation")] = observations.tile(planes, *image_size)
        elif key not in images and observations.is_numbers(entry_space) and spaces.flatdim(entry_space) <= _LARGEST:
            numbers = entry if isinstance(entry_space, spaces.Box) else spaces.flatten(entry_space, entry)
            fields[name_of(key, "observation")] = np.array(numbers, np.float32)
    return fields


def of_info(info: dict[str, Any], observed: Collection[str]) -> Step:
    """The numbers and arrays of numbers, as float32. `observed` names the fields that the observation gives."""
    fields = {}
    for key, value in info.items():
        is_numbers = isinstance(value, int | float | np.generic | np.ndarray) and np.asarray(value).dtype.kind in "biuf"
        if is_numbers and key != "action_mask" and np.size(value) <= _LARGEST:
            fields[name_of(str(key), "info", observed)] = np.array(value, np.float32)
    return fields
