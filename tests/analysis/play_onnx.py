"""Plays an episode of a Gymnasium task from an ONNX export and its manifest alone. Run as a script, by test_onnx.py."""

import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
from PIL import Image

folder, seed = Path(sys.argv[1]), int(sys.argv[2])
manifest = json.loads((folder / "manifest.json").read_text())
policy, encoder = (onnxruntime.InferenceSession(folder / manifest[name]["file"]) for name in ("policy", "encoder"))
environment, spec = gymnasium.make(manifest["task_name"], render_mode="rgb_array"), manifest["observation"]


def draw():
    return np.asarray(Image.fromarray(environment.render()).resize((spec["width"], spec["height"]), Image.BOX))


environment.reset(seed=seed)
inputs = {name: np.zeros([1, *of["shape"][1:]], of["dtype"]) for name, of in manifest["policy"]["inputs"].items()}
images, observations, actions, total = [draw()] * spec["frame_stack"], [], [], 0.0
for step in range(manifest["environment"]["episode_length"] // manifest["action_repeat"]):
    observations.append(np.concatenate(images[-spec["frame_stack"] :], axis=-1))
    inputs |= {"pixels": observations[-1][None], "first": np.array([step == 0])}
    outputs = dict(zip(manifest["policy"]["outputs"], policy.run(None, inputs)))
    actions.append(outputs.pop("action")[0])
    inputs |= {name.removeprefix("next_"): memory for name, memory in outputs.items()}
    total += sum(environment.step(actions[-1])[1] for _ in range(manifest["action_repeat"]))
    images.append(draw())
assert not {"pisac", "tensorflow"} & sys.modules.keys()
(features,) = encoder.run(["features"], {"pixels": np.array(observations)})
np.savez(folder / "played.npz", observations=observations, actions=actions, features=features, total=total)
