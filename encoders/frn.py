"""Filter Response Normalisation (Singh and Krishnan, 2020).

FRN(x) = max(γ·x/ν + β, τ) = relu(γ·x/ν + β − τ) + τ, where ν² is the mean of x² over height and width, plus ε.
The second form is cheaper, because the next convolution can take the trailing τ into its bias.
"""

from collections.abc import Callable

import tensorflow as tf

EPSILON = 1e-6


def _sum_over_pixels(x: tf.Tensor) -> tf.Tensor:
    """[N, H, W, C] -> [N, 1, 1, C]."""
    return tf.reduce_sum(x, axis=[1, 2], keepdims=True)


def _as_line(per_channel: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """[N, 1, 1, C] -> [N, 1, W, C]. A CPU broadcasts whole lines of pixels much faster than single pixels."""
    return tf.tile(per_channel, [1, 1, x.shape[2], 1])


@tf.custom_gradient
def normalize_and_rectify(inputs: tf.Tensor, gamma: tf.Tensor, shift: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """relu(γ·x/ν + shift) for x [N, H, W, C], and γ and shift [C]. It computes in float32, and returns x's type.

    The gradient is written out because autodiff's takes twice the passes over x, and those are what FRN costs.
    """
    _, height, width, channels = inputs.shape
    x = tf.cast(inputs, tf.float32)
    inverse_norm = tf.math.rsqrt(_sum_over_pixels(tf.square(x)) / (height * width) + EPSILON)
    scale = gamma * inverse_norm
    lines = tf.reshape(x * _as_line(scale, x), [-1, width * channels])
    y = tf.reshape(tf.nn.relu(tf.nn.bias_add(lines, tf.tile(shift, [width]))), [-1, height, width, channels])
    outputs = tf.cast(y, inputs.dtype)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        # Casting again is cheaper than keeping float32 copies from the forward pass.
        x, y = tf.cast(inputs, tf.float32), tf.cast(outputs, tf.float32)
        passed = tf.raw_ops.ReluGrad(gradients=tf.cast(upstream, tf.float32), features=y)
        of_gamma, of_shift = _sum_over_pixels(passed * x) * inverse_norm, _sum_over_pixels(passed)
        through_norm = of_gamma * scale * inverse_norm / (height * width)
        of_x = passed * _as_line(scale, x) - x * _as_line(through_norm, x)
        return tf.cast(of_x, inputs.dtype), tf.reduce_sum(of_gamma, [0, 1, 2]), tf.reduce_sum(of_shift, [0, 1, 2])

    return outputs, gradient


@tf.custom_gradient
def normalize_and_rectify_by_products(
    inputs: tf.Tensor, gamma: tf.Tensor, shift: tf.Tensor
) -> tuple[tf.Tensor, Callable]:
    """`normalize_and_rectify` for a CPU with bfloat16 instructions, where a cast to float32 costs more than the rest.

    Sums over pixels, and scalings by channel, are matrix products. Those add in float32, and round their results.
    """
    images, height, width, channels = inputs.shape
    x, pixels = tf.reshape(inputs, [images, height * width, channels]), height * width
    inverse_norm = tf.math.rsqrt(_dot_by_channel(x, x) / pixels + EPSILON)
    scale, ones = gamma * inverse_norm, tf.ones_like(shift)
    scaled = tf.reshape(_scale_channels(x, scale), inputs.shape)
    # A batch norm that does nothing but shift. oneDNN fuses it with the ReLU, and needs no cast.
    shifted = tf.raw_ops.FusedBatchNormV3(
        x=scaled, scale=ones, offset=shift, mean=tf.zeros_like(shift), variance=ones, epsilon=0.0, is_training=False
    )
    outputs = tf.nn.relu(shifted.y)

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        passed = tf.reshape(tf.raw_ops.ReluGrad(gradients=upstream, features=outputs), x.shape)
        of_gamma = _dot_by_channel(passed, x) * inverse_norm
        of_shift = tf.cast(tf.matmul(tf.ones([images, 1, pixels], x.dtype), passed), tf.float32)
        of_x = _scale_channels(passed, scale) - _scale_channels(x, of_gamma * scale * inverse_norm / pixels)
        return tf.reshape(of_x, inputs.shape), tf.reduce_sum(of_gamma, 0), tf.reduce_sum(of_shift, [0, 1])

    return outputs, gradient


def _dot_by_channel(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Two [N, pixels, C] -> the sum over pixels of their product, float32 [N, C]."""
    return tf.cast(tf.linalg.diag_part(tf.matmul(a, b, transpose_a=True)), tf.float32)


def _scale_channels(x: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """x [N, pixels, C] times float32 [N, C]."""
    return tf.matmul(x, tf.cast(tf.linalg.diag(scale), x.dtype))
