"""eval, inspect, export, pretrain and the loaders."""

import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK_CONFIG, contents, pisac_command, record, rows, run_command, tiny_config, train, wait_until
from PIL import Image
from tf_agents.trajectories import time_step

import pisac
from pisac import seeds
from pisac.analysis import probes
from pisac.storage import run_dir
from pisac.training import build


def returns_at(path, frames):
    return [float(row["return"]) for row in rows(path) if row["frames"] == str(frames)]


def encoder_weights(run, part="forward_encoder"):
    return np.load(max((run / "checkpoints").iterdir()))[f"variables/{part}/convs/0/kernel"]


def test_eval_repeats_the_figure_in_eval_csv_and_films_larger(reference, tmp_path, capsys):
    assert pisac_command("eval", reference, "--snapshot=600", "--out", tmp_path, "--video", tmp_path / "new/a.gif") == 0
    expected = returns_at(reference / "eval.csv", 600)
    assert f"600 frames: return {np.mean(expected):.3f} ± {np.std(expected):.3f}" in capsys.readouterr().out
    assert Image.open(tmp_path / "new/a.gif").size == (320, 320)
    assert pisac_command("eval", reference, "--snapshot=7") == 2
    assert "It has: 600, 1200" in capsys.readouterr().err


def test_eval_refuses_a_setting_that_changes_the_networks_or_does_not_exist(reference, tmp_path, capsys):
    for setting, message in (("frame_stack=2", "does not fit the networks"), ("Backgruond.folder=x", "gin knows no")):
        assert pisac_command("eval", reference, "--set", setting, "--out", tmp_path) == 2
        assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_run_that_was_trained_under_a_distractor_can_be_evaluated_clean_or_stronger(reference, tmp_path, capsys):
    run = shutil.copytree(reference, tmp_path / "run")
    (run / "config.gin").write_text(
        (run / "config.gin").read_text().replace("distractor = None", "distractor = 'noise'")
    )
    clean = f"return {pisac.load_results(run).final_return:.3f} "
    assert pisac_command("eval", run, "--distractor=NONE", "--distractor=noise", "--set=distractor_strength=2") == 0
    first, second = (line for line in capsys.readouterr().out.splitlines() if "frames: return" in line)
    assert (clean in first, first.endswith("under none"), clean in second, "noise_strength=2" in second) == (
        True,
        True,
        False,
        True,
    )


@pytest.mark.slow
def test_watch_follows_a_run_until_it_ends_and_goes_on_where_it_left_off(reference, tmp_path, capsys):
    run = shutil.copytree(reference, tmp_path / "run")
    last = (run / "snapshots/000001200.npz").rename(tmp_path / "later.npz")
    training = threading.Event()

    def train_on():
        with run_dir.RunDir(run).lock():
            training.set()
            wait_until((run / "watch.csv").exists)
            last.rename(run / "snapshots/000001200.npz")

    threading.Thread(target=train_on).start()
    training.wait()
    assert pisac_command("eval", run, "--watch") == 0
    assert pisac_command("eval", run, "--watch") == 0
    assert capsys.readouterr().out.count("frames: return") == 2
    for frames in (600, 1200):
        assert returns_at(run / "watch.csv", frames) == returns_at(run / "eval.csv", frames)
    assert pisac_command("eval", run, "--watch", "--distractor=background") == 0
    assert returns_at(run / "watch_background.csv", 600) != returns_at(run / "watch.csv", 600)


def test_an_export_plays_the_runs_own_episode_without_pisac(reference, tmp_path):
    exported = run_command("export", reference, "--out", tmp_path)
    assert (exported.returncode, exported.stdout.count("\n"), exported.stderr) == (0, 1, "")
    seed = seeds.derive(seeds.derive(3, "evaluation episode", 1200, 0), 0)
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("play_export.py"), tmp_path, str(seed)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    played = np.load(tmp_path / "played.npz")
    assert played["total"] == pytest.approx(returns_at(reference / "eval.csv", 1200)[0], rel=1e-3)
    steps = time_step.restart(played["observations"], batch_size=30)
    np.testing.assert_allclose(played["actions"], pisac.load_policy(reference).action(steps).action, atol=1e-5)
    np.testing.assert_allclose(played["features"], pisac.load_encoder(reference)(played["observations"])[0], atol=1e-5)
    assert not np.allclose(
        played["actions"], pisac.load_policy(reference, greedy=False).action(steps).action, atol=1e-3
    )


def test_inspect_writes_one_self_contained_page_even_before_the_first_snapshot(reference, tmp_path):
    run = shutil.copytree(reference, tmp_path / "<run>", ignore=shutil.ignore_patterns("snapshots"))
    before = contents(run)
    assert pisac_command("inspect", run, "--out", tmp_path / "out") == 0
    html = (tmp_path / "out/index.html").read_text()
    assert len(re.findall("<h2>", html)) == 8 and html.count('class="stop"') == 4
    assert set(re.findall(r'(?:src|href)="(.{5})', html)) == {"data:"}
    assert "<run>" not in html and "image/gif" in html and "The true future comes first" in html
    scores = rows(tmp_path / "out/probes.csv")
    assert [row["target"] for row in scores] == ["position", "velocity", "reward"]
    assert scores[0]["trained_r2"] != scores[0]["untrained_r2"]
    assert {path.parent.name for path, _ in contents(run).items() ^ before.items()} == {"measurements"}


