"""The adapters of teams, Hanabi, safety, mazes and slates, each on its makers' package."""

import contextlib

import numpy as np
import pytest

from pisac.config import registry, sources, tasks
from pisac.envs import dm_control_env, gym_env
from pisac.errors import InputError
from pisac.training import build

SPREAD, PONG = "pettingzoo:mpe2.simple_spread_v4", "pettingzoo:pettingzoo.butterfly.cooperative_pong_v6"


def load(task, inputs="state", **options):
    family, name = tasks.split_task(task)
    return gym_env.load(name, (40, 40, 3), 1, 1, family=family, inputs=inputs, **options)


def play(environment, seed, most=30):
    """Yields the steps of random legal actions."""
    generator, step = np.random.default_rng(0), environment.start(seed)
    for _ in range(most):
        environment.send(environment.spaces.random_action(generator, step.get("legal")))
        step = environment.receive()
        yield step
        if step["last"]:
            break


@pytest.mark.parametrize(
    ("task", "inputs"),
    [
        (SPREAD, "state"),
        (PONG, "pixels"),
        ("hanabi:small", "state"),
        ("recsim:interest_evolution", "state"),
        ("gym:SafetyBallCircle-v0", "both"),
        ("gym:PointMaze_UMaze-v3", "both"),
    ],
)
def test_an_episode_follows_its_seed_alone_and_leaves_the_global_generator_as_it_was(task, inputs):
    def seen(steps):
        return [(step["image"].tobytes(), step["state"].tolist(), step["reward"]) for step in steps]

    with contextlib.closing(load(task, inputs)) as first, contextlib.closing(load(task, inputs)) as second:
        np.random.seed(0)
        alone = list(play(first, 5, 12))
        beside_another = [pair[0] for pair in zip(play(second, 5, 12), play(first, 6, 12))]
        assert seen(beside_another) == seen(alone)[: len(beside_another)] != seen(play(first, 7, 12))
        assert np.random.random() == np.random.RandomState(0).random()
        assert inputs == "state" or alone[-1]["image"].std() > 5


def test_a_maze_leaves_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    load("gym:PointMaze_UMaze-v3").close()
    assert not list(tmp_path.iterdir())


def test_a_team_gets_the_mean_of_its_players_rewards_and_a_time_limit_is_no_terminal():
    from mpe2 import simple_spread_v4

    team, game = load(SPREAD).simulator, simple_spread_v4.parallel_env()
    team.reset(3)
    game.reset(seed=3)
    while game.agents:
        seen, rewards, *_ = game.step(dict(zip(game.agents, [1, 2, 4])))
        step = team.step(np.eye(5)[[1, 2, 4]].ravel())
        assert step["reward"] == pytest.approx(np.mean(list(rewards.values())))
        np.testing.assert_array_equal(team.observe()["players"][:, :-1], list(seen.values()))
    assert (step["last"], step["discount"]) == (True, 1) and team.observe()["legal"].all()


def test_players_with_fewer_moves_have_the_rest_masked():
    first = load("pettingzoo:mpe2.simple_speaker_listener_v4").start(0)
    assert first["legal"].reshape(2, 5).sum(axis=1).tolist() == [3, 5]


def test_in_a_game_of_turns_only_the_player_to_move_has_a_choice(tmp_path, monkeypatch):
    (tmp_path / "spread_by_turns.py").write_text("from mpe2.simple_spread_v4 import env")
    monkeypatch.syspath_prepend(tmp_path)
    steps = list(play(load("pettingzoo:spread_by_turns"), 0, most=100))
    assert len(steps) == 3 * 25
    assert [step["legal"].reshape(3, 5).sum(axis=1).tolist() for step in steps[:2]] == [[1, 5, 1], [1, 1, 5]]
    assert steps[0]["players"][:, -1].tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("pettingzoo:mpe2.simple_adversary_v3", "simple_adversary_v3 has opposed rewards"),
        ("pettingzoo:pettingzoo.classic.tictactoe_v3", "tictactoe_v3 has opposed rewards"),
        ("pettingzoo:mpe2", "neither parallel_env nor env"),
        ("hanabi:smal", "hanabi:small"),
    ],
)
def test_a_task_that_does_not_fit_is_refused_by_name(task, message):
    with pytest.raises(InputError, match=message):
        load(task)


def test_hanabis_return_is_its_score_and_an_illegal_move_is_an_error():
    game, returns = load("hanabi:small"), []
    for seed in range(30):
        steps = list(play(game, seed, most=60))
        returns.append(sum(step["reward"] for step in steps))
        assert returns[-1] == game.simulator._environment.unwrapped._state.returns()[0]
        assert all(step["players"][:, -1].sum() == 1 for step in steps[:-1]) and steps[-1]["discount"] == 0
    game.start(0)
    game.send(game.spaces.one_hot([0, 0]))  # A discard, while all hints are left.
    with pytest.raises(Exception, match="llegal"):
        game.receive()


def test_a_session_reports_its_clicks_and_the_minutes_watched():
    steps = list(play(load("recsim:interest_evolution"), 0, most=1000))
    assert all(step["click"].sum() == (step["reward"] > 0) for step in steps) and steps[-1]["discount"] == 0
    watched, by_quality, ignored = 100 * steps[-1]["user"][-3:]
    assert watched == pytest.approx(sum(step["reward"] for step in steps), rel=1e-5)
    assert -8 < 200 - watched + 0.9 / 3.4 * by_quality - 0.5 * ignored <= 1e-3  # RecSim's budget is used up.


def test_each_frame_past_a_joint_limit_costs_one():
    with contextlib.closing(
        dm_control_env.load("cartpole", "swingup", action_repeat=4, inputs="state", joint_limits={"slider": 0.75})
    ) as cartpole:
        cartpole.start(0)
        costs = {}
        for _ in range(20):
            cartpole.send(np.float32([1]))
            step = cartpole.receive()
            costs[step["state"][0]] = step["cost"]
    assert {cost for place, cost in costs.items() if place < 0.75} == {0}
    assert {cost for place, cost in costs.items() if place > 1} == {4}
    with pytest.raises(InputError, match="slider"):
        dm_control_env.load("cartpole", "swingup", joint_limits={"cart": 1})


def test_under_atari_100k_a_lost_life_ends_the_return_and_no_agent_waits_for_the_ball():
    with registry.activate(sources.from_command("gym:ALE/Breakout-v5", ["dqn", "atari"], ["inputs=pixels"], 0)) as c:
        game = build.environment(c.settings)
    assert game.simulator._environment.unwrapped.ale.getFloat("repeat_action_probability") == 0
    step, discounts = game.start(0), []
    while not step["last"]:
        game.send(game.spaces.one_hot(0), draw=False)  # Never FIRE.
        step = game.receive()
        discounts.append(step["discount"])
    assert discounts.count(0) == 5 and len(discounts) < 2000
