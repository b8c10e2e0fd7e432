"""The encoder for tasks that have no pixels."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.networks import network

from pisac.config.values import Sizes
from pisac.encoders import layers


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name", "players"])
class MLP(network.Network):
    """States [B, S] -> features [B, output_dim], which end with layer norm and tanh. With 0 of them it has no weights.

    Each of a team's `players` gets `output_dim` features from its own part of the state, by the same weights.

    Args:
        fc_layers: Hidden layers.
    """

    def __init__(
        self,
        input_tensor_spec: tf.TensorSpec,
        output_dim: int = 50,
        fc_layers: Sizes = (256,),
        name: str = "MLP",
        players: int = 1,
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        self._inputs_each, self._outputs = input_tensor_spec.shape[0] // players, players * output_dim
        self.stack = []
        if output_dim:
            self.stack = [
                *layers.relu_layers(fc_layers),
                layers.dense(output_dim),
                layers.LayerNorm(output_dim, "tanh"),
            ]

    def call(self, states: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        if not self.stack:
            return states[:, :0], network_state
        features = layers.apply(self.stack, tf.reshape(states, [-1, self._inputs_each]))
        return tf.reshape(features, [-1, self._outputs]), network_state
