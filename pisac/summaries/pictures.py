"""The image summaries, each as one uint8 picture."""

from collections.abc import Sequence

import numpy as np

from pisac.core import seeds
from pisac.core.types import Batch
from pisac.data.augmentations import apply_all
from pisac.data.dataset import Sampler
from pisac.storage.media import enlarge

_ROWS = 4
_CROPS = 6
_LEAST_TILE = 80
_LEAST_SINGLE_TILE = 384


def grid(tiles: Sequence[Sequence[np.ndarray]] | np.ndarray) -> np.ndarray:
    """[rows, columns, H, W, C] -> one picture, enlarged to be legible, with white lines between the tiles."""
    array = np.asarray(tiles)
    least = _LEAST_TILE if array.shape[0] * array.shape[1] > 1 else _LEAST_SINGLE_TILE
    factor = -(-least // array.shape[2])
    framed = [
        [np.pad(enlarge(tile, factor), [(1, 1), (1, 1), (0, 0)], constant_values=255) for tile in row] for row in array
    ]
    return np.concatenate([np.concatenate(row, axis=1) for row in framed])


def side_by_side(stacks: np.ndarray, channels: int) -> np.ndarray:
    """[N, H, W, K·channels] -> N rows of K images. Floats run from 0 to 1."""
    if stacks.dtype != np.uint8:
        stacks = np.rint(255 * np.clip(np.nan_to_num(stacks), 0, 1)).astype(np.uint8)
    count = stacks.shape[3] // (channels if stacks.shape[3] % channels == 0 else 1)
    return grid([np.split(stack, count, axis=-1) for stack in stacks])


def of_update(sampler: Sampler, number: int, batch: Batch, reported: dict) -> dict[str, np.ndarray]:
    """By tag: the data of update `number` before and after augmenting, and what its objectives drew."""
    row, channels = sampler.row, sampler.replay.image_shape[2]
    rows = np.argsort(~np.asarray(batch.whole), kind="stable")[:_ROWS]
    steps = sampler.steps(number)[rows]
    ends = sampler.replay.window(steps, row.frame_stack + 1).length
    sequences = sampler.replay.images(steps, ends, 2 * row.frame_stack + 1)
    stacks, crops = row.gather(sampler.replay, steps).views["x0"], []
    for crop in range(_CROPS):
        parameters = row.draw(seeds.derive(number, crop), len(steps))["x0"]
        crops.append(np.asarray(apply_all(row.augmentations, stacks, parameters))[..., -channels:])
    originals = stacks[..., -channels:]
    pictures = {"replay/filtered": grid(sequences), "replay/random_crops": grid(np.stack([originals, *crops], axis=1))}
    pictures |= {
        f"ceb/{view}": side_by_side(np.asarray(images)[rows], channels) for view, images in batch.views.items()
    }
    return pictures | {tag: side_by_side(np.asarray(images), channels) for tag, images in reported.items()}
