"""Runs of format 1, stored by the first release, go on with the numbers that it gave.

They get its random streams, which have changed since.
Each goes on for fewer updates than the replay's lag, so its batches hold stored images only, whatever the renderer.
"""

import json
import shutil

import numpy as np
import pytest
from helpers import FIXTURES, rows
from tf_agents.trajectories import time_step

import pisac
from pisac import cli, seeds
from pisac.data import dataset

STORED = FIXTURES / "stored"
EXPECTED = json.loads((STORED / "expected.json").read_text())
OBSERVATIONS = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 9), np.uint8)
TOLERANCE = {"rel": 2e-3, "abs": 2e-4}


@pytest.fixture(autouse=True)
def first_releases_streams(monkeypatch):
    def steps(sampler, number):
        end = sampler.collected_before(max(0, number - dataset.LAG)) - (sampler.row.steps - 1)
        return seeds.generator(sampler.seed, "sampling", number).integers(
            max(0, end - sampler.capacity), end, sampler.row.rows
        )

    derive = seeds.derive
    monkeypatch.setattr(dataset.Sampler, "steps", steps)
    monkeypatch.setattr(seeds, "derive", lambda seed, *keys: derive(seed, *("z" if k == "CEB/z" else k for k in keys)))


def extend(name, tmp_path, *arguments):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    before = rows(folder / "train.csv")
    assert cli.main([*map(str, arguments), f"--config={folder / 'config.gin'}", f"--root_dir={folder}"]) == 0
    after = rows(folder / "train.csv")
    assert after[: len(before)] == before
    assert len(after) == len(before) + 2
    for row, expected in zip(after[len(before) :], EXPECTED[name]["rows"]):
        assert {tag: float(row[tag]) for tag in expected} == pytest.approx(expected, **TOLERANCE)
    return folder


@pytest.mark.parametrize("name", ["plain", "shared", pytest.param("generative", marks=pytest.mark.slow)])
def test_a_stored_run_resumes_with_its_losses_and_actions(name, tmp_path):
    folder = extend(name, tmp_path, "train", "--frames=440")
    for frames, expected in EXPECTED[name]["actions"].items():
        actions = pisac.load_policy(folder, int(frames)).action(time_step.restart(OBSERVATIONS, batch_size=3)).action
        assert actions.numpy() == pytest.approx(np.array(expected), **TOLERANCE)


def test_stored_pretraining_resumes_with_its_losses_and_features(tmp_path):
    folder = extend("pretraining", tmp_path, "pretrain", STORED / "plain", "--set=initial_feature_step=30")
    features, _ = pisac.load_encoder(folder)(OBSERVATIONS)
    assert features.numpy() == pytest.approx(np.array(EXPECTED["pretraining"]["features"]), rel=2e-3, abs=2e-3)
