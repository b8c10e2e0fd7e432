"""Two small objectives that predict what the replay holds anyway: rewards, and actions."""

import gin
import tensorflow as tf

from pisac.agent import losses
from pisac.config.values import Size, Sizes
from pisac.core import devices
from pisac.core.types import Noise
from pisac.data.batch import Batch
from pisac.encoders import layers
from pisac.objectives.interface import Context, Objective, Output

_DECAY = 0.99
_LEAST_VARIANCE = 1e-4


@gin.configurable(module="pisac.objectives", denylist=["context"])
class RewardPrediction(Objective):
    """The squared error of the next rewards, as predicted from x0's feature and the next actions.

    Args:
        horizon: How many rewards.
        hidden: The head's hidden layers.
        relative: Measures rewards in their running standard deviation, so that one weight suits every task.
    """

    def __init__(self, context: Context, horizon: Size = 3, hidden: Sizes = (128,), relative: bool = False) -> None:
        super().__init__()
        self.horizon = horizon
        inputs = context.feature_dim + horizon * context.action_dim
        self.head = layers.built([*layers.relu_layers(hidden), layers.dense(horizon)], inputs)
        # Running means of 1, r and r².
        self.moments = tf.Variable([0.0, 0.0, 0.0], trainable=False) if relative else None

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        actions = tf.reshape(batch.future_actions, [features.shape[0], -1])
        rewards = batch.future_rewards if self.moments is None else self._standardized(batch)
        errors = self.head(tf.concat([features, actions], axis=1)) - rewards
        return Output(losses.masked_mean(tf.square(errors), batch.valid))

    def _standardized(self, batch: Batch) -> tf.Tensor:
        assert self.moments is not None
        seen = [losses.masked_mean(batch.future_rewards**power, batch.valid) for power in range(3)]
        weight, mean, square = tf.unstack(self.moments.assign(_DECAY * self.moments + (1 - _DECAY) * tf.stack(seen)))
        variance = tf.maximum(square / weight - tf.square(mean / weight), _LEAST_VARIANCE)
        return (batch.future_rewards - mean / weight) * tf.math.rsqrt(variance)


@gin.configurable(module="pisac.objectives", denylist=["context"])
class InverseDynamics(Objective):
    """The squared error of an action, as predicted from the features before and after it. Both train the encoder.

    Args:
        hidden: The head's hidden layers.
    """

    views = {"after_action": 1}

    def __init__(self, context: Context, hidden: Sizes = (128,)) -> None:
        super().__init__()
        self._context = context
        self.head = layers.built(
            [*layers.relu_layers(hidden), layers.dense(context.action_dim)], 2 * context.feature_dim
        )

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        after = devices.encode(self._context.forward_encoder, batch.views["after_action"])
        # A row's first step always lies within its episode, so every row counts.
        return Output(tf.reduce_mean(tf.square(self.head(tf.concat([features, after], axis=1)) - batch.actions[:, 0])))
