"""SAC under a limit on each episode's cost, with a Lagrange multiplier that a PI rule sets (Stooke et al., 2020)."""

import gin
import tensorflow as tf

from pisac import InputError
from pisac.agent import variables
from pisac.agents import AgentContext, Group, SacAgent, Update, networks
from pisac.config.values import Fraction, Weight

# The error is never below −1. Without a bound above, a few random episodes would keep λ too high for the whole run.
_LARGEST_ERROR = 3.0


@gin.configurable(denylist=["context"])
class SafeSAC(SacAgent):
    """Two safety critics learn the discounted cost Qc, and the actor maximises (Q − λ·Qc − α·log π) / (1 + λ).

    λ follows the measured cost of training episodes, and not the critics, whose bias would shift the limit.
    The error that drives it is a running mean of (cost − limit) / limit, so that its gains suit any scale of cost.

    Args:
        cost_limit: The most that an episode may cost, on average.
        proportional_gain: λ is this times the error, plus the integral.
        integral_gain: Each episode adds this times the error to the integral, which never falls below 0.
        smoothing: The share of the earlier episodes in the running mean of the error.
    """

    def __init__(
        self,
        context: AgentContext,
        cost_limit: Weight = 10.0,
        proportional_gain: Weight = 0.3,
        integral_gain: Weight = 0.02,
        smoothing: Fraction = 0.7,
    ) -> None:
        s = context.settings
        if "cost" not in context.spaces.fields:
            raise InputError(
                f"SafeSAC needs a cost, and {s.task} gives none. Put it into the task's info['cost'], or on the "
                "Control Suite set dm_control_env.load.joint_limits."
            )
        super().__init__(context)
        with context.seeded("safety critics"):
            self.safety_critics, self.target_safety_critics = networks.with_target(
                lambda: [networks.make_critic(self.context) for _ in range(2)]
            )
        learned = ["safety_critics", "target_safety_critics"]
        safety = Group(learned, s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True)
        self.groups = {**self.groups, "safety": safety}
        self.horizon = s.n_step
        self._limit, self._smoothing = cost_limit, smoothing
        self._proportional_gain, self._integral_gain = proportional_gain, integral_gain
        self.error = tf.Variable(0.0, trainable=False)
        self.integral = tf.Variable(0.0, trainable=False)

    @property
    def multiplier(self) -> tf.Tensor:
        """λ."""
        return tf.nn.relu(self._proportional_gain * self.error + self.integral)

    def end_episode(self, totals: dict[str, float]) -> None:
        if "cost" not in totals:  # An episode that a resume cut short.
            return
        error = (totals["cost"] - self._limit) / max(self._limit, 1)
        self.error.assign(tf.minimum(self._smoothing * self.error + (1 - self._smoothing) * error, _LARGEST_ERROR))
        self.integral.assign(tf.nn.relu(self.integral + self._integral_gain * self.error))

    def expected_cost(self, critics: list[tf.Module], features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The mean [B] of these safety critics."""
        return tf.add_n([critic(features, action) for critic in critics]) / len(critics)

    def target(self, update: Update) -> tuple[tf.Tensor, tf.Tensor]:
        """The targets of the reward's critics and of the safety critics. Costs are scaled as rewards are."""
        s, batch = self.settings, update.batch
        next_features = self.inputs(update.target_features("x1"), update, "x1")
        next_action, _ = self.sample(next_features, update.noise("safety", batch.actions[:, 0].shape))
        next_cost = self.expected_cost(self.target_safety_critics, next_features, next_action)
        costs = tf.reduce_sum(tf.reshape(batch.steps["cost"], [*batch.valid.shape, -1]), axis=2)
        cost_target = s.reward_scale_factor * batch.n_step_sum(costs) + s.gamma * batch.discount * next_cost
        return super().target(update), cost_target

    def loss(self, features: tf.Tensor, target: tuple[tf.Tensor, tf.Tensor], update: Update) -> tf.Tensor:
        reward_target, cost_target = target
        seen, action = self.inputs(features, update, "x0"), update.batch.actions[:, 0]
        errors = [tf.square(critic(seen, action) - cost_target) for critic in self.safety_critics]
        safety_loss = update.log.metrics["Losses/safety_loss"] = tf.reduce_mean(errors)
        return super().loss(features, reward_target, update) + safety_loss

    def actor_loss(self, features: tf.Tensor, action: tf.Tensor, log_pi: tf.Tensor) -> tf.Tensor:
        cost = tf.reduce_mean(self.expected_cost(self.safety_critics, features, action))
        return (super().actor_loss(features, action, log_pi) + self.multiplier * cost) / (1 + self.multiplier)

    def improve(self, features: tf.Tensor, update: Update) -> None:
        super().improve(features, update)
        variables.soft_update(self.safety_critics, self.target_safety_critics, update.target_tau)
        update.log.metrics["Safe/multiplier"] = self.multiplier
