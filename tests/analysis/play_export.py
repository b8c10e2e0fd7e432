"""Plays an episode from an export, knowing only its manifest. Run as a script, by test_commands.py."""

import collections
import functools
import json
import multiprocessing
import sys
from pathlib import Path

import numpy as np
from PIL import Image

folder = Path(sys.argv[1])
manifest = json.loads((folder / "manifest.json").read_text())
TimeStep = collections.namedtuple("TimeStep", manifest["policy"]["time_step"])


@functools.cache
def load(name):
    import tensorflow as tf

    model = tf.saved_model.load(str(folder / name))
    assert not {"pisac", "tf_agents", "tensorflow_probability"} & sys.modules.keys()
    return model


def act(observation):
    step = TimeStep(*(np.zeros(1, dtype) for dtype in manifest["policy"]["time_step"].values()))
    return load("policy").action(step._replace(observation=observation[None]), ()).action[0].numpy()


def encode(observations):
    return load("encoder")(np.array(observations)).numpy()


# TensorFlow 2.20 and Mesa each bring an LLVM, and the two crash or hang in one process.
models = multiprocessing.get_context("fork").Pool(1)
from dm_control import suite  # noqa: E402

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
for _ in range(manifest["environment"]["episode_length"] // manifest["action_repeat"]):
    observations.append(np.concatenate(images[-spec["frame_stack"] :], axis=-1))
    actions.append(models.apply(act, [observations[-1]]))
    total += sum(environment.step(actions[-1]).reward for _ in range(manifest["action_repeat"]))
    images.append(draw())
np.savez(
    folder / "played.npz",
    observations=observations,
    actions=actions,
    features=models.apply(encode, [observations]),
    total=total,
)
