"""Soft Actor-Critic on features: its networks and its three losses. Gin files import it under this module's name."""

from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from pisac.agent import losses, variables
from pisac.agent.networks import Actor, Critic
from pisac.config.values import Weight
from pisac.tanh_normal_projection_network import TanhNormalProjectionNetwork

Metrics = dict[str, tf.Tensor]
_SATURATED = 0.99  # Of the way from the middle of an action's range to its bound.


@gin.configurable(module="pisac.sac_agent", denylist=["action_spec"])
def sac_normal_projection_net(action_spec: Any) -> TanhNormalProjectionNetwork:
    return TanhNormalProjectionNetwork(action_spec)


@gin.configurable(module="pisac.sac_agent", denylist=["actor", "make_critic", "gamma", "reward_scale", "td_loss"])
class SacAgent(tf.Module):
    """An actor, two critics with their targets, and the temperature α.

    Args:
        critic_loss_weight: Multiplies the sum of both critics' losses.
        actor_loss_weight: Multiplies the actor's loss.
        alpha_loss_weight: Multiplies the temperature's loss.
        initial_log_alpha: log α at the start.
        target_entropy: In nats. None takes the heuristic.
        heuristic_target_entropy_type: From the action's size.
        log_alpha_in_alpha_loss: False puts α in the temperature's loss, in place of log α.
        use_target_obs: False gives the target critics the forward encoder's feature, not the target encoder's.
    """

    def __init__(
        self,
        actor: Actor,
        make_critic: Callable[[], Critic],
        gamma: float,
        reward_scale: float,
        td_loss: Callable | None,
        critic_loss_weight: Weight = 0.5,
        actor_loss_weight: Weight = 1.0,
        alpha_loss_weight: Weight = 1.0,
        initial_log_alpha: float = 0.0,
        target_entropy: float | None = None,
        heuristic_target_entropy_type: Literal["-dim(A)/2", "-dim(A)"] = "-dim(A)/2",
        log_alpha_in_alpha_loss: bool = True,
        use_target_obs: bool = True,
    ) -> None:
        super().__init__()
        self.actor = actor
        self.critics = [make_critic(), make_critic()]
        with variables.untrainable():
            self.target_critics = [make_critic(), make_critic()]
        variables.assign(variables.named(self.target_critics), variables.named(self.critics))
        self.log_alpha = tf.Variable(initial_log_alpha, dtype=tf.float32)
        self.use_target_obs = use_target_obs
        heuristic = -actor.action_spec.shape[0] / (1 if heuristic_target_entropy_type == "-dim(A)" else 2)
        self.target_entropy = heuristic if target_entropy is None else target_entropy
        self._gamma, self._reward_scale = gamma, reward_scale
        self._td_loss = td_loss or tf.math.squared_difference
        self._critic_weight, self._actor_weight, self._alpha_weight = (
            critic_loss_weight,
            actor_loss_weight,
            alpha_loss_weight,
        )
        self._log_alpha_in_loss = log_alpha_in_alpha_loss

    def td_target(
        self,
        actor_features: tf.Tensor,
        critic_features: tf.Tensor,
        reward: tf.Tensor,
        discount: tf.Tensor,
        noise: tf.Tensor,
    ) -> tf.Tensor:
        """[B], from the next observation's features as the actor and as the target critics see them."""
        action, log_pi = self.actor(actor_features, noise)
        q = tf.minimum(*(critic(critic_features, action) for critic in self.target_critics))
        return losses.soft_td_target(
            self._reward_scale * reward, self._gamma * discount, q, log_pi, tf.exp(self.log_alpha)
        )

    def critic_loss(self, features: tf.Tensor, action: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss, and both critics' values [2, B]."""
        values = [critic(features, action) for critic in self.critics]
        first, second = (tf.reduce_mean(self._td_loss(target, value)) for value in values)
        return self._critic_weight * (first + second), tf.stack(values)

    def actor_loss(self, features: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        action, log_pi = self.actor(features, noise)
        q = tf.minimum(*(critic(features, action) for critic in self.critics))
        low, high = self.actor.action_spec.minimum, self.actor.action_spec.maximum
        saturated = tf.abs(2 * action - (high + low)) > _SATURATED * (high - low)
        metrics = {
            "SAC/entropy": -tf.reduce_mean(log_pi),
            "SAC/saturated_actions": tf.reduce_mean(tf.cast(saturated, tf.float32)),
        }
        return self._actor_weight * losses.actor_loss(q, log_pi, tf.exp(self.log_alpha)), metrics

    def temperature_loss(self, features: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        log_pi = tf.stop_gradient(self.actor(features, noise)[1])
        multiplier = self.log_alpha if self._log_alpha_in_loss else tf.exp(self.log_alpha)
        return self._alpha_weight * losses.temperature_loss(multiplier, log_pi, self.target_entropy)
