"""The head that turns a feature into a diagonal Gaussian over z."""

import math
from typing import Any

import gin
import tensorflow as tf
from tf_agents.networks import network

from pisac.config.values import Function, Positive, Sizes
from pisac.encoders import layers


class MaskedBatchNorm(tf.keras.layers.Layer):
    """Batch normalisation that always uses the statistics of the batch, over the rows where `rows` is true."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.gamma = self.add_weight("gamma", (size,), initializer="ones")
        self.beta = self.add_weight("beta", (size,), initializer="zeros")

    def call(self, x: tf.Tensor, rows: tf.Tensor | None = None) -> tf.Tensor:
        weights = tf.ones_like(x[:, :1]) if rows is None else tf.cast(rows, x.dtype)[:, None]
        weights /= tf.reduce_sum(weights)
        centred = x - tf.reduce_sum(weights * x, axis=0)
        variance = tf.reduce_sum(weights * tf.square(centred), axis=0)
        return centred * (self.gamma * tf.math.rsqrt(variance + 1e-3)) + self.beta


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name"])
class MVNormalDiagParamHead(network.Network):
    """One or several [B, ·] inputs -> (loc, scale), each [B, output_dim].

    Args:
        fc_layers: Hidden layers.
        scale: The Gaussian's standard deviation. With None it is learned.
        kernel_initializer: Of the hidden layers.
        output_bn: Ends with batch normalisation.
    """

    def __init__(
        self,
        input_tensor_spec: Any,
        output_dim: int = 50,
        fc_layers: Sizes | None = (128, 128),
        scale: Positive | None = 1.0,
        kernel_initializer: str | Function | None = "glorot_uniform",
        output_bn: bool = True,
        name: str = "MVNormalDiagParamHead",
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        self._scale = scale
        self.hidden = layers.relu_layers(fc_layers, kernel_initializer)
        self.last = layers.dense(2 * output_dim, layers.variance_scaling(1e-4))
        self.norm = MaskedBatchNorm(2 * output_dim) if output_bn else None

    def call(
        self,
        inputs: Any,
        step_type: Any = None,
        network_state: Any = (),
        training: bool = False,
        rows: tf.Tensor | None = None,
    ) -> Any:
        """`rows` [B] marks the rows that count in the batch statistics."""
        x = self.last(layers.apply(self.hidden, tf.concat(tf.nest.flatten(inputs), axis=-1)))
        loc, raw_scale = tf.split(x if self.norm is None else self.norm(x, rows=rows), 2, axis=-1)
        if self._scale is None:
            return (loc, tf.nn.softplus(raw_scale) * (0.693 / math.log(2)) + 1e-6), network_state
        return (loc, tf.fill(tf.shape(loc), float(self._scale))), network_state
