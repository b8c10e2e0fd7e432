"""Sorts a Gymnasium observation into images and numbers, and makes one frame of the images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from PIL import Image

from pisac.errors import InputError, suggest

_LEAST_SIDE = 5


def entries(space: spaces.Space, value: Any = None, name: str = "") -> dict[str, tuple[spaces.Space, Any]]:
    """The space and the value of each entry, by a name such as `goal` or `camera/0`, in Gymnasium's order."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return {name or "observation": (space, value)}
    found: dict[str, tuple[spaces.Space, Any]] = {}
    for key in space.keys() if isinstance(space, spaces.Dict) else range(len(space)):
        found |= entries(space[key], None if value is None else value[key], f"{name}/{key}".lstrip("/"))
    return found


def is_image(space: spaces.Space) -> bool:
    """Whether this is a grid of bytes or of brightnesses from 0 to 1, and not a table of numbers."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3) or sorted(space.shape)[-2] < _LEAST_SIDE:
        return False
    if space.dtype.kind == "f" and len(space.shape) == 2 and min(space.shape) < 16:
        return False
    return bool(space.low.min() == 0 and space.high.max() <= 255)


def is_numbers(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def choose(
    space: spaces.Space, keys: Sequence[str] | None, inputs: str, always_render: bool
) -> tuple[list[str], list[str]]:
    """The entries that make the agent's image, and those that make its state. With no images, it sees `render()`.

    An observation that holds an image is what the task means the agent to see, so none of its entries may go missing.
    """
    available = {name: entry for name, (entry, _) in entries(space).items()}
    for key in keys or ():
        if key not in available:
            raise InputError(
                f"observation_keys: this task has {', '.join(available)}, and no '{key}'. {suggest(key, available)}"
            )
    chosen = list(available if keys is None else keys)
    images = [] if always_render or inputs == "state" else [name for name in chosen if is_image(available[name])]
    numbers = [name for name in chosen if name not in images and is_numbers(available[name])]
    usable = images if inputs == "pixels" else images + numbers
    leave_out = f"choose the entries with --set 'gym_env.load.observation_keys=[{', '.join(usable)}]'"
    for name in chosen:
        if name not in images + numbers and (images or inputs != "pixels"):
            raise InputError(
                f"The observation's entry '{name}' is a {type(available[name]).__name__}, and an agent takes only "
                f"images and numbers. Encode it in a wrapper, or {leave_out}."
            )
    if images and numbers and inputs == "pixels":
        raise InputError(
            f"The task also observes {', '.join(numbers)}, which inputs='pixels' would hide from the agent. "
            f"Add --set inputs=both, or {leave_out}."
        )
    return images, numbers


def to_rgb(image: Any, source: str, white: float | None = None) -> np.ndarray:
    """uint8 [H, W, 3] from grey, RGB or opaque RGBA, channels first or last.

    `white` is the value of full brightness, by default 1 for floats and 255 for integers.
    """
    image = np.asarray(image)
    shape = image.shape
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim == 3 and image.shape[2] > 4:
        image = np.moveaxis(image, 0, 2)
    white = white or (1 if image.dtype.kind in "fb" else 255)
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise InputError(f"{source} has shape {shape}. It must be one grey or colour image, such as (H, W, 3).")
    if image.dtype != np.uint8 or white != 255:
        if not (image.min() >= 0 and image.max() <= white):
            raise InputError(f"{source} has {image.dtype} values outside 0 to {white:g}. Give uint8.")
        image = np.rint(image * (255 / white)).astype(np.uint8)
    return np.repeat(image, 3, axis=2) if image.shape[2] == 1 else image[..., :3]


def planes(image: Any, name: str, space: spaces.Box) -> list[np.ndarray]:
    """An observed image as uint8 [H, W, 3]: one picture, or one for each plane of a stack of other than 1 or 3."""
    image, source = np.asarray(image), f"The observation's '{name}'"
    white = 1 if space.high.max() <= 1 else 255
    if image.ndim == 3:
        axis = 0 if image.shape[0] < image.shape[2] and image.shape[0] < image.shape[1] else 2
        image = np.moveaxis(image, axis, 2)
        opaque = image.shape[2] == 4 and (image[..., 3] == white).all()
        if image.shape[2] not in (1, 3) and not opaque:
            return [to_rgb(plane, source, white) for plane in np.moveaxis(image, 2, 0)]
    return [to_rgb(image, source, white)]


def tile(pictures: Sequence[np.ndarray], height: int, width: int) -> np.ndarray:
    """uint8 [height, width, 3] with the pictures in a grid, in reading order, each averaged to its cell's size."""
    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    size = (width // columns, height // rows)
    if min(size) < 1:
        raise InputError(f"The task's {len(pictures)} images do not fit into {height}×{width}. Enlarge frame_shape.")
    frame = Image.new("RGB", (width, height))
    for index, picture in enumerate(pictures):
        corner = (index % columns * size[0], index // columns * size[1])
        frame.paste(Image.fromarray(picture).resize(size, Image.Resampling.BOX), corner)
    return np.asarray(frame)
