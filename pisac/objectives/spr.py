"""Self-predictive representations (Schwarzer et al., 2021), with a dense model in place of their convolutional one."""

from typing import Annotated

import gin
import tensorflow as tf

from pisac.agent import losses, variables
from pisac.config.values import Fraction, Rule, Size
from pisac.core import devices
from pisac.core.types import Noise
from pisac.data.batch import Batch
from pisac.encoders import layers
from pisac.objectives.interface import Context, Objective, Output

Horizon = Annotated[int, Rule("from 1 to 32", lambda value: 1 <= value <= 32)]


@gin.configurable(module="pisac.objectives", denylist=["context"])
class SPR(Objective):
    """Rolls x0's feature forward under the stored actions, and points each step at a slow encoder's view of it.

    Args:
        horizon: Agent steps of the rollout. Each takes a pass of the slow encoder.
        hidden: Units in the model's hidden layer, and in the projection.
        tau: How fast the slow encoder and its projection follow.
    """

    def __init__(self, context: Context, horizon: Horizon = 5, hidden: Size = 256, tau: Fraction = 0.05) -> None:
        super().__init__()
        self._context, self._tau, self.horizon = context, tau, horizon
        self.views = {f"spr{step}": step for step in range(1, horizon + 1)}
        size = context.feature_dim
        model = [*layers.relu_layers([hidden]), layers.dense(size), layers.LayerNorm(size)]
        self.model = layers.built(model, size + context.action_dim)
        self.projection = layers.built([layers.dense(hidden)], size)
        self.predictor = layers.built([layers.dense(hidden)], hidden)
        self.slow_encoder = context.make_encoder()
        with variables.untrainable():
            self.slow_projection = layers.built([layers.dense(hidden)], size)
        variables.soft_update(self.projection, self.slow_projection, 1.0)

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        latent, distances = features, []
        for step in range(self.horizon):
            latent = self.model(tf.concat([latent, batch.future_actions[:, step]], axis=1))
            target = self.slow_projection(devices.encode(self.slow_encoder, batch.views[f"spr{step + 1}"]))
            distances.append(losses.cosine_distance(self.predictor(self.projection(latent)), target))
        return Output(losses.masked_mean(tf.stack(distances, axis=1), batch.valid))

    def after_update(self, output: Output | None) -> None:
        variables.soft_update(self._context.forward_encoder, self.slow_encoder, self._tau)
        variables.soft_update(self.projection, self.slow_projection, self._tau)
