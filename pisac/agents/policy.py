"""The encoder and an agent together, as a tf-agents policy."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.networks import network
from tf_agents.policies import tf_policy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import policy_step, time_step
from tf_agents.utils import nest_utils

from pisac.agents.interface import Agent
from pisac.core import variables
from pisac.core.graph import direct, unseeded_draws
from pisac.core.types import Array
from pisac.errors import InputError


@dataclasses.dataclass(frozen=True)
class Acting:
    """All that it takes to act. Observations are uint8 images, states, or a dict of 'pixels' and 'state'."""

    encoder: network.Network
    agent: Agent
    step: tf.Variable  # The gradient step, which `agent_steps` reads.
    agent_steps: Callable[[], tf.Tensor]
    observation_spec: Any
    action_spec: BoundedTensorSpec  # The agent's, to which a discrete action is one-hot.
    feature_dim: int
    discrete: bool

    def features(self, observations: Array) -> tf.Tensor:
        if isinstance(observations, dict):
            return tf.concat([self.features(observations["pixels"]), observations["state"]], axis=1)
        return self.encoder(observations, training=False)[0] if observations.dtype == tf.uint8 else observations

    def actions(self, observations: Array, noise: tf.Tensor, explore: bool) -> tf.Tensor:
        return self.agent.act(self.features(observations), noise, self.agent_steps(), explore)


class Policy(tf_policy.TFPolicy):
    """Acts in float32, whatever the update's precision.

    `action` is greedy or samples, as `greedy` says. `distribution` is the agent's own either way.
    To both, a discrete action is a number from 0.
    """

    def __init__(self, acting: Acting, greedy: bool = True) -> None:
        spec = acting.action_spec
        spec = BoundedTensorSpec((), tf.int32, 0, spec.shape[0] - 1, "action") if acting.discrete else spec
        super().__init__(time_step.time_step_spec(acting.observation_spec), spec, name="policy")
        # TensorFlow does not look into `acting`, so the policy's variables are only those that acting needs.
        self.acting, self.encoder, self.step, self._greedy = acting, acting.encoder, acting.step, greedy
        self.networks = {name: getattr(acting.agent, name) for name in acting.agent.acting}
        self._compiled: dict[tuple[int, bool], Any] = {}

    def act(self, observations: Array, noise: np.ndarray) -> np.ndarray:
        """Actions [B, A] for the caller's standard normal `noise` [B, A]. Zero noise gives the greedy actions."""
        inputs = [tf.constant(x) for x in (noise.astype(np.float32), *tf.nest.flatten(observations))]
        _, explore = key = len(noise), bool(noise.any())
        if key not in self._compiled:

            def actions(noise: tf.Tensor, *seen: tf.Tensor) -> tf.Tensor:
                return self.acting.actions(tf.nest.pack_sequence_as(self.acting.observation_spec, seen), noise, explore)

            self._compiled[key] = tf.function(actions, autograph=False).get_concrete_function(*inputs)
        return direct(self._compiled[key])(*inputs).numpy()

    def check(self) -> None:
        """Refuses an agent whose actions do not fit the task, or that a snapshot would not hold whole."""
        agent, size = self.acting.agent, self.acting.action_spec.shape[0]
        blank = tf.nest.map_structure(lambda x: np.zeros([1, *x.shape], x.dtype.name), self.acting.observation_spec)
        if (shape := self.act(blank, np.ones((1, size))).shape) != (1, size):
            raise InputError(f"{type(agent).__name__}.act must give actions [B, {size}], but for one row gave {shape}.")
        read = set(map(id, self._compiled[1, True].variables))
        read -= set(map(id, variables.of_attributes(agent, agent.acting, "").values()))
        if missing := [name for name, variable in variables.named(agent).items() if id(variable) in read]:
            raise InputError(f"{type(agent).__name__}.act reads {missing[0]}. Add that attribute's name to `acting`.")

    def unseeded_draws(self) -> list[str]:
        """Ask after `check`, which traces the policy."""
        return unseeded_draws(self._compiled[1, True])

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> policy_step.PolicyStep:
        spec, given = self.acting.observation_spec, tf.nest.map_structure(tf.convert_to_tensor, time_step.observation)
        single = nest_utils.get_outer_rank(given, spec) == 0
        observations = tf.nest.map_structure(lambda x, of: tf.reshape(x, [-1, *of.shape]), given, spec)
        shape = [tf.shape(tf.nest.flatten(observations)[0])[0], self.acting.action_spec.shape[0]]
        noise = tf.zeros(shape) if self._greedy else tf.random.normal(shape, seed=seed)
        actions = self.acting.actions(observations, noise, not self._greedy)
        actions = tf.argmax(actions, axis=1, output_type=tf.int32) if self.acting.discrete else actions
        return policy_step.PolicyStep(actions[0] if single else actions, policy_state)

    def _distribution(self, time_step: Any, policy_state: Any) -> policy_step.PolicyStep:
        acting, observations = self.acting, tf.nest.map_structure(tf.convert_to_tensor, time_step.observation)
        if nest_utils.get_outer_rank(observations, acting.observation_spec) != 1:
            raise ValueError("`distribution` takes a batch of time steps. Add a leading axis.")
        try:
            distribution = acting.agent.distribution(acting.features(observations), acting.agent_steps())
        except NotImplementedError:
            distribution = tfp.distributions.Deterministic(Policy(acting).action(time_step).action)
        return policy_step.PolicyStep(distribution, policy_state)
