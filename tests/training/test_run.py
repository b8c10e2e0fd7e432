"""Whole runs: what they write, and what they depend on."""

import sys

import gin
import numpy as np
import pytest
from helpers import board_points, hparams_session, outputs, record, rows, run_command, train, train_debug
from PIL import Image, ImageSequence

import pisac
from pisac.config import tasks
from pisac.storage import checkpoints

SCALARS = {
    "Losses": "critic_loss actor_loss alpha_loss",
    "CEB": "Loss Beta Iyz Ixz_y Ixz_y_1 Iyz_1 Hz_x Hz_y accuracy z logits",
    "Eval": "AverageReturn ReturnStddev AverageEpisodeLength ReturnHistogram",
    "Train": "AverageReturn LatestReturn AverageEpisodeLength NumberOfEpisodes EnvironmentSteps",
    "SAC": "alpha entropy q td_error td_errors saturated_actions",
    "PixelDecoder": "loss y0 recon_y0 recon_y0_diff",
    "ceb": "x0 x1 y0 y1 similarity",
    "replay": "filtered random_crops",
    "Encoder": "effective_rank",
    "GradientNorms": "critic actor objectives",
    "Eval_vs_Seconds": "AverageReturn",
    "Eval_vs_GradientSteps": "AverageReturn",
    "Pretraining": "CEB/Iyz",
    "gin": "config",
}
SMALL = {
    "frame_shape": (24, 24, 3),
    "render_quality": "plain",
    "batch_size": 4,
    "initial_collect_steps": 10,
    "num_env_steps": 14,
    "log_env_interval": 7,
    "num_eval_episodes": 1,
    "learn_ceb": False,
    "image_summary_interval": 0,
    "actor_fc_layers": (8,),
    "critic_joint_fc_layers": (8,),
    "use_tf_functions": False,
}


def test_the_folder_holds_the_documented_files(reference):
    assert (reference / "eval.csv").read_text().startswith("frames,agent_steps,gradient_steps,episode,return,seconds\n")
    assert (reference / "train.csv").read_text().startswith("frames,agent_steps,gradient_steps,seconds,")
    counters = [tuple(map(int, list(row.values())[:4])) for row in rows(reference / "eval.csv")]
    assert counters == [(4 * step, step, step - 40, episode) for step in (75, 150, 225, 300) for episode in (0, 1)]
    assert [int(row["frames"]) for row in rows(reference / "train.csv")] == list(range(100, 1201, 100))
    assert sorted(path.name for path in (reference / "snapshots").iterdir()) == ["000000600.npz", "000001200.npz"]
    assert len(list((reference / "checkpoints").iterdir())) == 2
    # A GIF joins equal neighbours, so how many images it holds depends on the policy, and its length does not.
    videos = [Image.open(reference / "videos" / f"{frames:09d}.gif") for frames in (300, 600, 900, 1200)]
    assert [sum(image.info["duration"] for image in ImageSequence.Iterator(video)) for video in videos] == [30 * 40] * 4
    assert max(video.n_frames for video in videos) > 10
    assert len(list((reference / "images").glob("*_ceb_x0.png"))) == 4
    facts = record(reference)
    assert (facts["status"], facts["task"], facts["seed"], facts["format_version"]) == (
        "finished",
        "cartpole-swingup",
        3,
        3,
    )


def test_only_the_episodes_that_a_kept_checkpoint_needs_remain(reference):
    # The older checkpoint is at step 280, and the ring holds 40 + 33 + 4 + 3 steps.
    assert [int(path.name[:9]) for path in sorted((reference / "episodes").iterdir())] == [180, 210, 240, 270]


def test_the_agent_takes_every_update_after_pretraining_and_none_before(reference):
    weights, updates = checkpoints.read_newest(reference / "checkpoints")[1].variables, 10 + 1200 // 4 - 50
    assert (weights["optimizers/objectives/count"], weights["optimizers/critic/count"]) == (updates, updates - 10)


def test_tensorboard_has_every_tag_against_frames(reference):
    points = board_points(reference)
    expected = {f"{group}/{name}" for group, names in SCALARS.items() for name in names.split()}
    expected |= {f"LearningRates/{name} learning rate" for name in ("Actor", "Critic", "Alpha", "CEB")}
    assert expected - {tag for tag, _ in points} == set()
    assert [step for tag, step in points if tag == "Eval/AverageReturn"] == [300, 600, 900, 1200]
    assert [step for tag, step in points if tag == "Losses/critic_loss"][:2] == [4 * 65, 4 * 90]


def test_redirected_output_is_plain_and_has_no_library_noise(reference):
    lines = (reference.parent / "terminal.txt").read_text().splitlines()
    assert all(
        "frames" in line or line.endswith(" ...") or line.startswith("Using device ") or str(reference) in line
        for line in lines
    ), lines
    assert f"Final return: {pisac.load_results(reference).final_return:.1f} after 1,200 frames" in lines
    assert "\x1b" not in "".join(lines)


