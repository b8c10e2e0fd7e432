"""Evens out two gradients that reach one feature, whatever the scales of their losses."""

from collections.abc import Callable

import tensorflow as tf

_DECAY = 0.99


class GradientBalance(tf.Module):
    def __init__(self, ratio: float) -> None:
        super().__init__()
        self._ratio = ratio
        self.norms = tf.Variable([0.0, 0.0], trainable=False)  # Running means. Their common bias cancels.

    def fork(self, features: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Two copies of `features`. The gradient of the first is scaled to `ratio` times the norm of the second's."""

        @tf.custom_gradient
        def copies(x: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable]:
            return (tf.identity(x), tf.identity(x)), self._join

        return copies(features)

    def _join(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        norms = self.norms.assign(_DECAY * self.norms + (1 - _DECAY) * tf.stack([tf.norm(first), tf.norm(second)]))
        return tf.math.divide_no_nan(self._ratio * norms[1], norms[0]) * first + second
