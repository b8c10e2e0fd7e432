"""Two small objectives that predict what the replay holds anyway: rewards, and actions."""

import gin
import tensorflow as tf

from pisac.config.values import Size, Sizes
from pisac.core import losses
from pisac.core.types import Batch, Noise
from pisac.encoders import layers
from pisac.objectives.interface import Context, Objective, Output


@gin.configurable(module="pisac.objectives", denylist=["context"])
class RewardPrediction(Objective):
    """The squared error of the next rewards, as predicted from x0's feature and the next actions.

    Args:
        horizon: How many rewards.
        hidden: The head's hidden layers.
    """

    def __init__(self, context: Context, horizon: Size = 3, hidden: Sizes = (128,)) -> None:
        super().__init__()
        self.horizon = horizon
        inputs = context.feature_dim + horizon * context.action_dim
        self.head = layers.built([*layers.relu_layers(hidden), layers.dense(horizon)], inputs)

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        actions = tf.reshape(batch.future_actions, [features.shape[0], -1])
        errors = self.head(tf.concat([features, actions], axis=1)) - batch.future_rewards
        return Output(losses.masked_mean(tf.square(errors), batch.valid))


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
        after, _ = self._context.forward_encoder(batch.views["after_action"])
        # A row's first step always lies within its episode, so every row counts.
        return Output(tf.reduce_mean(tf.square(self.head(tf.concat([features, after], axis=1)) - batch.actions[:, 0])))
