"""A plain convolutional encoder, as in DrQ-v2 (Yarats et al., 2021)."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.networks import network

from pisac.config.values import Sizes
from pisac.encoders import layers
from pisac.errors import InputError


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name"])
class ReluConv(network.Network):
    """uint8 images [B, H, W, C] -> x/255 − 0.5 -> 3×3 convolutions with ReLU -> features.

    Args:
        filters: Channels of each convolution.
        strides: Stride of each.
        project: Ends with a dense layer of `conv_feature_dim`, layer norm and tanh. False gives the flattened map.
    """

    def __init__(
        self,
        input_tensor_spec: tf.TensorSpec,
        output_dim: int = 50,
        filters: Sizes = (32, 32, 32, 32),
        strides: Sizes = (2, 1, 1, 1),
        project: bool = True,
        name: str = "ReluConv",
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        if not len(filters) == len(strides) > 0:
            raise InputError(f"ReluConv's filters {filters} and strides {strides} need one entry per layer each.")
        height, width, _ = input_tensor_spec.shape
        sizes: list[int] = []
        for count, stride in zip(filters, strides):
            height, width = (height - 3) // stride + 1, (width - 3) // stride + 1
            if min(height, width) < 1:
                raise InputError(
                    f"Images of {tuple(input_tensor_spec.shape[:2])} are too small for convolution {len(sizes) + 1} of "
                    f"ReluConv (strides {strides}). Enlarge frame_shape, or use fewer layers."
                )
            sizes.append(height * width * count)
        self.activation_sizes = tuple(sizes)  # Values per image after each convolution.
        self.convs = [
            tf.keras.layers.Conv2D(count, 3, stride, activation="relu") for count, stride in zip(filters, strides)
        ]
        self.projection = [layers.dense(output_dim), layers.LayerNorm(output_dim, "tanh")] if project else []

    def call(self, images: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        maps = layers.apply(self.convs, tf.cast(images, tf.float32) / 255 - 0.5)
        return layers.apply(self.projection, tf.reshape(maps, [-1, self.activation_sizes[-1]])), network_state


class NoEncoder(network.Network):
    """Stands where the agent sees no pixels: features [B, 0]."""

    def __init__(self, input_tensor_spec: tf.TensorSpec, output_dim: int, name: str) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)

    def call(self, images: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        return tf.zeros([tf.shape(images)[0], 0]), network_state
