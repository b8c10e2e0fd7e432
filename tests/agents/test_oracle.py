"""The update that training runs, against numbers from the authors' release."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf
from helpers import FIXTURES, TWO_LAYERS, tiny_model

from pisac.agent import variables
from pisac.data.batch import Batch
from pisac.encoders import conv

TOLERANCE = {"rtol": 1e-4, "atol": 2e-4}
LOSSES = {"critic": "Losses/critic_loss", "actor": "Losses/actor_loss", "alpha": "Losses/alpha_loss", "ceb": "CEB/Loss"}
RENAMES = [
    (r"(conv|frn)(\d)", r"convs/\2"),
    (r"^encoder", "forward_encoder"),
    (r"_head/dense2", "_head/last"),
    (r"actor/dense2", "actor/projection/dense"),
    (r"(_head|actor)/dense(\d)", r"\1/hidden/\2"),
    (r"critic(\d)/dense(\d)", lambda match: f"critics/{int(match[1]) - 1}/joint/{match[2]}"),
    (r"^(backward_encoder|\w+_head)", r"objectives/CEB/\1"),
    (r"^(actor|critics|target_critics|log_alpha)", r"agent/\1"),
]


def section(oracle, prefix):
    found = {}
    for key in oracle:
        if key.startswith(prefix):
            name = key.removeprefix(prefix)
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            found[name] = oracle[key]
    return found


def make_learner(oracle, extra):
    settings = json.loads(str(oracle["settings"]))
    rate, epsilon = settings.pop("learning_rate"), settings.pop("adam_epsilon")
    bounds = {"minimum": settings.pop("action_minimum"), "maximum": settings.pop("action_maximum")}
    of_ceb = ("loss_weight", "forward_smoothing_weight", "smooth_mode", "temperature", "ood_log_density")
    owners = dict.fromkeys(of_ceb, "ceb_task.CEB.") | {
        "scale": "encoders.MVNormalDiagParamHead.",
        "heuristic_target_entropy_type": "pisac.sac_agent.SacAgent.",
    }
    settings |= dict.fromkeys(
        ["feature_lr", "actor_learning_rate", "critic_learning_rate", "alpha_learning_rate"], rate
    )
    assignments = [f"{owners.get(name, '')}{name}={value!r}" for name, value in settings.items()]
    learner = tiny_model(*TWO_LAYERS, *assignments, "summarize_grads_and_vars=True", *extra, **bounds).learner
    for optimizer in learner.optimizers.values():
        optimizer.epsilon = epsilon
    learner.noise = lambda name, shape: tf.gather(
        np.stack([oracle[f"update{n}/noise/{name.removeprefix('CEB/')}"] for n in range(3)]), learner.step
    )
    return learner


def make_batch(oracle, number, row):
    data = {key.rpartition("/")[2]: oracle[key] for key in oracle if key.startswith(f"update{number}/batch/")}
    window = {
        "action": np.pad(data["actions"], [(0, 0), (0, 1), (0, 0)]),
        "reward": data["rewards"],
        "discount": data["discount"][:, None].repeat(4, axis=1),
    }
    images = {view: data[view] for view in row.views}
    return Batch(row, images, window, np.ones((8, 4), bool), np.zeros(8, bool), np.zeros(8, np.int32))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("default", "chunks"),
        pytest.param("options", "chunks", marks=pytest.mark.slow),
        ("default", "graph"),
        ("options", "eager"),
        pytest.param("options", "xla", marks=pytest.mark.slow),
    ],
)
def test_three_updates_match_the_release(name, mode, monkeypatch):
    if mode == "chunks":
        monkeypatch.setattr(conv, "_CHUNK_BYTES", 2 * 4 * 7 * 7 * 4)  # Two images at a time.
    oracle = dict(np.load(FIXTURES / "oracle" / f"{name}.npz"))
    learner = make_learner(oracle, {"eager": ["use_tf_functions=False"], "xla": ["use_xla=True"]}.get(mode, []))
    weights = {key: v for key, v in variables.named(learner).items() if not key.startswith(("optimizers/", "step"))}
    variables.assign(weights, section(oracle, "before/"))

    for number in range(3):
        report = learner.update(make_batch(oracle, number, learner.row))
        for loss, tag in LOSSES.items():
            np.testing.assert_allclose(
                report.metrics[tag], oracle[f"update{number}/loss/{loss}"], **TOLERANCE, err_msg=tag
            )
        if number == 0:
            expected = {
                f"{loss.replace('ceb', 'objectives')}/{key}": gradient
                for loss in LOSSES
                for key, gradient in section(oracle, f"update0/gradient/{loss}/").items()
            }
            assert report.gradients.keys() == expected.keys()
            for key, gradient in expected.items():
                np.testing.assert_allclose(report.gradients[key], gradient, **TOLERANCE, err_msg=key)

    for key, expected_weight in section(oracle, "after/").items():
        np.testing.assert_allclose(weights[key].numpy(), expected_weight, **TOLERANCE, err_msg=key)
