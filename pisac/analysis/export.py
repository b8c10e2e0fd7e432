"""`pisac export`: models that load without pisac, and a manifest of how to make their inputs."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import logging
from tf_agents.policies import policy_saver

from pisac.agent import variables
from pisac.agents.policy import Policy
from pisac.analysis import onnx_models
from pisac.analysis.stored import StoredRun, open_run
from pisac.config import sources
from pisac.config.settings import TARGET
from pisac.envs import dm_control_env
from pisac.errors import RunFailed, describe
from pisac.storage import ledger


def _save_encoder(encoder: Any, folder: str) -> None:
    """Saves the encoder as a function of a batch of observations, or of a single one."""
    shape, dtype = encoder.input_tensor_spec.shape, encoder.input_tensor_spec.dtype

    def encode(observation: tf.Tensor) -> tf.Tensor:
        return encoder(observation)[0] if len(observation.shape) > len(shape) else encoder(observation[None])[0][0]

    module = tf.Module()
    module.weights = list(variables.named(encoder).values())
    module.__call__ = tf.function(encode, autograph=False)
    module.__call__.get_concrete_function(tf.TensorSpec(shape, dtype, "observation"))
    batched = module.__call__.get_concrete_function(tf.TensorSpec([None, *shape], dtype, "observation"))
    tf.saved_model.save(module, folder, batched)


def _save_policy(policy: Policy, folder: str) -> None:
    policy.has_distribution = False  # A saved distribution would need TensorFlow Probability to load.
    saver = policy_saver.PolicySaver(policy)
    # The saver traces a batch. This adds a single time step, which needs no state if the policy has none.
    saver._policy.action.get_concrete_function(policy.time_step_spec, policy.policy_state_spec)
    if not policy.policy_state_spec:
        saver._policy.action.get_concrete_function(policy.time_step_spec)
    saver.save(folder)


def _manifest(run: StoredRun, frames: int) -> dict[str, Any]:
    s, record, spaces = run.settings, run.record, run.model.spaces
    manifest = {
        "updates" if s.episodes else "frames": frames,
        "observation": {
            "shape": record["observation_shape"],
            "dtype": "uint8",
            "height": s.frame_shape[0],
            "width": s.frame_shape[1],
            "grayscale": s.frame_shape[2] == 1,
            "grayscale_method": "Pillow's Image.convert('L'), applied last",
            "frame_stack": s.frame_stack,
            "stack_order": "oldest first, joined on the channel axis; an episode's first image fills the stack",
        },
        "encoder": {
            "call": "tf.saved_model.load('encoder')(observations)",
            "feature_dim": run.model.encoders.feature_dim,
        },
        "inputs": s.inputs,
    }
    if s.inputs != "pixels":
        manifest["state"] = {
            "shape": [record["state_size"]],
            "dtype": "float32",
            "method": "the task's own observation, flattened: its entries in order, or those of state_keys",
            "note": "With inputs of 'both', the policy's observation is a dict of 'pixels' and 'state'.",
        }
    if not s.has_encoder:
        del manifest["encoder"]
    if record["kind"] == "pretrain":
        return manifest
    loader = "pisac.gym_env.load." if s.on_gymnasium else "pisac.dm_control_env.load."
    stored = sources.read_stored(run.folder.config)
    environment = {key.removeprefix(loader): value for key, value in stored.items() if key.startswith(loader)}
    if s.on_gymnasium:
        with contextlib.closing(run.environment()) as made:
            simulator: Any = made.simulator
        rendering: dict[str, Any] = {"method": "env.render(), resized with Pillow's BOX filter"}
        if simulator.image_keys:
            rendering["method"] = "these entries of the observation in a grid, each resized with Pillow's BOX filter"
            rendering["entries"] = simulator.image_keys
        if simulator.is_atari:
            rendering["method"] = "the maximum of the last two screens at frameskip=1, resized with Pillow's BOX filter"
    else:
        plain, camera = s.render_quality != "full", environment.get("camera_id")
        rendering = {
            "method": "physics.render() at supersample times the size, then Pillow's Image.reduce(supersample)",
            "camera_id": dm_control_env.camera_of(s.domain_name) if camera is None else camera,
            "supersample": environment["supersample"],
            "render_flag_overrides": {"shadow": False, "reflection": False} if plain else {},
            "model.vis.quality": dm_control_env.VISUAL_QUALITY[s.render_quality],
        }
    policy, action = run.model.policy, {"minimum": record["action_minimum"], "maximum": record["action_maximum"]}
    if spaces.discrete:
        action = {"discrete": spaces.action_dim // spaces.choices, "dtype": "int32", "note": "Numbered from 0."}
    return manifest | {
        "domain_name": s.domain_name,
        "task_name": s.task_name,
        "environment": environment,
        "distractor": stored[f"{TARGET}.distractor"],
        "rendering": rendering,
        "action_repeat": s.action_repeat,
        "action": action | {"shape": list(policy.action_spec.shape)},
        "policy": {
            "call": "action, state, _ = tf.saved_model.load('policy').action(TimeStep(...), state), which is greedy",
            "state": "policy.get_initial_state(batch_size), and then what `action` returned. step_type 0 resets it.",
            "has_state": bool(policy.policy_state_spec),
            "time_step": {"step_type": "int32", "reward": "float32", "discount": "float32", "observation": "uint8"},
            "fields": {name: record["fields"][name] for name in policy.parts.agent.observes if name in spaces.fields},
            "note": "TimeStep is a namedtuple, batched or not. With any `fields`, the observation is a dict.",
        },
    }


def _saved_models(policy: Policy, manifest: dict[str, Any]) -> dict[str, bytes]:
    """The files of the models that the manifest describes."""
    with tempfile.TemporaryDirectory() as staging:
        try:
            if "encoder" in manifest:
                _save_encoder(policy.encoder, f"{staging}/encoder")
            if "policy" in manifest:
                _save_policy(policy, f"{staging}/policy")
        except tf.errors.OpError as error:
            raise RunFailed(f"Cannot write the export in {tempfile.gettempdir()}: {describe(error)}") from error
        saved = [path for path in Path(staging).rglob("*") if path.is_file()]
        return {path.relative_to(staging).as_posix(): path.read_bytes() for path in saved}


def _onnx_files(policy: Policy, manifest: dict[str, Any]) -> dict[str, bytes]:
    """The same in ONNX. The manifest's entries for the models become their inputs and outputs."""
    models = {}
    if "encoder" in manifest:
        models["encoder"] = onnx_models.of_encoder(policy.encoder)
    if "policy" in manifest:
        models["policy"] = onnx_models.of_policy(policy)
    for name, model in models.items():
        manifest[name] = {"file": f"{name}.onnx", **onnx_models.signature(model)}
    if "policy" in manifest and policy.policy_state_spec:
        manifest["policy"]["note"] = (
            "At an episode's first step, give first=True and zeros as each memory_N. Then give it next_memory_N."
        )
    return {f"{name}.onnx": model.SerializeToString() for name, model in models.items()}


def write(root: Path, out: Path, snapshot: int | None, trust: bool = False, onnx: bool = False) -> Path:
    """Exports a run, and returns the manifest's path. Pretraining has no policy, and a state may need no encoder."""
    logging.set_verbosity(logging.ERROR)  # SavedModel warns of every function that it renames.
    with open_run(root, trust=trust) as run:
        manifest = _manifest(run, run.load(snapshot))
        contents = (_onnx_files if onnx else _saved_models)(run.model.policy, manifest)
    contents["manifest.json"] = (json.dumps(manifest, indent=2, default=str) + "\n").encode()
    ledger.write_output("export", out, contents)
    return out / "manifest.json"
