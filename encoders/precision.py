"""Convolutions in bfloat16, with the same numbers on hardware that has no instructions for it."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator

import tensorflow as tf

from pisac import machine

_MODE = contextvars.ContextVar("convolution_mode", default=(tf.float32, False))


@contextlib.contextmanager
def convolution_mode(dtype: tf.DType, chunked: bool) -> Iterator[None]:
    """Makes the encoders convolve in `dtype`. If `chunked`, `FRNConv` takes a few images at a time, for a CPU."""
    token = _MODE.set((dtype, chunked))
    try:
        yield
    finally:
        _MODE.reset(token)


def current_mode() -> tuple[tf.DType, bool]:
    return _MODE.get()


def bfloat16_is_native() -> bool:
    gpus = tf.config.list_physical_devices("GPU")
    if gpus:
        return tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0)) >= (8, 0)
    return machine.cpu_has_bfloat16() and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"


def conv2d(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int, padding: str) -> tf.Tensor:
    """A convolution with a bias, in x's type. Sums are float32, as with bfloat16 instructions.

    Without those, TensorFlow's own kernel also rounds its sums, which puts a kernel's gradient a third off.
    """
    dtype = x.dtype
    if dtype == tf.bfloat16 and not bfloat16_is_native():
        x, kernel, bias = (tf.cast(operand, tf.float32) for operand in (x, kernel, bias))
    return tf.cast(add_bias(tf.nn.conv2d(x, kernel, stride, padding), bias), dtype)


def conv2d_relu(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, stride: int) -> tf.Tensor:
    """The ReLU of an unpadded `conv2d`. oneDNN does all three steps in one pass, unless `add_bias` stands between."""

    @tf.custom_gradient
    def fused(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, "VALID"), bias))

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            upstream = tf.raw_ops.ReluGrad(gradients=upstream, features=y)
            shared = {"out_backprop": upstream, "strides": [1, stride, stride, 1], "padding": "VALID"}
            return (
                tf.raw_ops.Conv2DBackpropInput(input_sizes=tf.shape(x), filter=kernel, **shared),
                tf.raw_ops.Conv2DBackpropFilter(input=x, filter_sizes=kernel.shape, **shared),
                _bias_gradient(upstream),
            )

        return y, gradient

    if x.dtype == tf.bfloat16 and bfloat16_is_native():
        return fused(x, kernel, bias)
    return tf.nn.relu(conv2d(x, kernel, bias, stride, "VALID"))


def add_bias(x: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """x [N, H, W, C] + bias [C]."""

    @tf.custom_gradient
    def summed_in_float32(x: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return tf.nn.bias_add(x, bias), lambda upstream: (upstream, _bias_gradient(upstream))

    return summed_in_float32(x, bias) if x.dtype == tf.bfloat16 else tf.nn.bias_add(x, bias)


def _bias_gradient(upstream: tf.Tensor) -> tf.Tensor:
    """The gradient of a bias, summed in float32. A sum in bfloat16 would stall at 256."""
    return tf.cast(tf.raw_ops.BiasAddGrad(out_backprop=tf.cast(upstream, tf.float32)), upstream.dtype)