def test_a_probe_gets_more_episodes_where_they_end_early():
    with tiny_config("domain_name=gym", "task_name='fields:Recall-v0'", "inputs=state", "action_repeat=1") as active:
        environment = build.environment(active.settings)
        model = build.model(active.settings, environment.spaces)
        replay, _, held_out = probes.roll_out(environment, model, active.settings, show=lambda *_: None)
    assert replay.steps == 96 * 4 and held_out.mean() == pytest.approx(1 / 3)


def test_a_probe_is_scored_on_held_out_rows():
    generator = np.random.default_rng(0)
    features, held_out = generator.normal(size=(120, 50)), np.arange(120) >= 80
    assert probes.linear_probe(features, 3 * features[:, :2] + 5, held_out).min() > 0.999
    assert probes.linear_probe(features, generator.normal(size=(120, 4)), held_out).max() < 0


def test_saliency_lights_up_what_the_encoder_reads():
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    heat = probes.saliency(lambda images: images[:, 4:7, 24:27].reshape(len(images), -1) / 255, image)
    assert np.abs(np.unravel_index(heat.argmax(), heat.shape) - np.array([5, 25])).max() <= 2


def test_pretraining_learns_resumes_exactly_and_starts_another_tasks_frozen_encoder(quick_run, tmp_path, capsys):
    def pretrain(name, updates):
        settings = (
            f"--config={QUICK_CONFIG}",
            "--seed=0",
            "--set=feature_lr=0.003",
            f"--set=initial_feature_step={updates}",
        )
        return pisac_command("pretrain", quick_run, "--root_dir", tmp_path / name, *settings)

    assert pretrain("none", 0) == 2
    assert [pretrain("whole", 100), pretrain("parts", 50), pretrain("parts", 100)] == [0, 0, 0]
    log = rows(tmp_path / "whole/train.csv")
    assert log == rows(tmp_path / "parts/train.csv")
    assert float(log[-1]["CEB/Loss"]) < float(log[0]["CEB/Loss"])
    assert f"Held-out loss: {float(log[-1]['HeldOut/Loss']):.4f} after 100 updates" in capsys.readouterr().out
    assert pisac_command("eval", tmp_path / "whole") == 2

    reuse = (f"init_encoder_from={tmp_path / 'whole'}", "freeze_encoder=True", "num_frames=240")
    frozen = train(tmp_path / "frozen", *reuse, task="gym:Pendulum-v1")
    assert record(frozen)["gradient_steps"] == 20
    for part in ("forward_encoder", "target_encoder", "objectives/CEB/backward_encoder"):
        np.testing.assert_array_equal(encoder_weights(frozen, part), encoder_weights(tmp_path / "whole"))
    with pytest.raises(pisac.InputError, match=r"'convs/0/kernel' is \(3, 3, 6, 4\) here and \(3, 3, 9, 4\) there"):
        train(tmp_path / "other", *reuse, "frame_stack=2")
    assert not (tmp_path / "other").exists()


@pytest.mark.slow
def test_eval_keeps_the_results_of_two_runs_of_one_name_apart_and_of_one_refusal_among_them(quick_run, tmp_path):
    runs = [shutil.copytree(quick_run, tmp_path / place / "runs/x") for place in "abc"]
    text = (runs[2] / "config.gin").read_text()
    (runs[2] / "config.gin").write_text(text.replace("frame_stack = 3", "frame_stack = 2"))
    options = ("--distractor=noise", "--out", tmp_path / "evals")
    assert [pisac_command("eval", run, *options) for run in runs[:2]] == [0, 0]
    assert len(list(tmp_path.glob("evals/*/measurements/*.json"))) == 2
    # Status 2 would promise that nothing was written.
    assert pisac_command("eval", *runs[1:], "--episodes=1", *options) == 1


def test_eval_plays_again_when_a_picture_has_changed(reference, tmp_path):
    options = ("--distractor=background", f"--set=Background.folder={tmp_path}/bg", "--episodes=1", "--out", tmp_path)
    (tmp_path / "bg").mkdir()
    for colour in ("red", "blue", "red"):
        Image.new("RGB", (4, 4), colour).save(tmp_path / "bg/a.png")
        assert pisac_command("eval", reference, *options) == 0
    red, blue = (json.loads(path.read_text())["values"] for path in tmp_path.glob("*/measurements/*.json"))
    assert red != blue


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_two_runs_are_inspected_side_by_side_and_reported_with_their_conditions_and_probes(quick_run, tmp_path):
    runs = [shutil.copytree(quick_run, tmp_path / "runs" / name) for name in "ab"]
    assert pisac_command("eval", runs[0], "--distractor=none", "--distractor=noise") == 0
    assert pisac_command("inspect", *runs, "--out", tmp_path / "pages") == 0
    html = (tmp_path / "pages/index.html").read_text()
    assert html.count('<div class="run">') == 2 * html.count("<h2>") > 0
    assert pisac_command("report", runs[0], "--out", tmp_path / "report") == 0
    tables = (tmp_path / "report/tables.md").read_text()
    assert (
        f"| none | noise |\n|---|---|---|\n| pisac | {pisac.load_results(quick_run).final_return:.1f} (1) |" in tables
    )
    assert "| method | reward |" in tables
