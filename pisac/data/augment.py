"""Stacking and random shifts, on whole batches of uint8 images. A shift is a crop of a padded stack."""

import functools
import math

import numpy as np


@functools.lru_cache(maxsize=4)
def _sources(shape: tuple[int, ...], pad: int) -> np.ndarray:
    """For each byte of a padded stack, where it lies among images [K, H, W, C]."""
    positions = np.concatenate(list(np.arange(math.prod(shape)).reshape(shape)), axis=-1)
    return np.pad(positions, [(pad, pad), (pad, pad), (0, 0)], mode="symmetric")


def stack(images: np.ndarray, pad: int = 0) -> np.ndarray:
    """[B, K, H, W, C] -> [B, H + 2·pad, W + 2·pad, K·C], oldest first, with symmetric padding."""
    # One look-up per byte is twice as fast as NumPy's transposing and padding. 'wrap' skips a check of the bounds.
    return np.take(images.reshape(len(images), -1), _sources(images.shape[1:], pad), axis=1, mode="wrap")


def crop(padded: np.ndarray, offsets: np.ndarray, pad: int) -> np.ndarray:
    """Back to [B, H, W, C], each row at its (down, right) offset [B, 2] in 0…2·pad."""
    size = (1, padded.shape[1] - 2 * pad, padded.shape[2] - 2 * pad, padded.shape[3])
    crops = np.lib.stride_tricks.sliding_window_view(padded, size)
    return crops[np.arange(len(padded)), offsets[:, 0], offsets[:, 1], 0, 0]


def random_crop(padded: np.ndarray, pad: int, generator: np.random.Generator) -> np.ndarray:
    return crop(padded, generator.integers(0, 2 * pad + 1, (len(padded), 2)), pad) if pad else padded
