"""Plays an episode from an export, knowing only its manifest. Run as a script, by test_commands.py."""

import collections
import json
import sys
from pathlib import Path

import numpy as np
from dm_control import suite
from PIL import Image

folder = Path(sys.argv[1])
manifest = json.loads((folder / "manifest.json").read_text())
TimeStep = collections.namedtuple("TimeStep", manifest["policy"]["time_step"])
environment = suite.load(manifest["domain_name"], manifest["task_name"], {"random": int(sys.argv[2])})
rendering, spec = manifest["rendering"], manifest["observation"]
for name, value in rendering["model.vis.quality"].items():
    setattr(environment.physics.model.vis.quality, name, value)


def draw():
    size = (spec["height"] * rendering["supersample"], spec["width"] * rendering["supersample"])
    image = environment.physics.render(
        *size, rendering["camera_id"], render_flag_overrides=rendering["render_flag_overrides"]
    )
    return np.asarray(Image.fromarray(image).reduce(rendering["supersample"]))


environment.reset()
images, observations, actions, total = [draw()] * spec["frame_stack"], [], [], 0.0

import tensorflow as tf  # noqa: E402  (if TensorFlow 2.20 loads before Mesa, drawing crashes)

policy, encoder = (tf.saved_model.load(str(folder / name)) for name in ("policy", "encoder"))
for _ in range(manifest["environment"]["episode_length"] // manifest["action_repeat"]):
    observations.append(np.concatenate(images[-spec["frame_stack"] :], axis=-1))
    step = TimeStep(*(tf.zeros([1], dtype) for dtype in manifest["policy"]["time_step"].values()))
    actions.append(policy.action(step._replace(observation=tf.constant(observations[-1][None])), ()).action[0])
    total += sum(environment.step(actions[-1].numpy()).reward for _ in range(manifest["action_repeat"]))
    images.append(draw())
np.savez(
    folder / "played.npz",
    observations=observations,
    actions=actions,
    features=encoder(np.array(observations)),
    total=total,
)
assert not {"pisac", "tf_agents", "tensorflow_probability"} & sys.modules.keys()
