"""Augmentations. Each draws its parameters with NumPy, and applies them with TensorFlow ops that draw nothing."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import gin
import numpy as np
import tensorflow as tf
from PIL import Image

from pisac import seeds
from pisac.config.values import Fraction, Weight, Whole
from pisac.core.types import Array
from pisac.errors import InputError
from pisac.storage import media

_PATTERNS = 256


@dataclasses.dataclass(frozen=True)
class ImageContext:
    """What an augmentation is made from."""

    height: int
    width: int
    channels: int  # Of one image, C.
    frame_stack: int  # K
    shift_pad: int


class Augmentation:
    """Subclass this. All K images of a stack should change alike, so that the motion in it stays."""

    def __init__(self, context: ImageContext) -> None:
        self.context = context

    def draw(self, generator: np.random.Generator, rows: int) -> Array:
        """An array of parameters, or a tuple of them, whose shapes depend on `rows` alone. Use no other generator."""
        raise NotImplementedError(f"{type(self).__name__} must define draw(generator, rows).")

    def apply(self, images: tf.Tensor, parameters: Array) -> tf.Tensor:
        """uint8 [B, H, W, K·C] -> that shape, as uint8 or as floats from 0 to 255."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(images, parameters).")


def apply_all(augmentations: Sequence[Augmentation], images: Array, parameters: Sequence[Array]) -> Array:
    for augmentation, drawn in zip(augmentations, parameters):
        changed = augmentation.apply(tf.convert_to_tensor(images), tf.nest.map_structure(tf.convert_to_tensor, drawn))
        if not changed.shape.is_compatible_with(images.shape):
            raise InputError(f"{type(augmentation).__name__} must keep the shape {images.shape}, not {changed.shape}.")
        if changed.dtype != tf.uint8:
            changed = tf.cast(tf.clip_by_value(tf.cast(changed, tf.float32), 0, 255) + 0.5, tf.uint8)
        images = tf.ensure_shape(changed, images.shape)
    return images


