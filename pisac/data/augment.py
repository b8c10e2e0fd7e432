"""Stacking and random shifts, on whole batches of uint8 images."""

import numpy as np


def stack(images: np.ndarray) -> np.ndarray:
    """[B, K, H, W, C] -> [B, H, W, K·C], oldest first."""
    batch, count, height, width, channels = images.shape
    stacked = np.empty((batch, height, width, count * channels), images.dtype)
    # NumPy copies one long strided channel several times faster than a transpose's short runs of C bytes.
    for index in range(count * channels):
        stacked[..., index] = images[:, index // channels, :, :, index % channels]
    return stacked


def shift(images: np.ndarray, offsets: np.ndarray, pad: int) -> np.ndarray:
    """Pads [B, H, W, C] symmetrically and crops it back, each row at its (down, right) offset [B, 2] in 0…2·pad."""
    batch, height, width, channels = images.shape
    pixels = np.ascontiguousarray(images).view(f"V{channels}")[..., 0]  # Padding copies whole pixels faster.
    lines = np.pad(pixels, [(0, 0), (pad, pad), (pad, pad)], mode="symmetric").view(np.uint8)
    crops = np.lib.stride_tricks.sliding_window_view(lines, (1, height, width * channels))[..., 0, :, :]
    return crops[np.arange(batch), offsets[:, 0], offsets[:, 1] * channels].reshape(images.shape)


def random_shift(images: np.ndarray, pad: int, generator: np.random.Generator) -> np.ndarray:
    return shift(images, generator.integers(0, 2 * pad + 1, (len(images), 2)), pad) if pad else images
