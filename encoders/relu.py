"""A plain convolutional encoder, as in DrQ-v2 (Yarats et al., 2021)."""

from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from pisac.config.values import Positive, Size, Sizes
from pisac.encoders import layers, precision
from pisac.errors import InputError


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name"])
class ReluConv(network.Network):
    """uint8 images [B, H, W, C] -> x/255 − 0.5 -> convolutions with ReLU -> features.

    Args:
        filters: Channels of each convolution.
        strides: Stride of each.
        kernels: The side of each one's window. None is 3 for all.
        project: Ends with a dense layer of `conv_feature_dim`, layer norm and tanh. False gives the flattened map.
        differences: With the channels of one image here, older images give way to the differences between neighbours.
        gain: Multiplies the input.
    """

    def __init__(
        self,
        input_tensor_spec: tf.TensorSpec,
        output_dim: int = 50,
        filters: Sizes = (32, 32, 32, 32),
        strides: Sizes = (2, 1, 1, 1),
        project: bool = True,
        differences: Size | None = None,
        gain: Positive = 1.0,
        kernels: Sizes | None = None,
        name: str = "ReluConv",
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        kernels = kernels or (3,) * len(filters)
        if not len(filters) == len(strides) == len(kernels) > 0:
            raise InputError(
                f"ReluConv's filters {filters}, strides {strides} and kernels {kernels} need one entry per layer each."
            )
        height, width, channels = input_tensor_spec.shape
        sizes: list[int] = []
        for count, stride, side in zip(filters, strides, kernels):
            height, width = (height - side) // stride + 1, (width - side) // stride + 1
            if min(height, width) < 1:
                raise InputError(
                    f"Images of {tuple(input_tensor_spec.shape[:2])} are too small for convolution {len(sizes) + 1} of "
                    f"ReluConv (strides {strides}). Enlarge frame_shape, or use fewer layers."
                )
            sizes.append(height * width * count)
        self.activation_sizes = tuple(sizes)  # Values per image after each convolution.
        self._strides = strides
        # Only their weights are used.
        self.convs = [tf.keras.layers.Conv2D(count, side) for count, side in zip(filters, kernels)]
        for conv, inputs in zip(self.convs, (channels, *filters)):
            conv.build([None, None, None, inputs])
        self.projection = [layers.dense(output_dim), layers.LayerNorm(output_dim, "tanh")] if project else []
        if differences and channels % differences:
            raise InputError(f"ReluConv.differences={differences} must be the last number of frame_shape.")
        # The input is bytes @ mixture + offset. That is folded into the first layer, and so costs no pass.
        mixture = np.eye(channels)
        if differences:
            mixture[:, :-differences] = (np.eye(channels, k=-differences) - mixture)[:, :-differences]
        self._mixture = (gain / 255 * mixture).astype(np.float32)
        self._offset = (-0.5 * gain * mixture.sum(axis=0)).astype(np.float32)

    def call(self, images: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        dtype, _ = precision.current_mode()
        x = tf.cast(images, dtype)
        for conv, stride in zip(self.convs, self._strides):
            kernel, bias = conv.kernel, conv.bias
            if conv is self.convs[0]:
                bias = bias + tf.reduce_sum(kernel * self._offset[:, None], axis=[0, 1, 2])
                kernel = tf.matmul(self._mixture, kernel)
            x = precision.conv2d_relu(x, tf.cast(kernel, dtype), tf.cast(bias, dtype), stride)
        maps = tf.reshape(tf.cast(x, tf.float32), [-1, self.activation_sizes[-1]])
        return layers.apply(self.projection, maps), network_state
