"""Soft Actor-Critic (Haarnoja et al., 2018)."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions import utils as distribution_utils

from pisac.agent import losses, variables
from pisac.agents import networks
from pisac.agents.interface import Agent, AgentContext, Group, Update
from pisac.agents.recent import RecentTransitions
from pisac.config.values import Function, Rule, Size, Weight
from pisac.core.types import Noise, Step
from pisac.data.batch import BOOTSTRAP_VIEWS

_SATURATED = 0.99  # Of the way from the middle of an action's range to its bound.


@gin.configurable(module="pisac.sac_agent", denylist=["context"])
class SacAgent(Agent):
    """An actor, critics with their targets, and the temperature α.

    A variant overrides some of `make_critic`, `sample`, `q_value`, `td_target`, `critic_loss` and `actor_loss`.

    Args:
        critic_loss_weight: Multiplies the sum of the critics' losses.
        actor_loss_weight: Multiplies the actor's loss.
        alpha_loss_weight: Multiplies the temperature's loss.
        initial_log_alpha: log α at the start.
        target_entropy: In nats. None takes the heuristic.
        heuristic_target_entropy_type: From the action's size.
        log_alpha_in_alpha_loss: False puts α in the temperature's loss, in place of log α.
        use_target_obs: False gives the target critics the forward encoder's feature, not the target encoder's.
        strong_augmentations: Half of the critics' loss is on x0 with these added, as in SVEA.
        pessimism: Q is the critics' mean at 0 and their minimum at 0.5, and moves linearly with this.
        extra_updates: Further steps of critics and actor in each update, on features that recent updates made.
        num_critics: How many critics there are.
        residual_actions: Actor and critics also see the previous action, and the actor's mean is a change to it.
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
        num_critics: Size = 2,
        residual_actions: bool = False,
    ) -> None:
        super().__init__()
        self._residual = residual_actions
        if residual_actions:
            self.observes, self.records = ["previous_action"], {"previous_action": [context.action_dim]}
            context = dataclasses.replace(context, feature_dim=context.feature_dim + context.action_dim)
        self.context = context  # As its actor and critics get it.
        s = self.settings = context.settings
        self._spec = context.action_spec
        self._critic_weight, self._actor_weight = critic_loss_weight, actor_loss_weight
        self._alpha_weight, self._log_alpha_in_loss = alpha_loss_weight, log_alpha_in_alpha_loss
        self._use_target_obs, self._pessimism, self._extra_updates = use_target_obs, pessimism, extra_updates
        self._td_loss = s.td_errors_loss_fn or tf.math.squared_difference
        heuristic = -context.action_dim / (1 if heuristic_target_entropy_type == "-dim(A)" else 2)
        self.target_entropy = heuristic if target_entropy is None else target_entropy

        self.actor = networks.make_actor(context)
        with context.seeded("critics"):
            self.critics, self.target_critics = networks.with_target(
                lambda: [self.make_critic(context) for _ in range(num_critics)]
            )
        self.log_alpha = tf.Variable(initial_log_alpha, dtype=tf.float32)
        self.recent = RecentTransitions(context) if extra_updates else None
        self.groups = {
            "critic": Group(["critics", "target_critics"], s.critic_learning_rate, s.critic_lr_schedule, True),
            "actor": Group(["actor"], s.actor_learning_rate, s.actor_lr_schedule),
            "alpha": Group(["log_alpha"], s.alpha_learning_rate, s.alpha_lr_schedule),
        }
        again = {"x0_again": 0, "x1_again": s.n_step} if s.use_augmented_q else {}  # DrQ's second shifts.
        self.views = {"x0": 0, "x1": s.n_step, **again, **networks.strong_view(strong_augmentations)}

    @property
    def alpha(self) -> tf.Tensor:
        return tf.exp(self.log_alpha)

    def make_critic(self, context: AgentContext) -> tf.Module:
        """One critic with its weights made, called as `critic(features, actions)`."""
        return networks.make_critic(context)

    def sample(self, features: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action [B, A] and its log π [B]."""
        low, high = self._spec.minimum, self._spec.maximum
        mean, std = self.actor(features)
        if self._residual:
            previous_action = features[:, -mean.shape[1] :]
            mean += (2 * previous_action - (high + low)) / (high - low)
        return losses.squashed_sample(mean, std, noise, low, high)

    def q_value(self, critics: Sequence[tf.Module], features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The value [B] that these critics give together."""
        return losses.pessimistic_value([critic(features, action) for critic in critics], self._pessimism)

    def td_target(
        self, next_features: tf.Tensor, action: tf.Tensor, log_pi: tf.Tensor, reward: tf.Tensor, discount: tf.Tensor
    ) -> tf.Tensor:
        """r + discount·(Q̄(x1, a′) − α·log π(a′)), [B]. The reward is already scaled, and the discount includes γ."""
        next_q = self.q_value(self.target_critics, next_features, action)
        return losses.soft_td_target(reward, discount, next_q, log_pi, self.alpha)

    def critic_loss(self, values: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """The loss of one critic, whose output on the stored actions is `values`."""
        return tf.reduce_mean(self._td_loss(target, values))

    def actor_loss(self, features: tf.Tensor, action: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        return losses.actor_loss(self.q_value(self.critics, features, action), log_pi, self.alpha)

    def policy(
        self, state: Any, inputs: Step, noise: Noise, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, Any, Step]:
        if not self._residual:
            return super().policy(state, inputs, noise, step, explore)
        features = tf.concat([inputs["features"], inputs["previous_action"]], axis=1)
        action, _, _ = super().policy(state, {"features": features}, noise, step, explore)
        return action, state, {"previous_action": inputs["previous_action"]}

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        return self.sample(features, noise)[0]

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        gaussian = tfp.distributions.MultivariateNormalDiag(*self.actor(features))
        return distribution_utils.scale_distribution_to_spec(gaussian, self._spec)

    def target(self, update: Update) -> tf.Tensor:
        s, targets = self.settings, []
        reward, discount = s.reward_scale_factor * update.batch.n_step_reward, s.gamma * update.batch.discount
        for view in ("x1", "x1_again") if s.use_augmented_q else ("x1",):
            # The graph drops a pass whose feature is not used.
            next_features = self.inputs(update.features(view), update, view)
            target_features = self.inputs(update.target_features(view), update, view)
            noise = self._noise(update, view.replace("x1", "next_action"))
            action, log_pi = self.sample(target_features if s.shared_encoder_pass else next_features, noise)
            for_critics = target_features if self._use_target_obs else next_features
            targets.append(self.td_target(for_critics, action, log_pi, reward, discount))
        return tf.add_n(targets) / len(targets)

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        action, errors = update.batch.actions[:, 0], []
        for view, weight in networks.view_weights(self.views).items():
            seen = self.inputs(features if view == "x0" else update.features(view), update, view)
            values = [critic(seen, action) for critic in self.critics]
            errors += [weight * self.critic_loss(each, target) for each in values]
            if view == "x0":
                networks.log_values(update, "SAC", tf.stack(values), target)
        loss = update.log.metrics["Losses/critic_loss"] = self._critic_weight * tf.add_n(errors)
        return loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        features, metrics = self.inputs(features, update, "x0"), update.log.metrics
        metrics["Losses/actor_loss"] = self._train_actor(features, update, "actor", metrics)
        log_pi = tf.stop_gradient(self.sample(features, self._noise(update, "alpha"))[1])

        def temperature_loss() -> tf.Tensor:
            multiplier = self.log_alpha if self._log_alpha_in_loss else self.alpha
            return self._alpha_weight * losses.temperature_loss(multiplier, log_pi, self.target_entropy)

        metrics["Losses/alpha_loss"] = update.minimize("alpha", temperature_loss)
        metrics["SAC/alpha"] = self.alpha
        variables.soft_update(self.critics, self.target_critics, update.target_tau)
        if self.recent:
            self.recent.add(features, update.batch, self.inputs(update.target_features("x1"), update, "x1"))
            for number in range(self._extra_updates):
                self._train_on_cached_features(self.recent, update, f"extra{number}")

    def _train_actor(self, features: tf.Tensor, update: Update, noise_name: str, metrics: dict) -> tf.Tensor:
        def loss() -> tf.Tensor:
            action, log_pi = self.sample(features, self._noise(update, noise_name))
            low, high = self._spec.minimum, self._spec.maximum
            saturated = tf.abs(2 * action - (high + low)) > _SATURATED * (high - low)
            metrics["SAC/entropy"] = -tf.reduce_mean(log_pi)
            metrics["SAC/saturated_actions"] = tf.reduce_mean(tf.cast(saturated, tf.float32))
            return self._actor_weight * self.actor_loss(features, action, log_pi)

        return update.minimize("actor", loss)

    def _train_on_cached_features(self, recent: RecentTransitions, update: Update, name: str) -> None:
        """One more step of critics and actor, with no pass of an encoder."""
        s = self.settings
        features, action, reward, discount, next_features = recent.sample(update.noise, f"{name}/rows")
        next_action, log_pi = self.sample(next_features, self._noise(update, f"{name}/next_action"))
        target = self.td_target(next_features, next_action, log_pi, s.reward_scale_factor * reward, s.gamma * discount)

        def loss() -> tf.Tensor:
            errors = [self.critic_loss(critic(features, action), target) for critic in self.critics]
            return self._critic_weight * tf.add_n(errors)

        update.minimize("critic", loss)
        self._train_actor(features, update, f"{name}/actor", metrics={})
        variables.soft_update(self.critics, self.target_critics, update.target_tau)

    def inputs(self, features: tf.Tensor, update: Update, view: str) -> tf.Tensor:
        """What actor and critics see of a view: its features, and with residual actions the action that led to it."""
        if not self._residual:
            return features
        if view in BOOTSTRAP_VIEWS:
            return tf.concat([features, update.batch.last_action], axis=1)
        return tf.concat([features, update.batch.steps["previous_action"][:, 0]], axis=1)

    def _noise(self, update: Update, name: str) -> tf.Tensor:
        return update.noise(name, [update.batch.first.shape[0], *self._spec.shape])
