"""An offline run evaluates in the environment that its episodes came from, and draws from them as it should."""

import shutil

import numpy as np
import pytest
from PIL import Image

from pisac.config import sources
from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.training import offline, start


def write_drqv2_episodes(folder, steps, count=1):
    for number in range(count):
        rows = {name: np.ones((steps + 1, 1), np.float32) for name in ("action", "reward", "discount")}
        np.savez(folder / f"{number}.npz", observation=np.zeros((steps + 1, 9, 24, 24), np.uint8), **rows)
    return folder


def command(episodes, *assignments, task="cartpole-swingup", configs=()):
    return sources.from_command(task, ["offline", *configs], [f"episodes={episodes}", *assignments], seed=0)


@pytest.mark.parametrize(("steps", "repeat"), [(1000, 1), (500, 2), (334, 3), (125, 8)])
def test_the_episodes_length_gives_their_action_repeat_and_their_images_are_dm_controls_own(steps, repeat, tmp_path):
    config, _ = offline.prepare(command(write_drqv2_episodes(tmp_path, steps)))
    assert [config.get(name) for name in ("action_repeat", "render_quality")] == [repeat, "full"]
    assert [binding.value for binding in config.bindings if binding.argument == "supersample"][-1] == 1


def test_an_action_repeat_that_cannot_be_known_is_asked_for_and_the_users_wins(tmp_path):
    with pytest.raises(InputError, match="--set action_repeat=N"):
        offline.prepare(command(write_drqv2_episodes(tmp_path, 30)))
    assert offline.prepare(command(tmp_path, "action_repeat=3"))[0].get("action_repeat") == 3


def test_other_peoples_episodes_are_drawn_from_evenly(tmp_path):
    config = command(write_drqv2_episodes(tmp_path, 125, count=10), "learn_ceb=False", "use_tf_functions=False")
    with start.prepare(RunDir(tmp_path / "run"), config) as made:
        files = np.concatenate([made.sampler.steps(number) // 125 for number in range(200)])
    assert np.bincount(files) / len(files) == pytest.approx([0.1] * 10, abs=0.012)


def test_a_runs_distractor_is_taken_over_with_its_settings(reference, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    maker = shutil.copytree(reference, tmp_path / "maker")
    text = (maker / "config.gin").read_text().replace("distractor = None", "distractor = 'background'")
    (maker / "config.gin").write_text(f"{text}pisac.distractors.Background.folder = {str(tmp_path)!r}\n")
    config, _ = offline.prepare(command(maker))
    assert (config.get("distractor"), config.get("render_quality")) == ("background", "plain")
    assert [binding.value for binding in config.bindings if binding.argument == "folder"] == [str(tmp_path)]


def test_an_offline_run_learns_from_stored_states_or_says_that_there_are_none(tmp_path):
    fields = {"actions": np.zeros((125, 1)), "rewards": np.ones(125), "discounts": np.ones(125)}
    np.savez(tmp_path / "0.npz", images=np.zeros((126, 8, 8, 3), np.uint8), **fields)
    config = command(tmp_path, "num_updates=3", "num_eval_episodes=1", "use_tf_functions=False", configs=["state"])
    with pytest.raises(InputError, match="needs states of 5 numbers, and the episodes' have 0"):
        start.train(tmp_path / "run", config)
    np.savez(tmp_path / "0.npz", images=np.zeros((126, 8, 8, 3), np.uint8), states=np.ones((126, 5)), **fields)
    start.train(tmp_path / "run", config)
    assert RunDir(tmp_path / "run").read_record()["gradient_steps"] == 3
