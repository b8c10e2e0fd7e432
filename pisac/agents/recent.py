"""A small replay of features, on which an agent can train without a pass of the encoder."""

import tensorflow as tf

from pisac.agents.interface import AgentContext
from pisac.core.types import Noise
from pisac.data.batch import Batch

_BATCHES = 16  # Older features would come from too different an encoder.


class RecentTransitions(tf.Module):
    """The transitions of the last few batches. They lie in variables, and so are saved with the run."""

    def __init__(self, context: AgentContext) -> None:
        super().__init__()
        self._sizes = (context.feature_dim, context.action_dim, 1, 1, context.feature_dim)
        self._batch_size = context.batch_size
        self.rows = tf.Variable(tf.zeros([_BATCHES * self._batch_size, sum(self._sizes)]), trainable=False)
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)

    def add(self, features: tf.Tensor, batch: Batch, next_features: tf.Tensor) -> None:
        fields = [features, batch.actions[:, 0], batch.n_step_reward[:, None], batch.discount[:, None], next_features]
        slots = (self.count % _BATCHES) * self._batch_size + tf.range(self._batch_size, dtype=tf.int64)
        self.rows.scatter_nd_update(slots[:, None], tf.concat(fields, axis=1))
        self.count.assign_add(1)

    def sample(self, noise: Noise, name: str) -> tuple[tf.Tensor, ...]:
        """A batch of (features, action, n-step reward, discount, next features)."""
        filled = tf.cast(tf.minimum(self.count, _BATCHES) * self._batch_size, tf.float32)
        indices = tf.minimum(noise(name, [self._batch_size], "uniform") * filled, filled - 1)
        rows = tf.gather(self.rows, tf.cast(indices, tf.int32))
        features, action, reward, discount, next_features = tf.split(rows, self._sizes, axis=1)
        return features, action, reward[:, 0], discount[:, 0], next_features
