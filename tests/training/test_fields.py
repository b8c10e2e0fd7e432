"""Further fields on their way from a task to the replay, the files, the logs, the report and an export."""

import csv
import json
import shutil

import gin
import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from helpers import outputs, pisac_command, record, rows, train_from_state

import pisac
from pisac import seeds
from pisac.agents import Agent, Group
from pisac.envs import gym_env, gym_fields
from pisac.hooks import Hook


@gin.configurable
class Witness(Agent):
    """Takes the first legal move, records what it saw, and logs whether its batches agree with that."""

    action_kinds, observes, horizon = ["multi-discrete"], ["legal", "previous_action", "reward"], 2
    records = {"clock": [], "seen": [6], "before": [6], "paid": []}

    def __init__(self, context):
        super().__init__()
        self.weight, self.returns = tf.Variable(1.0), tf.Variable(0.0, trainable=False)
        self.groups = {"all": Group(["weight"], 0.1, trained_by_loss=True)}

    def initial_state(self, batch_size):
        return tf.zeros([batch_size], tf.int32)

    def policy(self, state, inputs, noise, step, explore):
        action = tf.reshape(tf.one_hot(tf.argmax(tf.reshape(inputs["legal"], [-1, 2, 3]), axis=2), 3), [-1, 6])
        seen = {"seen": inputs["legal"], "before": inputs["previous_action"], "paid": inputs["reward"]}
        return action, state + 1, seen | {"clock": tf.cast(state, tf.float32)}

    def end_episode(self, totals):
        self.returns.assign_add(totals["success"])

    def loss(self, features, target, update):
        steps, goes_on = update.batch.steps, tf.cast(update.batch.valid[:, 1], tf.float32)
        differences = [
            steps["clock"][:, 0] - features[:, 0],
            steps["seen"][:, 0] - steps["legal"][:, 0],
            steps["action"][:, 0] * (1 - steps["legal"][:, 0]),
            (steps["before"][:, 1] - steps["action"][:, 0]) * goes_on[:, None],
            (steps["paid"][:, 1] - steps["reward"][:, 0]) * goes_on,
        ]
        update.log.metrics["Witness/mismatch"] = sum(tf.reduce_sum(tf.abs(each)) for each in differences)
        update.log.metrics["Witness/successes"] = self.returns
        return self.weight**2


@gin.configurable
class StopAt(Hook):
    def __init__(self, every_frames=100):
        self.every_frames = every_frames

    def __call__(self, run):
        if run.frames == self.every_frames:
            run.stop()


@pytest.fixture(scope="module")
def reach(tmp_path_factory):
    return train_from_state(tmp_path_factory.mktemp("reach") / "run", "Reach", "action_repeat=2", "keep_episodes=True")


def test_entries_and_info_reach_the_episode_files(reach):
    episode = np.load(min(reach.glob("episodes/*.npz")))
    basic = {"images", "states", "actions", "rewards", "discounts"}
    assert set(episode) == basic | {"achieved_goal", "desired_goal", "is_success", "cost", "info/reward", "contacts"}
    np.testing.assert_array_equal(episode["states"], np.hstack([episode["achieved_goal"], episode["desired_goal"]]))
    distance = np.abs(episode["achieved_goal"] - episode["desired_goal"])[1:, 0]
    assert episode["is_success"].tolist() == (distance < 0.1).tolist() and episode["info/reward"].tolist() == [7] * 6


def test_success_and_cost_are_in_the_logs_and_are_what_the_task_said(reach):
    policy, environment = pisac.load_policy(reach), pisac.load_environment(reach, action_repeat=2)
    logged = [row for row in rows(reach / "eval.csv") if row["frames"] == "200"]
    for number, row in enumerate(logged):
        environment.seed(seeds.derive(3, "evaluation episode", 200, number))
        step, task, cost = environment.reset(), environment.simulator._environment.unwrapped, 0
        while not step.is_last():
            action, place = policy.action(step).action.numpy(), task.place
            cost += sum(np.clip(place + 0.3 * action * frames, -1, 1)[0] > 0 for frames in (1, 2))
            step = environment.step(action)
        assert (float(row["cost"]), float(row["success"])) == (cost, abs(task.place - task.goal) < 0.1)
    assert len({row["cost"] for row in logged}) > 1
    assert {"Eval/Success", "Eval/Cost", "Train/Success", "Train/Cost"} <= {tag for tag, _ in outputs(reach)["board"]}