@gin.configurable(module="pisac.augmentations", denylist=["context"])
class RandomShift(Augmentation):
    """Pads the stack and crops it at a random place (Kostrikov et al., 2021).

    Args:
        pad: The largest shift, in pixels. None is `shift_pad`.
        padding: 'symmetric' mirrors the border, and 'edge' repeats its last pixel.
    """

    def __init__(
        self, context: ImageContext, pad: Whole | None = None, padding: Literal["symmetric", "edge"] = "symmetric"
    ) -> None:
        super().__init__(context)
        self.pad, size = context.shift_pad if pad is None else pad, (context.height, context.width)
        self.padding = padding
        if self.pad > min(size):
            raise InputError(f"shift_pad={self.pad} is larger than the {size} images. Lower it.")
        # By axis and offset: the rows, or the columns, that a crop takes.
        self._lines = [
            np.lib.stride_tricks.sliding_window_view(np.pad(np.arange(n, dtype=np.int32), self.pad, padding), n).copy()
            for n in size
        ]

    def draw(self, generator: np.random.Generator, rows: int) -> np.ndarray:
        """The crops' (down, right) offsets, [B, 2]."""
        return generator.integers(0, 2 * self.pad + 1, (rows, 2))

    def apply(self, images: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        rows, height, width, channels = images.shape
        down, across = (tf.gather(lines, parameters[:, axis]) for axis, lines in enumerate(self._lines))
        pixels = ((down + height * tf.range(rows)[:, None]) * width)[:, :, None] + across[:, None, :]
        # A GPU gathers no bytes, and float16 holds each exactly.
        return tf.cast(tf.gather(tf.cast(tf.reshape(images, [-1, channels]), tf.float16), pixels), tf.uint8)


@gin.configurable(module="pisac.augmentations", denylist=["context"])
class Intensity(Augmentation):
    """Multiplies the stack by 1 + scale·n, with n standard normal and clipped to ±2 (Kostrikov et al., 2021).

    Args:
        scale: Standard deviation of the factor.
    """

    def __init__(self, context: ImageContext, scale: Weight = 0.1) -> None:
        super().__init__(context)
        self._scale = scale

    def draw(self, generator: np.random.Generator, rows: int) -> np.ndarray:
        return 1 + self._scale * generator.standard_normal(rows, np.float32).clip(-2, 2)

    def apply(self, images: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        return tf.cast(images, tf.float32) * parameters[:, None, None, None]


@gin.configurable(module="pisac.augmentations", denylist=["context"])
class Cutout(Augmentation):
    """Blacks out one rectangle (Laskin et al., 2020).

    Args:
        sides: The shortest and the longest side, as shares of the image's.
    """

    def __init__(self, context: ImageContext, sides: tuple[Fraction, Fraction] = (0.12, 0.36)) -> None:
        super().__init__(context)
        self._sides = sides

    def draw(self, generator: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The first corner and the one past the last, each [B, 2]."""
        size = np.array([self.context.height, self.context.width])
        sides = np.rint(size * generator.uniform(min(self._sides), max(self._sides), (rows, 2))).astype(np.int32)
        start = generator.integers(0, size - sides + 1).astype(np.int32)
        return start, start + sides

    def apply(self, images: tf.Tensor, parameters: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        start, end = parameters
        down, across = (
            (start[:, axis, None] <= tf.range(size)) & (tf.range(size) < end[:, axis, None])
            for axis, size in enumerate(images.shape[1:3])
        )
        return tf.where(down[:, :, None, None] & across[:, None, :, None], tf.constant(0, tf.uint8), images)


@gin.configurable(module="pisac.augmentations", denylist=["context"])
class RandomConvolution(Augmentation):
    """Passes each image through a 3×3 convolution of standard normal weights and a sigmoid (Lee et al., 2020)."""

    def draw(self, generator: np.random.Generator, rows: int) -> np.ndarray:
        return generator.standard_normal((3, 3, rows, self.context.channels, self.context.channels), np.float32)

    def apply(self, images: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        rows, height, width, _ = images.shape
        stack, channels = self.context.frame_stack, self.context.channels
        # With the rows as channels, one depthwise convolution gives each row a kernel of its own.
        x = tf.reshape(tf.cast(images, tf.float32), [rows, height, width, stack, channels])
        x = tf.transpose(x, [3, 1, 2, 0, 4])
        x = tf.reshape(x, [stack, height, width, rows * channels])
        for axis, size in ((1, height), (2, width)):
            x = tf.gather(x, np.pad(np.arange(size), 1, "edge"), axis=axis)
        kernels = tf.reshape(parameters, [3, 3, rows * channels, channels]) / 255
        x = tf.nn.depthwise_conv2d(x, kernels, [1, 1, 1, 1], "VALID")
        x = tf.add_n(tf.unstack(tf.reshape(x, [stack, height, width, rows, channels, channels]), axis=4))
        return tf.reshape(tf.transpose(255 * tf.sigmoid(x), [3, 1, 2, 0, 4]), images.shape)


@gin.configurable(module="pisac.augmentations", denylist=["context"])
class Overlay(Augmentation):
    """Blends the stack with one of a set of pictures (Hansen and Wang, 2021).

    Args:
        folder: Holds the pictures, of any size. With None they are generated patterns.
        opacity: The picture's share of the blend.
    """

    def __init__(self, context: ImageContext, folder: str | None = None, opacity: Fraction = 0.5) -> None:
        super().__init__(context)
        size = (context.height, context.width)
        if folder is None:
            pictures = np.stack([_pattern(number, size) for number in range(_PATTERNS)])
        else:
            pictures = media.read_pictures(Path(folder), size)
        self._pictures = pictures if context.channels == 3 else pictures.mean(3, keepdims=True).astype(np.uint8)
        self._opacity = opacity

    def draw(self, generator: np.random.Generator, rows: int) -> np.ndarray:
        """The pictures themselves, [B, H, W, C], so that the whole set need not lie in the graph."""
        return self._pictures[generator.integers(0, len(self._pictures), rows)]

    def apply(self, images: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        pictures = tf.tile(tf.cast(parameters, tf.float32), [1, 1, 1, self.context.frame_stack])
        return (1 - self._opacity) * tf.cast(images, tf.float32) + self._opacity * pictures


def _pattern(number: int, size: tuple[int, int]) -> np.ndarray:
    """Random colours at a coarse and a fine scale, uint8 [H, W, 3]."""
    generator = seeds.generator(0, "overlay", number)
    coarse, fine = (
        Image.fromarray(generator.integers(0, 256, (*generator.integers(least, most, 2), 3), np.uint8)).resize(
            size[::-1], Image.Resampling.BICUBIC
        )
        for least, most in ((2, 6), (6, 24))
    )
    return np.asarray(Image.blend(coarse, fine, generator.uniform(0.1, 0.6)))
