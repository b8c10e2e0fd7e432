"""Decoders from z back to pixels and rewards."""

from typing import Literal

import gin
import tensorflow as tf

from pisac.config.values import Sizes
from pisac.encoders import layers
from pisac.errors import InputError

_SEED_MAP = (8, 8, 1)


@gin.configurable(module="pisac.utils", denylist=["image_shape"])
class SimpleDeconv(tf.keras.layers.Layer):
    """z [B, Z] -> images [B, *image_shape] in (0, 1), by transposed convolutions from an 8×8 map.

    Args:
        filters: Channels of each layer. The last layer always has the image's.
        kernels: Kernel size of each.
        strides: Stride of each.
        paddings: Padding of each.
    """

    def __init__(
        self,
        image_shape: tuple[int, ...],
        filters: Sizes = (128, 64, 32, 9),
        kernels: Sizes = (3, 3, 11, 3),
        strides: Sizes = (2, 2, 1, 2),
        paddings: tuple[Literal["same", "valid"], ...] = ("same", "same", "valid", "same"),
    ) -> None:
        super().__init__()
        if not len(filters) == len(kernels) == len(strides) == len(paddings) > 0:
            raise InputError("SimpleDeconv's filters, kernels, strides and paddings need one entry per layer each.")
        self._size = tuple(image_shape[:2])
        self.dense = layers.dense(_SEED_MAP[0] * _SEED_MAP[1])
        self.deconvs = [
            tf.keras.layers.Conv2DTranspose(*layer, activation="relu" if index < len(filters) - 2 else None)
            for index, layer in enumerate(zip((*filters[:-1], image_shape[2]), kernels, strides, paddings))
        ]

    def call(self, z: tf.Tensor) -> tf.Tensor:
        x = layers.apply(self.deconvs, tf.reshape(self.dense(z), [-1, *_SEED_MAP]))
        if tuple(x.shape[1:3]) != self._size:
            x = tf.image.resize(x, self._size)
        return tf.sigmoid(x)


def reward_decoder(z_dim: int, count: int) -> tf.Module:
    """A module whose layers, `stack`, take z [B, Z] to rewards [B, count]."""
    decoder, sizes = tf.Module(), ((z_dim, "relu"), (max(1, z_dim // 2), None), (count, None))
    decoder.stack = [layers.dense(units, layers.variance_scaling(2.0), activation) for units, activation in sizes]
    layers.apply(decoder.stack, tf.zeros([1, z_dim]))
    return decoder
