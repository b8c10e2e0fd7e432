"""Dense stacks, shared by heads, decoders, actor and critics."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from pisac.errors import InputError


def dense(units: int, initializer: Any = "glorot_uniform", activation: str | None = None) -> tf.keras.layers.Dense:
    try:
        initializer = tf.keras.initializers.get(initializer or "glorot_uniform")
    except (ValueError, TypeError):
        raise InputError(f"Keras has no initialiser {initializer!r}. Try 'glorot_uniform' or 'orthogonal'.") from None
    # An unseeded Keras initialiser repeats its numbers on every call, so each layer gets one of its own.
    with contextlib.suppress(AttributeError):
        initializer = initializer.from_config(initializer.get_config())
    return tf.keras.layers.Dense(units, activation, kernel_initializer=initializer)


class LayerNorm(tf.keras.layers.Layer):
    """Layer normalisation of [B, size], then an activation. Its gradient is written out, which saves ops."""

    def __init__(self, size: int, activation: str | None = None) -> None:
        super().__init__()
        self.gamma = self.add_weight("gamma", (size,), initializer="ones")
        self.beta = self.add_weight("beta", (size,), initializer="zeros")
        self._activation = tf.keras.activations.get(activation)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self._activation(tf.nn.bias_add(_standardize(x) * self.gamma, self.beta))


@tf.custom_gradient
def _standardize(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    inverse_deviation = tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-5)
    y = centred * inverse_deviation

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        along_y = y * tf.reduce_mean(upstream * y, -1, keepdims=True)
        return (upstream - tf.reduce_mean(upstream, -1, keepdims=True) - along_y) * inverse_deviation

    return y, gradient


def relu_layers(
    sizes: Sequence[int] | None, initializer: Any = "glorot_uniform", layer_norm: bool = False
) -> list[tf.keras.layers.Layer]:
    if layer_norm:
        return [layer for units in sizes or () for layer in (dense(units, initializer), LayerNorm(units, "relu"))]
    return [dense(units, initializer, "relu") for units in sizes or ()]


def built(layers: Sequence[tf.keras.layers.Layer], inputs: int) -> tf.keras.Sequential:
    """`layers` in a row, with their weights made for [B, inputs]."""
    stack = tf.keras.Sequential(layers)
    stack.build([None, inputs])
    return stack


def apply(layers: Sequence[tf.keras.layers.Layer], x: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        x = layer(x)
    return x


def variance_scaling(scale: float) -> tf.keras.initializers.Initializer:
    return tf.keras.initializers.VarianceScaling(scale, mode="fan_in", distribution="truncated_normal")
