"""Convolutions in bfloat16, with the same numbers on hardware that has no instructions for it."""

import os
from collections.abc import Callable

import tensorflow as tf

from pisac import machine


def bfloat16_is_native() -> bool:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        return tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0)) >= (8, 0)
    return machine.cpu_has_bfloat16() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def conv2d(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """Operands, result and gradients have x's type, and sums are float32, as with bfloat16 instructions.

    Without those, TensorFlow's own kernel also rounds its sums, which puts a kernel's gradient a third off.
    """
    dtype = x.dtype
    if dtype == tf.bfloat16 and not bfloat16_is_native():
        x, kernel, bias = (tf.cast(operand, tf.float32) for operand in (x, kernel, bias))
    return tf.cast(add_bias(tf.nn.conv2d(x, kernel, stride, padding), bias), dtype)


def add_bias(x: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """x [N, H, W, C] + bias [C]. TensorFlow would sum a bfloat16 bias's gradient in bfloat16, which stalls at 256."""

    @tf.custom_gradient
    def summed_in_float32(x: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return upstream, tf.cast(tf.raw_ops.BiasAddGrad(out_backprop=tf.cast(upstream, tf.float32)), bias.dtype)

        return tf.nn.bias_add(x, bias), gradient

    return summed_in_float32(x, bias) if x.dtype == tf.bfloat16 else tf.nn.bias_add(x, bias)
