"""The docs' examples run, their tables are current and their links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys

import numpy as np
import pytest
from helpers import (
    QUICK_CONFIG,
    REPOSITORY,
    outputs,
    random_batch,
    record,
    rows,
    run_command,
    tiny_model,
    train,
    train_from_state,
    with_steps,
)
from tf_agents.trajectories import time_step

import pisac
from pisac import cli
from pisac.core.types import Field
from pisac.sweep import points

EXTENDING = (REPOSITORY / "docs/extending.md").read_text()
LIGHT = "train_eval.initial_feature_step = 0\ntrain_eval.train_next_frame_decoder = False"  # Less to trace.
PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted(REPOSITORY.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my code")
    for name, text in re.findall(r"```\w+\n# (\w+\.(?:py|gin))\n(.*?)```", EXTENDING, re.DOTALL):
        assert text.count("\n") < {
            "ddpg.py": 80,
            "blackout.py": 25,
            "weight_drift.py": 25,
            "quantile_sac.py": 40,
            "planner.py": 55,
        }.get(name, 45)
        (folder / name).write_text(text)
    return folder


def test_all_examples_train_together_and_resume_exactly_from_anywhere(examples, tmp_path):
    names = ("plain_encoder", "inverse_model", "ddpg", "blackout", "weight_drift", "flicker", "heavy_pole")
    (examples / "light.gin").write_text(LIGHT)
    configs = ["debug", examples / "light.gin", *(examples / f"{name}.gin" for name in names)]
    whole = train(tmp_path / "whole", "num_frames=500", configs=configs, task="heavy_pole-swingup")
    parts = train(tmp_path / "parts", "num_frames=300", configs=configs, task="heavy_pole-swingup")
    with (examples / "heavy_pole.py").open("a") as file:
        file.write("# An edit.\n")
    result = run_command("train", "--config", parts / "config.gin", "--root_dir", parts, "--frames=500", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stderr == "warning: The code of heavy_pole has changed since this run last started.\n"
    assert [outputs(parts)[log] for log in ("train", "eval")] == [outputs(whole)[log] for log in ("train", "eval")]
    assert all(
        float(rows(whole / "train.csv")[-1][tag])
        for tag in ("InverseModel/Loss", "CEB/Loss", "DDPG/actor_loss", "WeightDrift/encoder")
    )
    assert record(whole)["modules"].keys() == {"pisac", *names}
    assert "PlainEncoder.filters = 8" in (whole / "config.gin").read_text()
    assert list(whole.glob("images/*_ceb_x0.png")) and not record(whole)["warnings"]
    policy, seen = pisac.load_policy(whole, greedy=False), time_step.restart(np.zeros((1, 24, 24, 9), np.uint8), 1)
    assert policy.distribution(seen).action.sample() == pisac.load_policy(whole).action(seen).action
    assert cli.main(["export", str(whole), "--out", str(tmp_path / "export")]) == 0


@pytest.mark.parametrize(("name", "setting"), [("quantile_sac", "gamma=0.5"), ("planner", "Planner.horizon=1")])
def test_the_example_agents_learn_to_follow_a_cue(name, setting, examples, tmp_path):
    rates = ("actor_learning_rate=1e-2", "critic_learning_rate=1e-2", "SacAgent.initial_log_alpha=-4", setting)
    settings = (*rates, "num_frames=400", "num_eval_episodes=20", "gym_env.load.environment_kwargs={'steps': 1}")
    folder = train_from_state(tmp_path / "run", "Recall", *settings, configs=[examples / f"{name}.gin"])
    assert pisac.load_results(folder).final_return > 0.8


def test_hindsight_gives_goals_that_were_reached_with_their_rewards_and_states(examples):
    agent_class = runpy.run_path(str(examples / "hindsight.py"), run_name="hindsight")["Hindsight"]
    goals = {name: Field((1,), observed=True) for name in ("achieved_goal", "desired_goal")}
    settings = ("inputs=state", "learn_ceb=False", "batch_size=500", "n_step=20", "gamma=1")
    model = tiny_model(*settings, state_size=2, fields=goals, state_fields=list(goals))
    path, inside = np.minimum(np.arange(21), 4), np.tile(np.arange(20) < 4, (500, 1))  # Each row ends at 4.
    steps = {"achieved_goal": [path] * 500, "desired_goal": [[9] * 21] * 500, "discount": inside}
    batch = with_steps(random_batch(model), inside=inside, **steps).for_part(agent_class)
    relabelled = agent_class.relabel(None, batch, model.learner.noise)
    place, goal = relabelled.at("x1", "state").numpy().T
    assert set(place) == {4} and np.bincount(goal.astype(int))[[1, 2, 3, 4, 9]] / 500 == pytest.approx(0.2, abs=0.06)
    assert relabelled.n_step_reward.numpy().tolist() == (goal != 9).tolist()


@pytest.mark.slow
def test_the_python_example_runs(examples, tmp_path):
    result = subprocess.run([sys.executable, examples / "from_python.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "output_tanh_activation = True" in (tmp_path / "runs/mine/config.gin").read_text()


@pytest.mark.slow
def test_the_mlflow_example_logs_each_point_once_into_one_run(examples, tmp_path, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    (examples / "tracked.gin").write_text("import mlflow_hook\ntrain_eval.hooks += [@MLflow]")
    for frames in (300, 600):
        folder = train(tmp_path / "run", f"num_frames={frames}", configs=[QUICK_CONFIG, examples / "tracked.gin"])
    (tracked,) = (tmp_path / "mlruns").glob("*/*/metrics")
    history = mlflow.tracking.MlflowClient().get_metric_history(tracked.parent.name, "Eval/AverageReturn")
    assert [point.step for point in history] == [300, 600]
    assert history[-1].value == pytest.approx(pisac.load_results(folder).final_return)


def test_the_settings_page_and_the_parts_defaults_are_current():
    script = runpy.run_path(str(REPOSITORY / "scripts/settings_page.py"))
    for path, text in script["render"]().items():
        assert path.read_text() == text


def test_the_example_sweep_file_expands(tmp_path):
    (tmp_path / "a.toml").write_text(
        re.search(r"```toml\n(.*?)```", (REPOSITORY / "docs/sweeps.md").read_text(), re.DOTALL)[1]
    )
    assert len(points.from_arguments(cli.make_parser().parse_args(["sweep", str(tmp_path / "a.toml")]))) == 48


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_commands_parse(page):
    text = page.read_text().replace("\\\n", " ")
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), f"{link}#{anchor}"
    for line in re.findall(r"^    scripts/pisac (.*)", text, re.MULTILINE):
        assert cli.make_parser().parse_args(shlex.split(line, comments=True)).handler
