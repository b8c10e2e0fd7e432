"""A report tells runs, baselines and tasks apart by what they are, and not by what they are called."""

import json

import pytest
from helpers import make_run, record

from pisac.errors import InputError
from pisac.report import baselines, page, runs, scales

pytestmark = pytest.mark.usefixtures("undrawn")
PONG = "gym:ALE/Pong-v5"
ATARI = {"frame_shape": (84, 84, 1), "frame_stack": 4, "action_repeat": 4}


def add_to_record(folder, **facts):
    (folder / "run.json").write_text(json.dumps(record(folder) | facts))


def seeds_by_method(folder):
    curves = runs.read_runs([folder])[0]
    return sorted([curve.seed for curve in curves if curve.method == method] for method in {c.method for c in curves})


def tables(tmp_path, **options):
    page.write([tmp_path / "runs"], tmp_path / "out", **options)
    return (tmp_path / "out/tables.md").read_text()


def write_scores(path, task, frames, returns):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps([{"task": task, "method": "other", "seed": 0, "xs": frames, "ys": returns}]))


def test_offline_runs_are_pooled_by_their_episodes_and_not_by_their_path(tmp_path):
    for seed, (path, digest) in enumerate([("data", "old"), ("/whole/path/data", "old"), ("data", "new")]):
        make_run(tmp_path / str(seed), seed, {1: 1}, episodes=path)
        add_to_record(tmp_path / str(seed), episodes_hash=digest)
    assert seeds_by_method(tmp_path) == [[0, 1], [2]]


def test_runs_are_pooled_by_the_encoder_that_they_started_from(tmp_path):
    for seed, (path, digest) in enumerate([("first", "old"), ("moved", "old"), ("first", "new")]):
        make_run(tmp_path / str(seed), seed, {1: 1}, init_encoder_from=path)
        add_to_record(tmp_path / str(seed), contents={"train_pisac.train_eval.init_encoder_from": digest})
    assert seeds_by_method(tmp_path) == [[0, 1], [2]]


@pytest.mark.parametrize(("schedule", "expected"), [("0:1:0_70%:0.2:30%", [[0], [1]]), ("0:1:0_700:0.2:300", [[0, 1]])])
def test_runs_whose_schedules_followed_different_budgets_are_different_methods(schedule, expected, tmp_path):
    for seed, budget in enumerate([1000, 2000]):
        make_run(tmp_path / str(seed), seed, {1: 1}, actor_lr_schedule=schedule, num_frames=budget)
        add_to_record(tmp_path / str(seed), budget_frames=budget)
    assert seeds_by_method(tmp_path) == expected


def test_the_precision_that_ran_is_what_is_compared_and_a_mix_that_the_hardware_chose_is_noted(tmp_path):
    def add_run(seed, asked, ran):
        make_run(tmp_path / f"seed{seed}", seed, {1: 1}, precision=asked)
        add_to_record(tmp_path / f"seed{seed}", precision=ran)

    add_run(0, "auto", "float32"), add_run(1, "float32", "float32")
    assert (seeds_by_method(tmp_path), runs.read_runs([tmp_path])[1]) == ([[0, 1]], [])
    add_run(2, "auto", "bfloat16")
    (note,) = runs.read_runs([tmp_path])[1]
    assert "'bfloat16' in seed2; 'float32' in seed0, seed1" in note


def test_two_files_with_one_methods_name_are_two_methods_and_other_tasks_stay_out(tmp_path):
    make_run(tmp_path / "runs/a", 0, {100_000: 1}, task="reacher-easy")
    write_scores(tmp_path / "scores/vision.json", "dmc_reacher_easy", [100_000], [100])
    write_scores(tmp_path / "scores/proprio.json", "dmc_reacher_easy", [100_000], [900])
    write_scores(tmp_path / "scores/walker.json", "dmc_walker_walk", [100_000], [7])
    text = tables(tmp_path, baseline_files=[tmp_path / "scores"])
    assert "| pisac | other (proprio) | other (vision) |" in text
    assert "| reacher-easy | 1.0 (1) | **900.0 (1)** | 100.0 (1) |" in text and "walker" not in text


def test_an_atari_baseline_is_matched_and_scored_from_its_last_window(tmp_path):
    make_run(tmp_path / "runs/a", 0, {400_000: 1}, task=PONG, **ATARI)
    write_scores(tmp_path / "scores/a.json", "atari_pong", [200_000, 393_000, 397_000], [-10, 4, 6])
    assert f"| {PONG} | 1.0 (1) | **5.0 (1)†** |" in tables(
        tmp_path, baseline_files=[tmp_path / "scores"], budgets=[400_000]
    )
    assert "protocol" not in (tmp_path / "out/index.html").read_text()


@pytest.mark.parametrize("name", ["a.csv", "a.json"])
def test_negative_frames_are_refused_for_what_they_are(name, tmp_path):
    (tmp_path / "a.csv").write_text("method,task,seed,frames,return\nX,walker-walk,0,-5,1\n")
    write_scores(tmp_path / "a.json", "walker-walk", [-5], [1])
    with pytest.raises(InputError, match="from 0, action repeat included"):
        baselines.read([tmp_path / name], [], [])


def test_atari_games_are_normalised_by_random_and_human_scores_before_they_are_pooled(tmp_path):
    # Random and human play score −20.7 and 14.6 on Pong, and 227.8 and 7127.7 on Alien.
    for variant, pong, alien in (("a", 14.6, 227.8), ("b", -20.7, 227.8 + 689.99)):
        for game, score in (("Pong", pong), ("Alien", alien)):
            folder, task = tmp_path / f"runs/{variant}{game}", f"gym:ALE/{game}-v5"
            make_run(folder, 0, {400_000: score}, task, variant, learn_ceb=variant == "a")
    text = tables(tmp_path, budgets=[400_000])
    assert "| a | **0.50** | **0.50** | 2 |\n| b | 0.05 | 0.05 | 2 |" in text
    assert "on Atari, random play and a human" in text
    assert "Pong-v5 | **100.0 (1)** | 0.0 (1) |" in text.partition("human-normalised")[2]


def test_other_tasks_are_normalised_in_a_way_that_the_table_states(tmp_path):
    make_run(tmp_path / "runs/a", 0, {1: -1200, 2: -200, 3: -450}, "gym:Pendulum-v1")
    make_run(tmp_path / "runs/b", 0, {3: 250}, "walker-walk")
    text = tables(tmp_path)
    assert "| pisac | 0.50 | 0.50 | 2 |" in text and "lowest and highest evaluation here, -1200 and -200" in text


@pytest.mark.parametrize(
    "name", ["gym:ALE/MsPacman-v5", "gym:ale_py:ALE/MsPacman-v5", "gym:MsPacmanNoFrameskip-v4", "atari_ms_pacman"]
)
def test_a_game_is_known_by_each_of_its_names(name):
    assert scales.atari_game(name) == "mspacman"
