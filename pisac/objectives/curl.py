"""CURL (Srinivas, Laskin and Abbeel, 2020): tell which two crops show the same observation."""

import gin
import tensorflow as tf

from pisac.agent import losses, variables
from pisac.config.values import Fraction
from pisac.core import devices
from pisac.core.types import Noise
from pisac.data.batch import Batch
from pisac.objectives.interface import Context, Objective, Output


@gin.configurable(module="pisac.objectives", denylist=["context"])
class CURL(Objective):
    """A bilinear contrastive loss between x0's feature and a slow encoder's feature of another shift of x0.

    Args:
        tau: How fast the key encoder follows the forward one.
    """

    views = {"x0_key": 0}

    def __init__(self, context: Context, tau: Fraction = 0.05) -> None:
        super().__init__()
        self._context, self._tau = context, tau
        self.key_encoder = context.make_encoder()
        self.bilinear = tf.Variable(tf.keras.initializers.GlorotUniform()([context.feature_dim] * 2))

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        keys = devices.encode(self.key_encoder, batch.views["x0_key"])
        logits = tf.matmul(features @ self.bilinear, keys, transpose_b=True)
        matches = losses.contrastive_log_softmax(logits, batch.whole)
        return Output(
            loss=-losses.masked_mean(tf.linalg.diag_part(matches), batch.whole),
            metrics={"CURL/accuracy": losses.contrastive_accuracy(matches, batch.whole)},
            images={"curl/similarity": losses.similarity_image(matches)},
        )

    def after_update(self, output: Output | None) -> None:
        variables.soft_update(self._context.forward_encoder, self.key_encoder, self._tau)
