"""Dense stacks, shared by heads, decoders, actor and critics."""

import contextlib
from collections.abc import Sequence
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


def relu_layers(sizes: Sequence[int] | None, initializer: Any = "glorot_uniform") -> list[tf.keras.layers.Dense]:
    return [dense(units, initializer, "relu") for units in sizes or ()]


def apply(layers: Sequence[tf.keras.layers.Layer], x: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        x = layer(x)
    return x


def variance_scaling(scale: float) -> tf.keras.initializers.Initializer:
    return tf.keras.initializers.VarianceScaling(scale, mode="fan_in", distribution="truncated_normal")
