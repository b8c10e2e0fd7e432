"""Clipped PPO (Schulman et al., 2017) with generalised advantage estimation (Schulman et al., 2016)."""

import gin
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions import utils as distribution_utils

from pisac.agents import networks
from pisac.agents.interface import Agent, AgentContext, Group, OnPolicy, Update
from pisac.config.values import Fraction, Positive, Size, Weight
from pisac.core import losses
from pisac.core.types import Rollout

_INSIDE = 1 - 1e-6  # tanh reaches ±1 in float32, and has no inverse there.


def advantages(rollout: Rollout, values: np.ndarray, following: np.ndarray, gamma: float, decay: float) -> np.ndarray:
    """GAE [T, N]. A time limit bootstraps and a true terminal does not, and neither reaches into the next episode."""
    discounts = gamma * rollout.discounts
    estimates = rollout.rewards + discounts * following - values
    for t in reversed(range(len(estimates) - 1)):
        estimates[t] += decay * discounts[t] * ~rollout.last[t] * estimates[t + 1]
    return estimates


@gin.configurable(module="pisac.agents", denylist=["context"])
class PPO(Agent):
    """Continuous actions are a Gaussian that tanh squashes. Its density and entropy are taken before the tanh.

    Args:
        rollout_steps: Agent steps between two rounds of updates, of all environments together.
        epochs: How often a round goes over them, in batches of `batch_size`.
        clip: How far the ratio of the new and the old probability may move from 1 and still earn a gain.
        gae_lambda: 0 trusts the critic after one step, and 1 only where the rollout ends.
        value_weight: Multiplies the critic's squared error.
        entropy_weight: Multiplies the policy's entropy, as a bonus.
        clip_rewards: Learns from each agent step's reward clipped to ±1. Returns are still reported whole.
    """

    acting, action_kinds = ("actor",), ("continuous", "discrete")

    def __init__(
        self,
        context: AgentContext,
        rollout_steps: Size = 512,
        epochs: Size = 4,
        clip: Positive = 0.2,
        gae_lambda: Fraction = 0.95,
        value_weight: Weight = 0.5,
        entropy_weight: Weight = 0.01,
        clip_rewards: bool = False,
    ) -> None:
        super().__init__()
        s = self._settings = context.settings
        self._spec, self._discrete = context.action_spec, context.discrete
        if context.discrete:
            self.actor = networks.head(context, s.actor_fc_layers, context.action_dim, "zeros")
        else:
            self.actor = networks.make_actor(context)
        with context.seeded("critics"):
            self.critic = networks.head(context, s.critic_joint_fc_layers, 1)
        self.groups = {
            "critic": Group(["critic"], s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True),
            "actor": Group(["actor"], s.actor_learning_rate, s.actor_lr_schedule, trained_by_loss=True),
        }
        # By step of the rollout: log π as it was, the normalised advantage, and the critic's target.
        self.reviewed = tf.Variable(tf.zeros([rollout_steps, 3]), trainable=False)
        self.on_policy = OnPolicy(rollout_steps, epochs)
        self._clip, self._decay, self._most_reward = clip, gae_lambda, 1 if clip_rewards else np.inf
        self._value_weight, self._entropy_weight = value_weight, entropy_weight

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        if not self._discrete:
            mean, std = self.actor(features)
            return losses.squashed_sample(mean, std, noise, self._spec.minimum, self._spec.maximum)[0]
        gumbel = -tf.math.log(-tf.math.log(tf.clip_by_value(losses.uniform(noise), 1 - _INSIDE, _INSIDE)))
        return tf.one_hot(tf.argmax(self.actor(features) + gumbel, axis=1), noise.shape[1])

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        if self._discrete:
            return tfp.distributions.Categorical(self.actor(features))
        gaussian = tfp.distributions.MultivariateNormalDiag(*self.actor(features))
        return distribution_utils.scale_distribution_to_spec(gaussian, self._spec)

    def review(self, rollout: Rollout) -> None:
        s, shape = self._settings, rollout.rewards.shape
        features, following, actions = (tf.reshape(x, [rollout.rewards.size, -1]) for x in rollout[:3])
        values, next_values = (self.critic(x).numpy().reshape(shape) for x in (features, following))
        rewards = s.reward_scale_factor * np.clip(rollout.rewards, -self._most_reward, self._most_reward)
        gains = advantages(rollout._replace(rewards=rewards), values, next_values, s.gamma, self._decay).ravel()
        columns = (
            self._judge(features, actions)[0],
            (gains - gains.mean()) / (gains.std() + 1e-8),
            gains + values.ravel(),
        )
        self.reviewed.assign(np.stack(columns, axis=1).astype(np.float32))

    def target(self, update: Update) -> tf.Tensor:
        return tf.gather(self.reviewed, update.batch.places)

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        old_log_pi, advantage, aim = tf.unstack(target, axis=1)
        log_pi, entropy = self._judge(features, update.batch.actions[:, 0])
        # A ratio past e^20 teaches nothing more, and would soon overflow.
        ratio, value = tf.exp(tf.minimum(log_pi - old_log_pi, 20)), self.critic(features)[:, 0]
        clipped = tf.clip_by_value(ratio, 1 - self._clip, 1 + self._clip)
        metrics = {
            "Losses/actor_loss": -tf.reduce_mean(tf.minimum(ratio * advantage, clipped * advantage)),
            "Losses/critic_loss": self._value_weight * tf.reduce_mean(tf.square(value - aim)),
            "PPO/entropy": tf.reduce_mean(entropy),
            "PPO/kl": tf.reduce_mean(old_log_pi - log_pi),
            "PPO/clipped": tf.reduce_mean(tf.cast(ratio != clipped, tf.float32)),
        }
        update.log.metrics.update(metrics)
        networks.log_values(update, "PPO", value[None], aim)
        bonus = self._entropy_weight * metrics["PPO/entropy"]
        return metrics["Losses/actor_loss"] + metrics["Losses/critic_loss"] - bonus

    def _judge(self, features: tf.Tensor, actions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """log π of `actions`, and the entropy, each [B]. The tanh's share of log π would cancel in a ratio."""
        if self._discrete:
            logs = tf.nn.log_softmax(self.actor(features))
            return tf.reduce_sum(logs * actions, axis=1), -tf.reduce_sum(tf.exp(logs) * logs, axis=1)
        (mean, std), low, high = self.actor(features), self._spec.minimum, self._spec.maximum
        unsquashed = tf.atanh(tf.clip_by_value((2 * actions - (high + low)) / (high - low), -_INSIDE, _INSIDE))
        entropy = mean.shape[1] / 2 - losses.gaussian_log_density(mean, mean, std)
        return losses.gaussian_log_density(unsquashed, mean, std), entropy
