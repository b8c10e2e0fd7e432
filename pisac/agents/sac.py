"""Soft Actor-Critic (Haarnoja et al., 2018)."""

from typing import Annotated, Literal

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions import utils as distribution_utils

from pisac.agents import networks
from pisac.agents.interface import Agent, AgentContext, Group, Update
from pisac.agents.recent import RecentTransitions
from pisac.config.values import Function, Rule, Weight
from pisac.core import losses, variables

_SATURATED = 0.99  # Of the way from the middle of an action's range to its bound.


@gin.configurable(module="pisac.sac_agent", denylist=["context"])
class SacAgent(Agent):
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
        strong_augmentations: Half of the critics' loss is on x0 with these added, as in SVEA.
        pessimism: Q is the critics' mean, less this times their distance. 0.5 is their minimum.
        extra_updates: Further steps of critics and actor in each update, on features that recent updates made.
    """

    acting = ("actor",)

    def __init__(
        self,
        context: AgentContext,
        critic_loss_weight: Weight = 0.5,
        actor_loss_weight: Weight = 1.0,
        alpha_loss_weight: Weight = 1.0,
        initial_log_alpha: float = 0.0,
        target_entropy: float | None = None,
        heuristic_target_entropy_type: Literal["-dim(A)/2", "-dim(A)"] = "-dim(A)/2",
        log_alpha_in_alpha_loss: bool = True,
        use_target_obs: bool = True,
        strong_augmentations: tuple[Function, ...] = (),
        pessimism: Weight = 0.5,
        extra_updates: Annotated[int, Rule("from 0 to 16", lambda value: 0 <= value <= 16)] = 0,
    ) -> None:
        super().__init__()
        s = self._settings = context.settings
        self._spec = context.action_spec
        self.actor = networks.make_actor(context)
        self.critics, self.target_critics = networks.make_critics(context)
        self.log_alpha = tf.Variable(initial_log_alpha, dtype=tf.float32)
        self.groups = {
            "critic": Group(["critics", "target_critics"], s.critic_learning_rate, s.critic_lr_schedule, True),
            "actor": Group(["actor"], s.actor_learning_rate, s.actor_lr_schedule),
            "alpha": Group(["log_alpha"], s.alpha_learning_rate, s.alpha_lr_schedule),
        }
        self._crops = ("", "_again") if s.use_augmented_q else ("",)  # DrQ shifts x0 and x1 twice each.
        views = {f"x0{crop}": 0 for crop in self._crops} | {f"x1{crop}": s.n_step for crop in self._crops}
        self.views = {**views, **networks.strong_view(strong_augmentations)}
        heuristic = -context.action_dim / (1 if heuristic_target_entropy_type == "-dim(A)" else 2)
        self.target_entropy = heuristic if target_entropy is None else target_entropy
        self._td_loss = s.td_errors_loss_fn or tf.math.squared_difference
        self._weights = {"critic": critic_loss_weight, "actor": actor_loss_weight, "alpha": alpha_loss_weight}
        self._log_alpha_in_loss, self._use_target_obs = log_alpha_in_alpha_loss, use_target_obs
        self._pessimism, self._extra_updates = pessimism, extra_updates
        self.recent = (
            RecentTransitions(s.batch_size, context.feature_dim, context.action_dim) if extra_updates else None
        )

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        return self._sample(features, noise)[0]

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        gaussian = tfp.distributions.MultivariateNormalDiag(*self.actor(features))
        return distribution_utils.scale_distribution_to_spec(gaussian, self._spec)

    def target(self, update: Update) -> tf.Tensor:
        """r + γ·(min Q̄(x1, a′) − α·log π(a′)), [B]."""
        batch, targets = update.batch, []
        for crop in self._crops:
            # The graph drops a pass whose feature is not used.
            online, slow = update.features(f"x1{crop}"), update.target_features(f"x1{crop}")
            for_actor = slow if self._settings.shared_encoder_pass else online
            for_critics = slow if self._use_target_obs else online
            noise = self._noise(update, f"next_action{crop}")
            targets.append(self._td_target(for_actor, for_critics, batch.n_step_reward, batch.discount, noise))
        return tf.add_n(targets) / len(targets)

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        """The critics' error on the stored action."""
        action = update.batch.actions[:, 0]
        crops = [features, *(update.features(f"x0{crop}") for crop in self._crops[1:])]
        errors, values = zip(*(self._critic_loss(crop, action, target) for crop in crops))
        loss = tf.add_n(errors)
        if "x0_strong" in self.views:
            loss = (loss + len(crops) * self._critic_loss(update.features("x0_strong"), action, target)[0]) / 2
        update.log.metrics["Losses/critic_loss"] = loss
        networks.log_values(update, "SAC", values[0], target)
        return loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        for_actor, for_alpha = self._noise(update, "actor"), self._noise(update, "alpha")
        metrics = update.log.metrics
        metrics["Losses/actor_loss"] = update.minimize("actor", lambda: self._actor_loss(features, for_actor, metrics))
        metrics["Losses/alpha_loss"] = update.minimize("alpha", lambda: self._temperature_loss(features, for_alpha))
        metrics["SAC/alpha"] = tf.exp(self.log_alpha)
        variables.soft_update(self.critics, self.target_critics, update.target_tau)
        if self.recent:
            self.recent.add(features, update.batch, update.target_features("x1"))
            for number in range(self._extra_updates):
                self._extra_update(self.recent, update, f"extra{number}")

    def _extra_update(self, recent: RecentTransitions, update: Update, name: str) -> None:
        """It needs no pass of an encoder."""
        features, action, reward, discount, following = recent.sample(update.noise, f"{name}/rows")
        target = self._td_target(following, following, reward, discount, self._noise(update, f"{name}/next_action"))
        update.minimize("critic", lambda: self._critic_loss(features, action, target)[0])
        update.minimize("actor", lambda: self._actor_loss(features, self._noise(update, f"{name}/actor"), {}))
        variables.soft_update(self.critics, self.target_critics, update.target_tau)

    def _td_target(
        self, for_actor: tf.Tensor, for_critics: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor, noise: tf.Tensor
    ) -> tf.Tensor:
        s, (action, log_pi) = self._settings, self._sample(for_actor, noise)
        q = self._value(self.target_critics, for_critics, action)
        return losses.soft_td_target(
            s.reward_scale_factor * reward, s.gamma * discount, q, log_pi, tf.exp(self.log_alpha)
        )

    def _critic_loss(self, features: tf.Tensor, action: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The loss, and both critics' values [2, B]."""
        values = [critic(features, action) for critic in self.critics]
        first, second = (tf.reduce_mean(self._td_loss(target, value)) for value in values)
        return self._weights["critic"] * (first + second), tf.stack(values)

    def _actor_loss(self, features: tf.Tensor, noise: tf.Tensor, metrics: dict[str, tf.Tensor]) -> tf.Tensor:
        action, log_pi = self._sample(features, noise)
        low, high = self._spec.minimum, self._spec.maximum
        saturated = tf.abs(2 * action - (high + low)) > _SATURATED * (high - low)
        metrics["SAC/entropy"] = -tf.reduce_mean(log_pi)
        metrics["SAC/saturated_actions"] = tf.reduce_mean(tf.cast(saturated, tf.float32))
        q = self._value(self.critics, features, action)
        return self._weights["actor"] * losses.actor_loss(q, log_pi, tf.exp(self.log_alpha))

    def _temperature_loss(self, features: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        log_pi = tf.stop_gradient(self._sample(features, noise)[1])
        multiplier = self.log_alpha if self._log_alpha_in_loss else tf.exp(self.log_alpha)
        return self._weights["alpha"] * losses.temperature_loss(multiplier, log_pi, self.target_entropy)

    def _sample(self, features: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action [B, A] and its log π [B]."""
        mean, std = self.actor(features)
        return losses.squashed_sample(mean, std, noise, self._spec.minimum, self._spec.maximum)

    def _value(self, critics: list[tf.Module], features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        first, second = (critic(features, action) for critic in critics)
        return losses.pessimistic_value(first, second, self._pessimism)

    def _noise(self, update: Update, stream: str) -> tf.Tensor:
        return update.noise(stream, update.batch.actions[:, 0].shape)
