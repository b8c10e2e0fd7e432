"""The encoder and the actor together, as a tf-agents policy."""

from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import tf_policy
from tf_agents.trajectories import policy_step, time_step

from pisac.agent.networks import Actor


class PixelPolicy(tf_policy.TFPolicy):
    """Acts on uint8 observations [B, H, W, K·C], in float32 whatever the update's precision.

    It offers actions and no distribution, because a saved distribution would need TensorFlow Probability to load.
    """

    def __init__(self, encoder: Any, actor: Actor, observation_spec: tf.TensorSpec, greedy: bool = True) -> None:
        super().__init__(time_step.time_step_spec(observation_spec), actor.action_spec, name="pixel_policy")
        self.encoder, self.actor, self._greedy = encoder, actor, greedy
        self._observation_shape = observation_spec.shape
        self._compiled: dict[int, Any] = {}

    def act(self, observations: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Actions [B, A] for the caller's standard normal `noise` [B, A]. Zero noise gives the greedy actions."""
        inputs = tf.constant(observations), tf.constant(noise, tf.float32)
        if len(noise) not in self._compiled:
            self._compiled[len(noise)] = tf.function(self._act, autograph=False).get_concrete_function(*inputs)
        return self._compiled[len(noise)](*inputs).numpy()

    def _act(self, observations: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self.actor(self.encoder(observations, training=False)[0], noise)[0]

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> policy_step.PolicyStep:
        observations = tf.reshape(time_step.observation, [-1, *self._observation_shape])
        shape = [tf.shape(observations)[0], self.action_spec.shape[0]]
        actions = self._act(observations, tf.zeros(shape) if self._greedy else tf.random.normal(shape, seed=seed))
        return policy_step.PolicyStep(actions[0] if len(time_step.observation.shape) == 3 else actions, policy_state)
