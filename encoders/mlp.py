"""The encoder for tasks that have no pixels."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.networks import network

from pisac.config.values import Sizes
from pisac.encoders import layers


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name"])
class MLP(network.Network):
    """States [B, S] -> features [B, output_dim], which end with layer norm and tanh. With 0 of them it has no weights.

    Args:
        fc_layers: Hidden layers.
    """

    def __init__(
        self, input_tensor_spec: tf.TensorSpec, output_dim: int = 50, fc_layers: Sizes = (256,), name: str = "MLP"
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        self.stack = []
        if output_dim:
            self.stack = [
                *layers.relu_layers(fc_layers),
                layers.dense(output_dim),
                layers.LayerNorm(output_dim, "tanh"),
            ]

    def call(self, states: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        return layers.apply(self.stack, states) if self.stack else states[:, :0], network_state
