"""Exports in ONNX give the run's own features and actions."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import QUICK_CONFIG, pisac_command, train
from tf_agents.trajectories import time_step

import pisac
from pisac import seeds


def test_onnxruntime_alone_plays_the_episode_of_a_run_with_memory(tmp_path, capfd):
    settings = ("num_frames=240", "initial_feature_step=0", "Recurrent.length=4", "Recurrent.burn_in=0")
    folder = train(tmp_path / "run", *settings, configs=(QUICK_CONFIG, "recurrent"), task="gym:Pendulum-v1")
    capfd.readouterr()
    assert pisac_command("export", folder, "--out", tmp_path, "--format", "onnx") == 0
    assert capfd.readouterr() == (f"Exported. {tmp_path / 'manifest.json'} says how to make the inputs.\n", "")

    seed = seeds.derive(seeds.derive(3, "evaluation episode", 240, 0), 0)
    subprocess.run([sys.executable, Path(__file__).with_name("play_onnx.py"), tmp_path, str(seed)], check=True)
    played, policy = np.load(tmp_path / "played.npz"), pisac.load_policy(folder)
    assert played["total"] == pytest.approx(pisac.load_results(folder).eval["return"][0], rel=1e-3)
    state = policy.get_initial_state(None)
    for observation, action in zip(played["observations"], played["actions"]):
        expected, state, _ = policy.action(time_step.transition(observation, 0.0), state)
        np.testing.assert_allclose(action, expected, atol=1e-4)
    np.testing.assert_allclose(played["features"], policy.encoder(played["observations"])[0], atol=1e-4)


def test_the_papers_encoder_and_a_policy_without_memory_need_only_pixels(reference, tmp_path):
    assert pisac_command("export", reference, "--out", tmp_path, "--format", "ONNX") == 0
    pixels = np.random.default_rng(0).integers(0, 256, (3, 24, 24, 9), np.uint8)
    (actions,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], {"pixels": pixels})
    expected = pisac.load_policy(reference).action(time_step.restart(pixels, 3)).action
    np.testing.assert_allclose(actions, expected, atol=1e-4)
