"""`pisac export`: SavedModels that load with TensorFlow alone, and a manifest of how to make their inputs."""

import json
import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import policy_saver

from pisac.agent import variables
from pisac.analysis.stored import StoredRun, open_run
from pisac.config import sources
from pisac.envs import dm_control_env
from pisac.errors import InputError
from pisac.storage import run_dir

_MODELS = ("policy", "encoder")


class _Encoder(tf.Module):
    def __init__(self, encoder: Any, shape: list[int]) -> None:
        super().__init__()
        self.weights = list(variables.named(encoder).values())
        signature = [tf.TensorSpec([None, *shape], tf.uint8, "observation")]
        self.__call__ = tf.function(
            lambda observation: encoder(observation)[0], input_signature=signature, autograph=False
        )


def _manifest(run: StoredRun, frames: int) -> dict[str, Any]:
    s, record = run.settings, run.record
    manifest = {
        "frames": frames,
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
        "encoder": {"call": "tf.saved_model.load('encoder')(observations)", "feature_dim": s.conv_feature_dim},
    }
    if record["kind"] != "train":
        return manifest
    loader = "pisac.gym_env.load." if s.domain_name == "gym" else "pisac.dm_control_env.load."
    stored = sources.read_stored(run.folder.config)
    environment = {key.removeprefix(loader): value for key, value in stored.items() if key.startswith(loader)}
    if s.domain_name == "gym":
        rendering: dict[str, Any] = {"method": "env.render(), resized with Pillow's BOX filter"}
    else:
        plain = s.render_quality == "plain"
        rendering = {
            "method": "physics.render() at supersample times the size, then Pillow's Image.reduce(supersample)",
            "camera_id": dm_control_env.camera_of(s.domain_name),
            "supersample": environment["supersample"],
            "render_flag_overrides": {"shadow": False, "reflection": False} if plain else {},
            "model.vis.quality": {"offsamples": 0, "shadowsize": 0} if plain else {},
        }
    return manifest | {
        "domain_name": s.domain_name,
        "task_name": s.task_name,
        "environment": environment,
        "distractor": s.distractor,
        "rendering": rendering,
        "action_repeat": s.action_repeat,
        "action": {"minimum": record["action_minimum"], "maximum": record["action_maximum"]},
        "policy": {
            "call": "tf.saved_model.load('policy').action(TimeStep(...), ()).action, which is the greedy action",
            "time_step": {"step_type": "int32", "reward": "float32", "discount": "float32", "observation": "uint8"},
            "note": "TimeStep is a namedtuple of these fields, each a batch. Only the observation is read.",
        },
    }


def write(root: Path, out: Path, snapshot: int | None) -> Path:
    """Returns the manifest's path. A pretraining run has only an encoder."""
    manifest = out / "manifest.json"
    if not manifest.exists() and any((out / name).exists() for name in _MODELS):
        raise InputError(f"{out} holds a 'policy' or 'encoder' that is not an export. Choose another folder.")
    logging.getLogger("absl").setLevel(logging.ERROR)  # SavedModel warns of every function that it renames.
    with open_run(root) as run:
        frames = run.load(snapshot)
        with tempfile.TemporaryDirectory(dir=run_dir.make_output_folder(out)) as staging:
            tf.saved_model.save(
                _Encoder(run.model.policy.encoder, run.record["observation_shape"]), f"{staging}/encoder"
            )
            if run.record["kind"] == "train":
                policy_saver.PolicySaver(run.model.policy).save(f"{staging}/policy")
            run_dir.write_text(manifest, json.dumps(_manifest(run, frames), indent=2, default=str) + "\n")
            for name in _MODELS:
                shutil.rmtree(out / name, ignore_errors=True)
                if Path(staging, name).exists():
                    Path(staging, name).rename(out / name)
    return manifest
