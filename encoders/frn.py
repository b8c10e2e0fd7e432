"""Filter Response Normalisation (Singh and Krishnan, 2020).

FRN(x) = max(γ·x/ν + β, τ) = relu(γ·x/ν + β − τ) + τ, where ν² is the mean of x² over height and width, plus ε.
The second form is cheaper, because the next convolution can take the trailing τ into its bias.
"""

from collections.abc import Callable

import tensorflow as tf

EPSILON = 1e-6


def _sum_over_pixels(x: tf.Tensor) -> tf.Tensor:
    """[N, H, W, C] -> float32 [N, 1, 1, C]."""
    return tf.reduce_sum(tf.cast(x, tf.float32), axis=[1, 2], keepdims=True)


def _times_per_channel(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """x [N, H, W, C] times factor [N, 1, 1, C]. Broadcasting whole rows is faster on a CPU than single pixels."""
    return x * tf.tile(tf.cast(factor, x.dtype), [1, 1, x.shape[2], 1])


@tf.custom_gradient
def normalize_and_rectify(x: tf.Tensor, gamma: tf.Tensor, shift: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """relu(γ·x/ν + shift) for x [N, H, W, C] of any float type, and float32 γ and shift [C].

    The gradient is written out because autodiff's takes twice the passes over x, and those are what FRN costs.
    """
    pixels = x.shape[1] * x.shape[2]
    inverse_norm = tf.math.rsqrt(_sum_over_pixels(x * x) / pixels + EPSILON)
    scale = gamma * inverse_norm
    y = tf.nn.relu(tf.nn.bias_add(_times_per_channel(x, scale), tf.cast(shift, x.dtype)))

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        passed = tf.raw_ops.ReluGrad(gradients=upstream, features=y)
        of_gamma = _sum_over_pixels(passed * x) * inverse_norm
        of_x = _times_per_channel(passed, scale) - _times_per_channel(x, of_gamma * scale * inverse_norm / pixels)
        return of_x, tf.reduce_sum(of_gamma, axis=[0, 1, 2]), tf.reduce_sum(_sum_over_pixels(passed), axis=[0, 1, 2])

    return y, gradient
