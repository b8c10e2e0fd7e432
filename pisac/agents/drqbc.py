"""DrQ+BC (Lu et al., 2023): DrQ-v2 whose actor also imitates the stored actions, for learning offline."""

import gin
import tensorflow as tf

from pisac.agents.drqv2 import DrQV2
from pisac.agents.interface import AgentContext, Group, Update
from pisac.config.values import Weight


@gin.configurable(module="pisac.agents", denylist=["context"])
class DrQBC(DrQV2):
    """The actor's loss is its squared error to the stored action, less `q_weight` times Q over the batch's mean |Q|.

    `DrQV2`'s settings hold here too.

    Args:
        q_weight: 0 is behaviour cloning: there are no critics, and the actor's error trains the encoder.
    """

    def __init__(self, context: AgentContext, q_weight: Weight = 2.5) -> None:
        super().__init__(context)
        self._q_weight, s = q_weight, context.settings
        if not q_weight:
            del self.critic_trunk, self.target_trunk, self.critics, self.target_critics
            self.views = {}
            self.groups = {"actor": Group(self.acting, s.actor_learning_rate, s.actor_lr_schedule, True)}

    def target(self, update: Update) -> tf.Tensor | None:
        return super().target(update) if self._q_weight else None

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        if self._q_weight:
            return super().loss(features, target, update)
        return self._imitation(self._action(features, 0.0), update)

    def improve(self, features: tf.Tensor, update: Update) -> None:
        if self._q_weight:
            super().improve(features, update)

    def _actor_objective(self, action: tf.Tensor, q: tf.Tensor, update: Update) -> tf.Tensor:
        weight = tf.stop_gradient(tf.math.divide_no_nan(self._q_weight, tf.reduce_mean(tf.abs(q))))
        return weight * tf.reduce_mean(q) - self._imitation(action, update)

    def _imitation(self, action: tf.Tensor, update: Update) -> tf.Tensor:
        """In half ranges, so that one weight suits all bounds."""
        errors = 2 * (action - update.batch.actions[:, 0]) / (self._spec.maximum - self._spec.minimum)
        loss = update.log.metrics["Losses/imitation_loss"] = tf.reduce_mean(tf.square(errors))
        return loss
