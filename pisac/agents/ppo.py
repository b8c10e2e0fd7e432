"""Clipped PPO (Schulman et al., 2017) with generalised advantage estimation (Schulman et al., 2016)."""

from typing import Any

import gin
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.distributions import utils as distribution_utils

from pisac.agent import losses
from pisac.agents import networks
from pisac.agents.interface import Agent, AgentContext, Group, OnPolicy, Update
from pisac.config.values import Fraction, Positive, Size, Weight
from pisac.core.types import Noise, Step
from pisac.data.rollouts import Rollout

_INSIDE = 1 - 1e-6  # tanh reaches ±1 in float32, and has no inverse there.
_NEVER = -1e9  # An illegal move's logit. Its probability is 0, and its share of the entropy is still a number.


def gae(rollout: Rollout, values: np.ndarray, next_values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """Advantages [T, N]. A time limit bootstraps and a true terminal does not. Neither reaches the next episode."""
    discounts = gamma * rollout.discounts
    advantages = rollout.rewards + discounts * next_values - values
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += gae_lambda * discounts[t] * ~rollout.last[t] * advantages[t + 1]
    return advantages


@gin.configurable(module="pisac.agents", denylist=["context"])
class PPO(Agent):
    """Continuous actions are a Gaussian that tanh squashes. The entropy is that of the squashed action.

    The Gaussian's own entropy has no bound. As a bonus it would drive the actions so far into the tanh that float32
    could no longer tell which draw they came from.

    Where the task has a mask of legal moves, the policy is a distribution over those alone.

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
    reads_x1 = False  # Its values come from `review`.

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
            self.actor = networks.mlp(context.feature_dim, s.actor_fc_layers, context.action_dim, "zeros")
        else:
            self.actor = networks.make_actor(context)
        with context.seeded("critics"):
            self.critic = networks.mlp(context.feature_dim, s.critic_joint_fc_layers, 1)
        self.groups = {
            "critic": Group(["critic"], s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True),
            "actor": Group(["actor"], s.actor_learning_rate, s.actor_lr_schedule, trained_by_loss=True),
        }
        # By step of the rollout: log π as it was, the normalised advantage, and the critic's target.
        self.reviewed = tf.Variable(tf.zeros([rollout_steps, 3]), trainable=False)
        self.on_policy = OnPolicy(rollout_steps, epochs)
        self.observes = ["legal"] if "legal" in context.spaces.fields else []
        self._clip, self._gae_lambda = clip, gae_lambda
        self._value_weight, self._entropy_weight = value_weight, entropy_weight
        self._largest_reward = 1 if clip_rewards else np.inf

    def policy(
        self, state: Any, inputs: Step, noise: Noise, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, Any, Step]:
        if not self._discrete:
            return super().policy(state, inputs, noise, step, explore)
        logits = self._logits(inputs["features"], inputs.get("legal"))
        if explore:  # The largest logit plus Gumbel noise is a sample.
            logits -= tf.math.log(-tf.math.log(tf.minimum(noise("action", kind="uniform"), _INSIDE)))
        return tf.one_hot(tf.argmax(logits, axis=1), logits.shape[1]), state, {}

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        mean, std = self.actor(features)
        return losses.squashed_sample(mean, std, noise, self._spec.minimum, self._spec.maximum)[0]

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        if self._discrete:
            return tfp.distributions.Categorical(self.actor(features))
        gaussian = tfp.distributions.MultivariateNormalDiag(*self.actor(features))
        return distribution_utils.scale_distribution_to_spec(gaussian, self._spec)

    def review(self, rollout: Rollout) -> None:
        s, shape = self._settings, rollout.rewards.shape
        features, next_features, actions = (tf.reshape(x, [rollout.rewards.size, -1]) for x in rollout[:3])
        values = self.critic(features).numpy().reshape(shape)
        next_values = self.critic(next_features).numpy().reshape(shape)
        rewards = s.reward_scale_factor * np.clip(rollout.rewards, -self._largest_reward, self._largest_reward)
        advantages = gae(rollout._replace(rewards=rewards), values, next_values, s.gamma, self._gae_lambda).ravel()
        returns = advantages + values.ravel()
        normalized = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        legal = tf.reshape(rollout.steps["legal"], actions.shape) if self.observes else None
        log_pi = self._log_prob(features, actions, legal)
        self.reviewed.assign(np.stack([log_pi, normalized, returns], axis=1).astype(np.float32))

    def target(self, update: Update) -> tf.Tensor:
        return tf.gather(self.reviewed, update.batch.places)

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        old_log_pi, advantage, returns = tf.unstack(target, axis=1)
        legal = update.batch.at("x0", "legal") if self.observes else None
        log_pi = self._log_prob(features, update.batch.actions[:, 0], legal)
        # A ratio past e^20 teaches nothing more, and would soon overflow.
        ratio = tf.exp(tf.minimum(log_pi - old_log_pi, 20))
        value = self.critic(features)[:, 0]
        clipped = tf.clip_by_value(ratio, 1 - self._clip, 1 + self._clip)
        metrics = {
            "Losses/actor_loss": -tf.reduce_mean(tf.minimum(ratio * advantage, clipped * advantage)),
            "Losses/critic_loss": self._value_weight * tf.reduce_mean(tf.square(value - returns)),
            "PPO/entropy": tf.reduce_mean(self._entropy(features, legal, update.noise)),
            "PPO/kl": tf.reduce_mean(old_log_pi - log_pi),
            "PPO/clipped": tf.reduce_mean(tf.cast(ratio != clipped, tf.float32)),
        }
        update.log.metrics.update(metrics)
        networks.log_values(update, "PPO", value[None], returns)
        bonus = self._entropy_weight * metrics["PPO/entropy"]
        return metrics["Losses/actor_loss"] + metrics["Losses/critic_loss"] - bonus

    def _logits(self, features: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
        logits = self.actor(features)
        return logits if legal is None else tf.where(legal > 0, logits, _NEVER)

    def _log_prob(self, features: tf.Tensor, actions: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
        """log π [B] of `actions`, without the tanh's share, which would cancel in a ratio."""
        if self._discrete:
            return tf.reduce_sum(tf.nn.log_softmax(self._logits(features, legal)) * actions, axis=1)
        low, high = self._spec.minimum, self._spec.maximum
        unsquashed = tf.atanh(tf.clip_by_value((2 * actions - (high + low)) / (high - low), -_INSIDE, _INSIDE))
        return losses.gaussian_log_density(unsquashed, *self.actor(features))

    def _entropy(self, features: tf.Tensor, legal: tf.Tensor | None, noise: Noise) -> tf.Tensor:
        """The policy's entropy [B]. For continuous actions it is estimated from one new draw, as in SAC."""
        if self._discrete:
            logs = tf.nn.log_softmax(self._logits(features, legal))
            return -tf.reduce_sum(tf.exp(logs) * logs, axis=1)
        mean, std = self.actor(features)
        draws = noise("entropy", mean.shape)
        return -losses.squashed_sample(mean, std, draws, self._spec.minimum, self._spec.maximum)[1]
