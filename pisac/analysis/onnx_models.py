"""The encoder and the greedy policy as ONNX models, whose inputs and outputs are flat and named."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tf_agents.trajectories import time_step

from pisac.agents.policy import Policy
from pisac.errors import InputError, require

_OPSET = 17


def of_encoder(encoder: Any) -> Any:
    """Takes the stacked images as 'pixels', or the 'state', and gives 'features'."""
    spec = encoder.input_tensor_spec
    return _convert("encoder", lambda inputs: {"features": encoder(inputs[spec.name])[0]}, {spec.name: spec})


def of_policy(policy: Policy) -> Any:
    """Takes the observation's entries by name, and gives 'action'.

    A policy with a state also takes 'first', which resets it, and each 'memory_N', and gives each 'next_memory_N'.
    """
    observation_spec = policy.time_step_spec.observation
    is_dict = isinstance(observation_spec, dict)
    observed = observation_spec if is_dict else {observation_spec.name: observation_spec}
    memory = {f"memory_{index}": spec for index, spec in enumerate(tf.nest.flatten(policy.policy_state_spec))}
    specs = observed | memory
    if memory:
        specs["first"] = tf.TensorSpec([], tf.bool)
    if "reward" in policy.parts.agent.observes:
        specs["reward"] = tf.TensorSpec([])

    def act(inputs: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        observation = {name: inputs[name] for name in observed} if is_dict else inputs[observation_spec.name]
        zeros = tf.zeros(tf.shape(tf.nest.flatten(observation)[0])[:1])
        step_type = tf.where(inputs.get("first", zeros > 0), time_step.StepType.FIRST, time_step.StepType.MID)
        step = time_step.TimeStep(step_type, inputs.get("reward", zeros), zeros + 1, observation)
        state = tf.nest.pack_sequence_as(policy.policy_state_spec, [inputs[name] for name in memory])
        action, next_state, _ = policy.action(step, state)
        return {"action": action} | {f"next_{name}": x for name, x in zip(memory, tf.nest.flatten(next_state))}

    return _convert("policy", act, specs)


def signature(model: Any) -> dict[str, dict[str, dict[str, Any]]]:
    """The shape and type of each of a model's inputs and outputs, for the manifest. None is the batch's size."""
    dtype_of = require("onnx", "onnx").helper.tensor_dtype_to_np_dtype

    def describe(tensor: Any) -> dict[str, Any]:
        return {"shape": [dim.dim_value or None for dim in tensor.shape.dim], "dtype": dtype_of(tensor.elem_type).name}

    sides = {"inputs": model.graph.input, "outputs": model.graph.output}
    return {side: {value.name: describe(value.type.tensor_type) for value in values} for side, values in sides.items()}


def _convert(name: str, function: Callable[[dict], dict], specs: dict[str, tf.TensorSpec]) -> Any:
    """Converts a function of named batches. `specs` describe one row of each."""
    tf2onnx, onnx = require("tf2onnx", "onnx"), require("onnx", "onnx")
    tf2onnx.logging.set_level(tf2onnx.logging.CRITICAL)
    batched = [tf.TensorSpec([None, *spec.shape], spec.dtype, key) for key, spec in specs.items()]
    traced = tf.function(lambda *tensors: function(dict(zip(specs, tensors))), autograph=False)
    model, _ = tf2onnx.convert.from_function(traced, batched, opset=_OPSET)
    if unknown := {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)}:
        raise InputError(
            f"The {name} uses TensorFlow's {', '.join(sorted(unknown))}, which ONNX lacks. Export it without --format."
        )
    return model
