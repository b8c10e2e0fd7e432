"""DrQ-v2 (Yarats et al., 2021): a deterministic actor with scheduled noise, and two critics."""

import dataclasses

import gin
import tensorflow as tf
import tensorflow_probability as tfp

from pisac.agent import losses, variables
from pisac.agents import networks
from pisac.agents.interface import Agent, AgentContext, Group, Update
from pisac.config.schedules import Steps
from pisac.config.values import Function, Weight
from pisac.encoders import layers


@gin.configurable(module="pisac.agents", denylist=["context"])
class DrQV2(Agent):
    """The actor and the critics each read the feature through a trunk of their own: dense, layer norm and tanh.

    There is no target encoder and no target actor, and the actor's standard deviation is not used.

    Args:
        initial_noise: Standard deviation of the noise on actions at the start, in half ranges.
        final_noise: What it falls to.
        noise_steps: Agent steps over which it falls, linearly, or a share of the budget such as '50%'.
        noise_clip: The most that noise moves an action within an update.
        saturation_penalty: Weight of the actor's squared mean in its loss. At high rates, tanh saturates without it.
        critic_loss_weight: Multiplies the sum of both critics' losses.
        strong_augmentations: Half of the critics' loss is on x0 with these added, as in SVEA.
    """

    acting = ("actor_trunk", "actor")

    def __init__(
        self,
        context: AgentContext,
        initial_noise: Weight = 1.0,
        final_noise: Weight = 0.1,
        noise_steps: Steps = 100_000,
        noise_clip: Weight = 0.3,
        saturation_penalty: Weight = 0.0,
        critic_loss_weight: Weight = 1.0,
        strong_augmentations: tuple[Function, ...] = (),
    ) -> None:
        super().__init__()
        s = self._settings = context.settings
        self._spec = context.action_spec

        def make_trunk() -> tf.Module:
            size = s.conv_feature_dim
            return layers.built([layers.dense(size), layers.LayerNorm(size, "tanh")], context.feature_dim)

        self.actor_trunk = make_trunk()
        self.critic_trunk, self.target_trunk = networks.with_target(make_trunk)
        behind_trunk = dataclasses.replace(context, feature_dim=s.conv_feature_dim)
        self.actor = networks.make_actor(behind_trunk)
        with context.seeded("critics"):
            self.critics, self.target_critics = networks.with_target(
                lambda: [networks.make_critic(behind_trunk), networks.make_critic(behind_trunk)]
            )
        of_critics = ["critic_trunk", "critics", "target_trunk", "target_critics"]
        self.groups = {
            "critic": Group(of_critics, s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True),
            "actor": Group(self.acting, s.actor_learning_rate, s.actor_lr_schedule),
        }
        self.views = {"x1": s.n_step, **networks.strong_view(strong_augmentations)}
        self._initial_noise, self._final_noise = initial_noise, final_noise
        self._noise_steps = max(1, s.count_steps(noise_steps))
        self._noise_clip, self._penalty, self._critic_weight = noise_clip, saturation_penalty, critic_loss_weight

    def noise_scale(self, step: tf.Tensor) -> tf.Tensor:
        progress = tf.minimum(tf.cast(step, tf.float32) / self._noise_steps, 1)
        return self._initial_noise + (self._final_noise - self._initial_noise) * progress

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        return self._action(features, self.noise_scale(step) * noise)

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        """Before its samples are clamped to the bounds."""
        greedy, half_range = self._action(features, 0.0), (self._spec.maximum - self._spec.minimum) / 2
        return tfp.distributions.MultivariateNormalDiag(greedy, self.noise_scale(step) * half_range + 0 * greedy)

    def target(self, update: Update) -> tf.Tensor:
        """r + γ·min Q̄(x1, a′), [B]."""
        s, batch, features = self._settings, update.batch, update.features("x1")
        action = self._action(features, self._clipped_noise(update, "next_action"))
        q = tf.reduce_min(_values(self.target_trunk, self.target_critics, features, action), axis=0)
        return s.reward_scale_factor * batch.n_step_reward + s.gamma * batch.discount * q

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        inputs = [features, update.features("x0_strong")] if "x0_strong" in self.views else [features]
        values = [_values(self.critic_trunk, self.critics, x, update.batch.actions[:, 0]) for x in inputs]
        # Summed over the two critics, and averaged over rows and inputs.
        loss = self._critic_weight * 2 * tf.reduce_mean(tf.square(tf.stack(values) - target))
        update.log.metrics["Losses/critic_loss"] = loss
        networks.log_values(update, "DrQV2", values[0], target)
        return loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        update.log.metrics["Losses/actor_loss"] = update.minimize("actor", lambda: self._actor_loss(features, update))
        update.log.metrics["DrQV2/noise"] = self.noise_scale(update.step)
        variables.soft_update(self.critic_trunk, self.target_trunk, update.target_tau)
        variables.soft_update(self.critics, self.target_critics, update.target_tau)

    def _actor_loss(self, features: tf.Tensor, update: Update) -> tf.Tensor:
        mean, noise = self._mean(features), self._clipped_noise(update, "actor")
        action = losses.clipped_noisy_action(mean, noise, self._spec.minimum, self._spec.maximum)
        q = tf.reduce_min(_values(self.critic_trunk, self.critics, features, action), axis=0)
        return self._penalty * tf.reduce_mean(tf.square(mean)) - self._actor_objective(action, q, update)

    def _actor_objective(self, action: tf.Tensor, q: tf.Tensor, update: Update) -> tf.Tensor:
        return tf.reduce_mean(q)

    def _mean(self, features: tf.Tensor) -> tf.Tensor:
        return self.actor(self.actor_trunk(features))[0]

    def _action(self, features: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return losses.clipped_noisy_action(self._mean(features), noise, self._spec.minimum, self._spec.maximum)

    def _clipped_noise(self, update: Update, stream: str) -> tf.Tensor:
        noise = self.noise_scale(update.step) * update.noise(stream, update.batch.actions[:, 0].shape)
        return tf.clip_by_value(noise, -self._noise_clip, self._noise_clip)


def _values(trunk: tf.Module, critics: list[tf.Module], features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """Both critics' Q, [2, B]."""
    hidden = trunk(features)
    return tf.stack([critic(hidden, action) for critic in critics])
