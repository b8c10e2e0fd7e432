"""DQN (Mnih et al., 2015) with double targets (van Hasselt et al., 2016) and dueling heads (Wang et al., 2016)."""

from typing import Any

import gin
import tensorflow as tf
import tensorflow_probability as tfp

from pisac.agent import losses, variables
from pisac.agents import networks
from pisac.agents.interface import Agent, AgentContext, Group, Update
from pisac.config.schedules import Steps
from pisac.config.values import Fraction, Function, Weight
from pisac.core.types import Noise, Step


@gin.configurable(module="pisac.agents", denylist=["context"])
class DQN(Agent):
    """A Q-network of `critic_joint_fc_layers`, which chooses only legal moves where the task has a mask of them.

    A `target_update_tau` of 1 makes the targets periodic copies.

    Args:
        initial_epsilon: The chance of a random action at the start.
        final_epsilon: What it falls to.
        epsilon_steps: Agent steps over which it falls, linearly, or a share of the budget such as '60%'.
        clip_rewards: Learns from each agent step's reward clipped to ±1. Returns are still reported whole.
        loss_weight: Multiplies the Huber loss, or `td_errors_loss_fn`.
        evaluation_epsilon: The chance of a random action in evaluations.
        strong_augmentations: Half of the loss is on x0 with these added, as in SVEA.
        layer_norm: Normalises each hidden layer before its ReLU.
    """

    acting, action_kinds = ("critic",), ("discrete",)

    def __init__(
        self,
        context: AgentContext,
        initial_epsilon: Fraction = 1.0,
        final_epsilon: Fraction = 0.05,
        epsilon_steps: Steps = 10_000,
        clip_rewards: bool = False,
        loss_weight: Weight = 1.0,
        strong_augmentations: tuple[Function, ...] = (),
        evaluation_epsilon: Fraction = 0.0,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        s = self._settings = context.settings
        outputs = 1 + context.action_dim  # The state's value, and each action's advantage.
        with context.seeded("critics"):
            self.critic, self.target_critic = networks.with_target(
                lambda: networks.mlp(context.feature_dim, s.critic_joint_fc_layers, outputs, layer_norm=layer_norm)
            )
        self.groups = {"critic": Group(["critic", "target_critic"], s.critic_learning_rate, s.critic_lr_schedule, True)}
        self.views = {"x1": s.n_step, **networks.strong_view(strong_augmentations)}
        self.observes = ["legal"] if "legal" in context.spaces.fields else []
        self.horizon = s.n_step if clip_rewards else 0
        self._initial_epsilon, self._final_epsilon = initial_epsilon, final_epsilon
        self._evaluation_epsilon = evaluation_epsilon
        self._epsilon_steps = max(1, s.count_steps(epsilon_steps))
        self._td_loss, self._weight = s.td_errors_loss_fn or losses.huber, loss_weight

    def epsilon(self, step: tf.Tensor) -> tf.Tensor:
        progress = tf.minimum(tf.cast(step, tf.float32) / self._epsilon_steps, 1)
        return self._initial_epsilon + (self._final_epsilon - self._initial_epsilon) * progress

    def policy(
        self, state: Any, inputs: Step, noise: Noise, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, Any, Step]:
        scores = _values(self.critic, inputs["features"])
        if explore or self._evaluation_epsilon:
            epsilon = self.epsilon(step) if explore else self._evaluation_epsilon
            at_random = noise("explore", [1], "uniform") < epsilon
            scores = tf.where(at_random, noise("action", kind="uniform"), scores)
        return tf.one_hot(_best(scores, inputs.get("legal")), scores.shape[1]), state, {}

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        values, epsilon = _values(self.critic, features), self.epsilon(step)
        greedy = tf.one_hot(tf.argmax(values, axis=1), values.shape[1])
        return tfp.distributions.Categorical(probs=(1 - epsilon) * greedy + epsilon / values.shape[1])

    def target(self, update: Update) -> tf.Tensor:
        """r + γ·Q̄(x1, argmax Q(x1, ·)), [B]."""
        s, batch = self._settings, update.batch
        target_features = update.target_features("x1")
        next_features = target_features if s.shared_encoder_pass else update.features("x1")
        best = _best(_values(self.critic, next_features), batch.at("x1", "legal") if self.observes else None)
        next_q = tf.gather(_values(self.target_critic, target_features), best, batch_dims=1)
        reward = batch.n_step_reward
        if self.horizon:
            reward = batch.n_step_sum(tf.clip_by_value(batch.future_rewards, -1, 1))
        return s.reward_scale_factor * reward + s.gamma * batch.discount * next_q

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        inputs = [features, update.features("x0_strong")] if "x0_strong" in self.views else [features]
        values = [tf.reduce_sum(_values(self.critic, x) * update.batch.actions[:, 0], axis=1) for x in inputs]
        loss = self._weight * tf.reduce_mean([self._td_loss(target, q) for q in values])
        update.log.metrics["Losses/critic_loss"] = loss
        networks.log_values(update, "DQN", values[0][None], target)
        return loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        update.log.metrics["DQN/epsilon"] = self.epsilon(update.step)
        variables.soft_update(self.critic, self.target_critic, update.target_tau)


def _values(critic: tf.Module, features: tf.Tensor) -> tf.Tensor:
    """Q [B, A]: the state's value, plus each action's advantage over the mean one."""
    output = critic(features)
    value, advantages = output[:, :1], output[:, 1:]
    return value + advantages - tf.reduce_mean(advantages, axis=1, keepdims=True)


def _best(scores: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
    """The index [B] of the highest score among the legal actions."""
    return tf.argmax(scores if legal is None else tf.where(legal > 0, scores, scores.dtype.min), axis=1)
