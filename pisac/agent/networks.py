"""The actor and the critic. Both see features, never pixels."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.distributions import utils as distribution_utils

from pisac.agent import losses
from pisac.encoders import layers
from pisac.errors import InputError
from pisac.tanh_normal_projection_network import TanhNormalProjectionNetwork


class Actor(tf.Module):
    def __init__(
        self, feature_dim: int, action_spec: Any, hidden: Sequence[int] | None, initializer: Any, projection: Callable
    ) -> None:
        super().__init__()
        self.action_spec = action_spec
        self.hidden = layers.relu_layers(hidden, initializer)
        self.projection = projection(action_spec)
        self(tf.zeros([1, feature_dim]), tf.zeros([1, *action_spec.shape]))

    def __call__(self, features: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """(action [B, A], log π [B]) for standard normal `noise` [B, A]. Zero noise gives the greedy action."""
        mean, std = self._gaussian(layers.apply(self.hidden, features))
        return losses.squashed_sample(mean, std, noise, self.action_spec.minimum, self.action_spec.maximum)

    def _gaussian(self, hidden: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if type(self.projection) is TanhNormalProjectionNetwork:
            return self.projection.gaussian(hidden)
        distribution, _ = self.projection(hidden, outer_rank=1)
        if not isinstance(distribution, distribution_utils.SquashToSpecNormal):
            raise InputError(
                "normal_proj_net must give a Gaussian that tanh squashes to the action bounds, as "
                "tf_agents.distributions.utils.scale_distribution_to_spec does."
            )
        return distribution.input_distribution.mean(), distribution.input_distribution.stddev()


class Critic(tf.Module):
    def __init__(
        self,
        feature_dim: int,
        action_dim: int,
        feature_layers: Sequence[int] | None,
        action_layers: Sequence[int] | None,
        joint_layers: Sequence[int] | None,
        initializer: Any,
        last_initializer: Any,
    ) -> None:
        super().__init__()
        self.on_feature = layers.relu_layers(feature_layers, initializer)
        self.on_action = layers.relu_layers(action_layers, initializer)
        self.joint = [*layers.relu_layers(joint_layers, initializer), layers.dense(1, last_initializer)]
        self(tf.zeros([1, feature_dim]), tf.zeros([1, action_dim]))

    def __call__(self, features: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """Q, [B]."""
        both = [layers.apply(self.on_feature, features), layers.apply(self.on_action, actions)]
        return tf.squeeze(layers.apply(self.joint, tf.concat(both, axis=-1)), axis=-1)
