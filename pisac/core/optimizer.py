"""Adam for a fixed set of named variables."""

import types

import tensorflow as tf

from pisac.agent.variables import Variables
from pisac.core.schedules import Scheduled

EPSILON = 1e-8
_BETA_1 = 0.9


class Adam(tf.Module):
    """The numbers of `tf.keras.optimizers.Adam`, from TensorFlow's fused kernel.

    Unlike Keras's, its moments exist from the start and carry their variables' names, which a checkpoint needs, and
    its learning rate follows the run's gradient step and not its own count.
    """

    def __init__(
        self, variables: Variables, learning_rate: Scheduled, clip_norm: float | None = None, beta_2: float = 0.999
    ) -> None:
        super().__init__()
        self.learning_rate, self.clip_norm, self.epsilon = learning_rate, clip_norm, EPSILON
        self._beta_2 = beta_2
        self.count = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.first = {
            name: tf.Variable(tf.zeros_like(variable), trainable=False) for name, variable in variables.items()
        }
        self.second = {name: tf.Variable(moment, trainable=False) for name, moment in self.first.items()}
        # tf.Module does not look inside a namespace, so the variables are not counted as the optimiser's own.
        self._untracked = types.SimpleNamespace(variables=variables)

    def targets(self) -> Variables:
        return self._untracked.variables

    def reset(self) -> None:
        for variable in (self.count, *self.first.values(), *self.second.values()):
            variable.assign(tf.zeros_like(variable))

    def apply(self, gradients: dict[str, tf.Tensor | None], step: tf.Tensor) -> dict[str, tf.Tensor]:
        """Takes one step, and returns the gradients that it used: clipped, without those that are None."""
        used = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items() if gradient is not None}
        if self.clip_norm is not None:
            used = {name: tf.clip_by_norm(gradient, self.clip_norm) for name, gradient in used.items()}
        count = tf.cast(self.count.assign_add(1), tf.float32)
        shared = {"beta1_power": _BETA_1**count, "beta2_power": self._beta_2**count, "lr": self.learning_rate(step)}
        for name, gradient in used.items():
            tf.raw_ops.ResourceApplyAdam(
                var=self.targets()[name].handle,
                m=self.first[name].handle,
                v=self.second[name].handle,
                grad=gradient,
                beta1=_BETA_1,
                beta2=self._beta_2,
                epsilon=self.epsilon,
                **shared,
            )
        return used