@pytest.mark.slow
def test_config_gin_alone_repeats_the_run_whatever_is_logged_and_evaluated(quick_run, tmp_path, capsys):
    logging = (
        "eval_env_interval=100",
        "image_summary_interval=50",
        "summarize_grads_and_vars=True",
        "keep_episodes=True",
    )
    again = train(
        tmp_path / "again", *logging, "profile_steps=(20, 22)", configs=[quick_run / "config.gin"], task=None, seed=None
    )
    assert rows(again / "train.csv") == rows(quick_run / "train.csv")
    assert rows(again / "eval.csv")[-2:] == rows(quick_run / "eval.csv")[-2:]
    assert "warning" not in capsys.readouterr().err
    assert len(list((again / "episodes").iterdir())) == 10
    assert "Gradients/critic/agent/critics/0/joint/0/kernel" in dict(board_points(again))
    assert list(again.glob("plugins/profile/*/*.xplane.pb"))


def test_another_seed_gives_other_numbers_and_each_run_has_its_own_row_of_hparams(quick_run, tmp_path):
    other = outputs(train(tmp_path, "num_frames=300", seed=4))
    assert other["eval"][0]["return"] != outputs(quick_run)["eval"][0]["return"]
    assert other["train"][2]["Losses/critic_loss"] != outputs(quick_run)["train"][2]["Losses/critic_loss"]
    ours, theirs = hparams_session(tmp_path), hparams_session(quick_run)
    assert ours.group_name != theirs.group_name and ours.hparams["batch_size"].number_value == 16


def test_train_eval_reads_gin_then_keywords_and_a_second_call_inherits_nothing(tmp_path):
    gin.parse_config(
        ["dm_control_env.load.episode_length = 40", "train_eval.gamma = 0.5", "train_eval.batch_size = 99"]
    )
    try:
        before, path_before, seen = gin.config_str(), list(sys.path), []
        callbacks = {"eval_metrics_callback": lambda *a: seen.append(a), "baseline_log_fn": lambda *a: seen.append(a)}
        first = pisac.train_eval(tmp_path / "first", random_seed=1, **SMALL, **callbacks)
        drawn = pisac.train_eval(tmp_path / "drawn", n_step=2, **SMALL)
        pisac.train_eval(tmp_path / "drawn", n_step=2, **SMALL | {"num_env_steps": 15})
        pisac.train_eval(tmp_path / "second", random_seed=1, **SMALL)
        assert (gin.config_str(), sys.path) == (before, path_before)
    finally:
        gin.clear_config()
    assert outputs(tmp_path / "second") == outputs(tmp_path / "first")
    text = (tmp_path / "first" / "config.gin").read_text()
    assert all(
        line in text for line in ("gamma = 0.5", "batch_size = 4", "episode_length = 40", "filters = (32, 32, 32, 32)")
    )
    assert "callback" not in text
    results = {"AverageReturn": first.final_return, "ReturnStddev": 0, "AverageEpisodeLength": 10}
    assert seen == [(str(tmp_path / "first"), "cartpole", "swingup", 4), (results, 14)]
    assert record(tmp_path / "drawn")["seed"] == drawn.record["seed"]


def test_a_callable_that_gin_cannot_name_is_refused(tmp_path):
    with pytest.raises(pisac.InputError, match="gin.configurable"):
        pisac.train_eval(tmp_path / "run", td_errors_loss_fn=lambda a, b: a - b)


def test_early_stop_finishes_at_the_first_evaluation_that_reaches_it(tmp_path):
    for budget in (600, 900):
        train(tmp_path, "early_stop_return=0", f"num_frames={budget}", "learn_ceb=False")
        assert (record(tmp_path)["status"], record(tmp_path)["frames"]) == ("finished", 300)
    assert (tmp_path / "snapshots" / "000000300.npz").exists()


@pytest.mark.slow
def test_gymnasium_trains_with_stacked_options(tmp_path):
    options = ("num_frames=260", "learn_ceb=True", "distractor=noise", "collect_every=2", "precision=bfloat16")
    train(tmp_path, *options, configs=["debug", "generative", "drq", "curl"], task="gym:Pendulum-v1")
    tags = dict(board_points(tmp_path))
    assert {
        "CEB/Hyz0",
        "CEB/Hyz0_pixels",
        "CEB/Hyz0_rewards",
        "CEB/y0_pred_diff",
        "CURL/Loss",
        "ceb/x1_again",
    } <= tags.keys()
    assert record(tmp_path)["gradient_steps"] == 10 + 2 * 15
    names = [path.name.lower() for path in (tmp_path / "images").iterdir()]
    assert len(set(names)) == len(names)


@pytest.mark.slow
@pytest.mark.parametrize("task", {task.partition("-")[0]: task for task in tasks.SUITE_TASKS}.values())
def test_debug_finishes_and_resumes_exactly_on_every_domain(task, tmp_path):
    whole = train_debug(tmp_path / "whole", "num_frames=400", task=task)
    train_debug(tmp_path / "parts", "num_frames=300", task=task)
    assert rows(train_debug(tmp_path / "parts", "num_frames=400", task=task) / "train.csv") == rows(whole / "train.csv")


@pytest.mark.slow
def test_the_papers_size_trains_with_rising_predictive_information(tmp_path):
    settings = ("initial_feature_step=0", "log_env_interval=25", "num_eval_episodes=1")
    arguments = (
        "cartpole-swingup",
        "--config=paper",
        "--seed=0",
        "--frames=4800",
        *(f"--set={text}" for text in settings),
    )
    assert run_command("train", *arguments, "--root_dir", tmp_path).returncode == 0
    information = pisac.load_results(tmp_path).train["CEB/Iyz"][40:]
    assert np.isfinite(information).all()
    assert information[-1] > information[0] + 0.5
