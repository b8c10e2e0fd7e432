"""The encoder and an agent together, as a tf-agents policy."""

import contextlib
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.networks import network
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import policy_step, time_step
from tf_agents.utils import nest_utils

from pisac.agent import variables
from pisac.agents.interface import Agent, AgentContext
from pisac.core.graph import direct
from pisac.core.types import Noise, Step, observation
from pisac.envs.pixels import action_spec
from pisac.errors import InputError, suggest


class Policy(tf_policy.TFPolicy):
    """Encodes observations and asks the agent for actions, in float32 whatever the precision of the update.

    tf-agents' `action` is greedy or samples, as the attribute `greedy` says, and `distribution` is the agent's own
    either way. To both, a discrete action is a number from 0. The policy's state starts anew with each episode.
    """

    def __init__(
        self,
        encoder: network.Network,
        agent: Agent,
        context: AgentContext,
        step: tf.Variable,
        agent_steps: Callable[[], tf.Tensor],
    ) -> None:
        """`agent_steps` gives the agent steps so far, from the gradient `step`."""
        # TensorFlow does not look into a namespace, so the policy's variables are only those that acting needs.
        self.parts = types.SimpleNamespace(agent=agent, context=context, agent_steps=agent_steps, traced={})
        self.encoder, self.step, self.greedy, self.has_distribution = encoder, step, True, True
        self.networks = list(variables.of_attributes(agent, agent.acting, "").values())
        spaces, inputs = context.spaces, context.settings.inputs
        specs = {"pixels": encoder.input_tensor_spec, "state": tf.TensorSpec([spaces.state_size], name="state")}
        specs |= {name: tf.TensorSpec(field.shape, field.dtype) for name, field in spaces.fields.items()}
        known = [*spaces.fields, "reward", "previous_action"]
        if unknown := set(agent.observes) - set(known):
            name = min(unknown)
            raise InputError(f"{type(agent).__name__} observes '{name}', which this task lacks. {suggest(name, known)}")
        super().__init__(
            time_step.time_step_spec(observation(specs, inputs, agent.observes)),
            tensor_spec.from_spec(action_spec(spaces)),
            tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), self._get_initial_state(1)),
            automatic_state_reset=False,  # `_choose` does that, for single time steps too.
            name="policy",
        )

    @property
    def remembers(self) -> bool:
        """Whether the policy must see every step, also those in which it does not choose the action."""
        return bool(tf.nest.flatten(self.policy_state_spec) or self.parts.agent.records)

    def _get_initial_state(self, batch_size: Any) -> Any:
        """The state at an episode's start: a dict of the agent's state and the previous action, or `()`."""
        agent, rows = self.parts.agent, 1 if batch_size is None else batch_size
        state = {}
        if tf.nest.flatten(own := agent.initial_state(rows)):
            state["agent"] = own
        if "previous_action" in agent.observes:
            state["previous_action"] = tf.zeros([rows, self.parts.context.action_dim])
        if batch_size is None:
            state = tf.nest.map_structure(lambda x: x[0], state)
        return state or ()

    def features(self, observations: Any) -> tf.Tensor:
        """[B, F]: the encoder's feature, followed by the state if the agent gets one."""
        inputs = self.parts.context.settings.inputs
        seen = observations if isinstance(observations, dict) else {inputs: observations}
        features = self.encoder(seen["state" if inputs == "state" else "pixels"], training=False)[0]
        return features if inputs == "pixels" else tf.concat([features, seen["state"]], axis=1)

    def _choose(self, step: Step, state: Any, draw: Noise, explore: bool) -> tuple[Step, Any]:
        """The actions and what the agent records, and the next state. `step` has 'observation', 'reward', 'first'."""
        agent, context = self.parts.agent, self.parts.context

        def restart(initial: tf.Tensor, current: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(step["first"], [-1] + [1] * (len(initial.shape) - 1)), initial, current)

        def noise(name: str, shape: Sequence[int] = (context.action_dim,), kind: str = "normal") -> tf.Tensor:
            return draw(name, tuple(shape), kind)

        state = dict(tf.nest.map_structure(restart, self._get_initial_state(tf.shape(step["first"])[0]), state))
        known = step | state | (step["observation"] if isinstance(step["observation"], dict) else {})
        inputs = {"features": self.features(step["observation"])} | {name: known[name] for name in agent.observes}
        action, own, recorded = agent.policy(state.get("agent", ()), inputs, noise, self.parts.agent_steps(), explore)
        latest = {"agent": own, "previous_action": action}
        return {"action": action, **recorded}, {name: latest[name] for name in state} or ()

    def act(
        self, steps: Sequence[Step], state: Any, generators: Sequence[np.random.Generator], explore: bool
    ) -> tuple[Step, Any]:
        """Chooses for each environment's latest step, with noise from its own generator.

        Returns the actions and the recorded fields, and the next state, all as arrays [N, ...].
        """
        inputs, observes = self.parts.context.settings.inputs, self.parts.agent.observes
        if hasattr(self.encoder, "embed"):
            steps = [step | {"pixels": self._embedded(step["pixels"])} for step in steps]
        rows = [
            {"observation": observation(step, inputs, observes), "reward": step["reward"], "first": step["first"]}
            for step in steps
        ]
        step = tf.nest.map_structure(lambda *values: np.stack(values), *rows)
        if (len(steps), explore) not in self.parts.traced:
            self.parts.traced[len(steps), explore] = self._trace(step, state, explore)
        function, wanted_noise = self.parts.traced[len(steps), explore]
        draws = {}
        for name, (shape, kind) in wanted_noise.items():
            each = [g.standard_normal(shape) if kind == "normal" else g.random(shape) for g in generators]
            draws[name] = np.array(each, np.float32)
        outputs = direct(function)(*map(tf.constant, tf.nest.flatten([step, state, draws])))
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    def _embedded(self, stack: np.ndarray) -> np.ndarray:
        """The embeddings of a stack's images, end to end, by an encoder that has a frozen part."""
        images = np.split(stack, self.parts.context.settings.frame_stack, axis=2)
        return np.concatenate([self.encoder.embed(image) for image in images])

    def _trace(self, step: Step, state: Any, explore: bool) -> tuple[Any, dict[str, tuple]]:
        """`_choose` as a graph of flat inputs, and the (shape, kind) of each draw that it asks for, by name."""
        wanted, zeros = {}, {}

        def note(name: str, shape: tuple[int, ...], kind: str) -> tf.Tensor:
            if kind not in ("normal", "uniform"):
                raise InputError(f"Noise is 'normal' or 'uniform', and not {kind!r}.")
            wanted[name], zeros[name] = (shape, kind), tf.zeros([len(step["first"]), *shape])
            return zeros[name]

        step, state = tf.nest.map_structure(tf.constant, (step, state))
        self._choose(step, state, note, explore)
        example = [step, state, zeros]

        def choose(*tensors: tf.Tensor) -> tuple[Step, Any]:
            step, state, draws = tf.nest.pack_sequence_as(example, tensors)
            return self._choose(step, state, lambda name, shape, kind: draws[name], explore)

        return tf.function(choose, autograph=False).get_concrete_function(*tf.nest.flatten(example)), wanted

    def check(self) -> Any:
        """Refuses a policy whose outputs do not fit, or that a snapshot would not hold whole. Returns its graph."""
        agent, spec = self.parts.agent, self.time_step_spec.observation
        name = f"{type(agent).__name__}'s policy"
        specs = spec if isinstance(spec, dict) else {self.parts.context.settings.inputs: spec}
        blank: Step = {key: np.zeros(each.shape, each.dtype.name) for key, each in specs.items()}
        blank |= {"reward": np.float32(0), "first": True}
        before = self.get_initial_state(1)
        chosen, after = self.act([blank], before, [np.random.default_rng(0)], explore=True)
        expected = {"action": (self.parts.context.action_dim,), **agent.records}
        found = {key: values.shape[1:] for key, values in chosen.items()}
        if found != {key: tuple(shape) for key, shape in expected.items()} or len(chosen["action"]) != 1:
            raise InputError(f"{name} must give the action and its `records`, {expected} a row, but gave {found}.")
        if [x.shape for x in tf.nest.flatten(before)] != [x.shape for x in tf.nest.flatten(after)]:
            raise InputError(f"{name} must return a state that is shaped like its initial_state.")
        graph = self.parts.traced[1, True][0]
        saved = variables.of_attributes(agent, agent.acting, "").values()
        unsaved = set(map(id, graph.variables)) - set(map(id, saved))
        if missing := [path for path, variable in variables.named(agent).items() if id(variable) in unsaved]:
            raise InputError(f"{name} reads {missing[0]}. Add that attribute's name to `acting`.")
        return graph

    def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> policy_step.PolicyStep:
        return self._policy_step(time_step, policy_state, not self.greedy, seed)

    def _policy_step(self, given: Any, state: Any, explore: bool, seed: Any = None) -> policy_step.PolicyStep:
        given, state = tf.nest.map_structure(tf.convert_to_tensor, (given, state))
        spec = self.time_step_spec.observation
        single = nest_utils.get_outer_rank(given.observation, spec) == 0
        observations, state = tf.nest.map_structure(
            lambda x, of: tf.reshape(x, [-1, *of.shape]), (given.observation, state), (spec, self.policy_state_spec)
        )
        rows = tf.shape(tf.nest.flatten(observations)[0])[0]
        first = tf.broadcast_to(given.step_type == time_step.StepType.FIRST, [rows])
        step = {"observation": observations, "reward": tf.broadcast_to(given.reward, [rows]), "first": first}

        def draw(name: str, shape: tuple[int, ...], kind: str) -> tf.Tensor:
            return getattr(tf.random, kind)([rows, *shape], seed=seed)

        chosen, state = self._choose(step, state, draw, explore)
        action, spaces = chosen["action"], self.parts.context.spaces
        if spaces.discrete:
            one_hots = tf.reshape(action, [-1, *self.action_spec.shape, spaces.action_dim // spaces.choices])
            action = tf.argmax(one_hots, axis=-1, output_type=tf.int32)
        return policy_step.PolicyStep(*tf.nest.map_structure(lambda x: x[0] if single else x, (action, state)))

    def _distribution(self, time_step: Any, policy_state: Any) -> policy_step.PolicyStep:
        if not self.has_distribution:
            raise NotImplementedError
        agent, observations = self.parts.agent, tf.nest.map_structure(tf.convert_to_tensor, time_step.observation)
        if nest_utils.get_outer_rank(observations, self.time_step_spec.observation) != 1:
            raise ValueError("`distribution` takes a batch of time steps. Add a leading axis.")
        if not (self.remembers or agent.observes):
            with contextlib.suppress(NotImplementedError):
                return policy_step.PolicyStep(agent.distribution(self.features(observations), self.parts.agent_steps()))
        action, state, _ = self._policy_step(time_step, policy_state, explore=False)
        return policy_step.PolicyStep(tfp.distributions.Deterministic(action), state)