def test_watch_writes_success_and_cost_also_into_a_file_that_began_without_them(reach, tmp_path):
    run = shutil.copytree(reach, tmp_path / "run")
    (run / "watch.csv").write_text("frames,episode,return\n1,0,0.5\n")
    assert pisac_command("eval", run, "--watch") == pisac_command("eval", run, "--watch") == 0
    earlier, *watched = rows(run / "watch.csv")
    assert earlier == {"frames": "1", "episode": "0", "return": "0.5", "success": "", "cost": ""}
    assert watched == [{name: row[name] for name in earlier} for row in rows(run / "eval.csv")]


def test_the_report_and_eval_give_success_and_cost_unasked(reach, tmp_path, undrawn, capsys):
    cost = np.mean([float(row["cost"]) for row in rows(reach / "eval.csv") if row["frames"] == "200"])
    assert pisac_command("report", reach, "--out", tmp_path / "report", "--metric", "success") == 0
    tables = (tmp_path / "report/tables.md").read_text()
    assert "## Success at the end" in tables and f"| {cost:.1f} (1) at 200 |" in tables.partition("Cost at the end")[2]
    points = csv.DictReader((tmp_path / "report/metrics.csv").open())
    assert [float(row["mean"]) for row in points if row["metric"] == "cost"][-1] == round(cost, 4)
    assert pisac_command("eval", reach, "--out", tmp_path / "measured") == 0
    assert f"cost {cost:.3f}" in capsys.readouterr().out


def test_an_offline_run_gets_the_fields_that_its_episodes_have(reach, tmp_path):
    folder = train_from_state(tmp_path / "run", "Reach", f"episodes={reach}", "num_updates=3")
    assert record(folder)["fields"] == record(reach)["fields"]


@pytest.mark.parametrize("num_envs", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_team_with_masks_records_and_a_state_plays_stops_resumes_and_exports(num_envs, tmp_path):
    settings = ("agent_ctor=@Witness", f"num_envs={num_envs}", "hooks=[@StopAt]", "StopAt.every_frames=75")
    folder = train_from_state(tmp_path / "run", "Team", *settings)
    assert (record(folder)["status"], record(folder)["frames"]) == ("finished", 75)
    before = (folder / "run.json").read_text()
    assert (train_from_state(folder, "Team", *settings) / "run.json").read_text() == before

    log = pisac.load_results(train_from_state(folder, "Team", *settings, "num_frames=150"))
    assert np.nanmax(log.train["Witness/mismatch"]) == 0 and log.train["frames"][-1] == 150
    assert log.train["Witness/successes"][-1] == pytest.approx(150 // 6, abs=3)
    # Each player's first legal move is 1 in two steps of the six.
    assert set(log.eval["return"]) == {4} and set(log.eval["success"]) == {1}

    assert pisac_command("export", folder, "--out", tmp_path / "export") == 0
    assert json.loads((tmp_path / "export/manifest.json").read_text())["policy"]["fields"]["legal"]["shape"] == [6]
    exported, environment = tf.saved_model.load(str(tmp_path / "export/policy")), pisac.load_environment(folder)
    step, state = environment.reset(), exported.get_initial_state(1)
    for expected in ([1, 0], [0, 0], [0, 1]):
        action, state, _ = exported.action(tf.nest.map_structure(lambda x: tf.constant(x)[None], step), state)
        assert action.numpy().tolist() == [expected]
        step = environment.step(action.numpy()[0])
    assert state["agent"].numpy().tolist() == [3]


def test_each_of_several_images_is_a_field_at_the_frames_size():
    space = gymnasium.spaces.Box(0, 255, (16, 16, 3), np.uint8)
    both = gymnasium.spaces.Dict(image=space, goal=space)
    fields = gym_fields.of_observation(
        both, {"image": np.full(space.shape, 9), "goal": np.full(space.shape, 200)}, (8, 8)
    )
    assert {name: (x.shape, x.mean()) for name, x in fields.items()} == {
        "observation/image": ((8, 8, 3), 9),
        "goal": ((8, 8, 3), 200),
    }


def test_minigrid_is_drawn_as_its_agent_sees_it_and_popgym_loads():
    options = {"environment_kwargs": {"agent_view_size": 3}, "observation_keys": ("image",), "num_actions": 3}
    environment = gym_env.load("minigrid:MiniGrid-MemoryS7-v0", (24, 24, 3), 1, 1, **options)
    image = environment.reset().observation
    np.testing.assert_array_equal(
        image, environment.simulator._environment.unwrapped.get_frame(tile_size=8, agent_pov=True)
    )
    assert environment.action_spec().maximum == 2
    assert gym_env.load("popgym:popgym-RepeatPreviousEasy-v0", inputs="state").reset().observation.sum() == 1
