"""The last layer of SAC's actor."""

from typing import Any

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions import utils as distribution_utils
from tf_agents.networks import network

from pisac.config.values import Function, Positive, Weight
from pisac.encoders import layers
from pisac.errors import InputError

_LOG_STD_RANGE = (-20.0, 2.0)


@gin.configurable(module="pisac.tanh_normal_projection_network", denylist=["sample_spec", "name"])
class TanhNormalProjectionNetwork(network.Network):
    """Hidden units [B, ·] -> a Gaussian that tanh squashes into the action bounds.

    Args:
        min_std: The least standard deviation before the tanh.
        max_std: The greatest.
        kernel_initializer: Of this layer.
    """

    def __init__(
        self,
        sample_spec: Any,
        min_std: Weight | None = None,
        max_std: Positive | None = None,
        kernel_initializer: str | Function | None = "glorot_uniform",
        name: str = "TanhNormalProjectionNetwork",
    ) -> None:
        super().__init__(input_tensor_spec=None, state_spec=(), name=name)
        if min_std and max_std and min_std > max_std:
            raise InputError(f"TanhNormalProjectionNetwork's min_std ({min_std}) is above its max_std ({max_std}).")
        self._sample_spec, self._min_std, self._max_std = sample_spec, min_std, max_std
        self.dense = layers.dense(2 * sample_spec.shape.num_elements(), kernel_initializer)

    def gaussian(self, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Mean and standard deviation before the tanh, each [B, A]."""
        mean, log_std = tf.split(self.dense(hidden), 2, axis=-1)
        std = tf.exp(tf.clip_by_value(log_std, *_LOG_STD_RANGE))
        std = std if self._min_std is None else tf.maximum(std, self._min_std)
        return mean, std if self._max_std is None else tf.minimum(std, self._max_std)

    def call(self, inputs: tf.Tensor, outer_rank: int = 1, training: bool = False, mask: Any = None) -> Any:
        normal = tfp.distributions.MultivariateNormalDiag(*self.gaussian(inputs))
        return distribution_utils.scale_distribution_to_spec(normal, self._sample_spec), ()


@gin.configurable(module="pisac.sac_agent", denylist=["action_spec"])
def sac_normal_projection_net(action_spec: Any) -> TanhNormalProjectionNetwork:
    return TanhNormalProjectionNetwork(action_spec)
