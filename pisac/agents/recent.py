"""A small replay of features, on which an agent can train without a pass of the encoder."""

import tensorflow as tf

from pisac.core import losses
from pisac.core.types import Batch, Noise

_BATCHES = 16  # Older features would come from too different an encoder.


class RecentTransitions(tf.Module):
    """It lies in variables, and so is saved with the run."""

    def __init__(self, batch_size: int, feature_dim: int, action_dim: int) -> None:
        super().__init__()
        self._sizes = (feature_dim, action_dim, 1, 1, feature_dim)
        self._batch_size = batch_size
        self.rows = tf.Variable(tf.zeros([_BATCHES * batch_size, sum(self._sizes)]), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def add(self, features: tf.Tensor, batch: Batch, following: tf.Tensor) -> None:
        fields = [features, batch.actions[:, 0], batch.n_step_reward[:, None], batch.discount[:, None], following]
        slots = (self.count % _BATCHES) * self._batch_size + tf.range(self._batch_size, dtype=tf.int64)
        self.rows.scatter_nd_update(slots[:, None], tf.concat(fields, axis=1))
        self.count.assign_add(1)

    def sample(self, noise: Noise, stream: str) -> tuple[tf.Tensor, ...]:
        """A batch of (features, action, n-step reward, discount, the features that follow)."""
        filled = tf.cast(tf.minimum(self.count, _BATCHES) * self._batch_size, tf.float32)
        uniform = losses.uniform(noise(stream, [self._batch_size]))
        rows = tf.gather(self.rows, tf.cast(tf.minimum(uniform * filled, filled - 1), tf.int32))
        features, action, reward, discount, following = tf.split(rows, self._sizes, axis=1)
        return features, action, reward[:, 0], discount[:, 0], following
