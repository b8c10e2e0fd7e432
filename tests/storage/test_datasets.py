"""Other projects' episode files. Image t shows t, and the action and the reward that follow it are t + 1."""

import io
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pisac.core.types import Spaces
from pisac.errors import InputError
from pisac.storage import datasets


def fields(steps, terminal=False):
    count = np.arange(steps + 1)
    image = count[:, None, None, None] + np.zeros((1, 4, 5, 1), int) + [0, 100, 200]
    led_here = np.where(count, count, np.nan).astype(np.float32)
    discount = np.where(terminal & (count == steps), 0.0, 1.0)
    return {"image": image.astype(np.uint8), "action": led_here[:, None], "reward": led_here, "discount": discount}


def dreamer(folder, episodes):
    for number, each in enumerate(episodes):
        flags = {"is_terminal": each["discount"] == 0, "discount": np.ones_like(each["discount"])}
        np.savez(folder / f"{number}.npz", **each | flags)


def drqv2(folder, episodes):
    for number, each in enumerate(episodes):
        planes, count = np.moveaxis(each["image"], 3, 1), np.arange(len(each["image"]))
        stack = np.concatenate([planes[np.maximum(count - age, 0)] for age in (2, 1, 0)], axis=1)
        columns = {name: each[name][:, None] for name in ("reward", "discount")}
        np.savez_compressed(folder / f"{number}.npz", observation=stack, action=each["action"], **columns)


def v_d4rl(folder, episodes):
    with h5py.File(folder / "shard_1.HDF5", "w") as file:
        file["observation"] = np.concatenate([np.moveaxis(each["image"], 3, 1) for each in episodes])
        file["step_type"] = np.concatenate([[0.0, *[1.0] * (len(each["image"]) - 2), 2.0] for each in episodes])
        for name in ("action", "reward", "discount"):
            file[name] = np.concatenate([each[name] for each in episodes])


def minari(folder, episodes):
    (folder / "data").mkdir()
    with h5py.File(folder / "data/main_data.hdf5", "w") as file:
        for number, each in enumerate(episodes):
            group = file.create_group(f"episode_{number}")
            group["observations"], group["terminations"] = each["image"], each["discount"][1:] == 0
            group["actions"], group["rewards"] = each["action"][1:], each["reward"][1:]


def survey(folder):
    return datasets.survey(Path(folder), lambda done, files: None)


@pytest.mark.parametrize("write", [dreamer, drqv2, v_d4rl, minari])
@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=4))
def test_the_dummy_row_is_dropped_and_the_rest_lines_up(write, shapes):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), [fields(*shape) for shape in shapes])
        data = survey(folder)
        assert (data.steps, data.image_shape, data.action_dim) == ([steps for steps, _ in shapes], (4, 5, 3), 1)
        assert data.mean_return == pytest.approx(np.mean([steps * (steps + 1) / 2 for steps, _ in shapes]))
        for episode, (steps, terminal) in zip(data, shapes, strict=True):
            assert episode["image"][:, 1, 2].tolist() == [[t, t + 100, t + 200] for t in range(steps + 1)]
            assert episode["action"][:, 0].tolist() == episode["reward"].tolist() == list(range(1, steps + 1))
            assert episode["discount"].tolist() == [1] * (steps - 1) + [not terminal]


def test_a_file_in_no_known_layout_is_refused_with_its_fields(tmp_path):
    with pytest.raises(InputError, match="has no episode files"):
        survey(tmp_path)
    np.savez(tmp_path / "a.npz", pixels=np.zeros((3, 2)), reward=np.zeros(3))
    with pytest.raises(InputError, match=r"a.npz is in no known layout. It has 'pixels' \[3, 2\], 'reward' \[3\]"):
        survey(tmp_path)
    with h5py.File(tmp_path / "0.h5", "w") as file:
        file["observations"] = np.zeros(7)
    with pytest.raises(InputError, match=r"0.h5 is in no known layout. It has 'observations' \[7\]"):
        survey(tmp_path)
    (tmp_path / "0.h5").write_text("not found")
    with pytest.raises(InputError, match="0.h5 is damaged"):
        survey(tmp_path)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=4), st.integers(2, 30))
def test_dreamerv3s_chunks_are_joined_and_cut_into_episodes_with_each_action_after_its_image(shapes, chunk_rows):
    times = np.concatenate([np.arange(steps + 1) for steps, _ in shapes])
    last = np.append(times[1:] == 0, True)
    rows = {
        "image": np.concatenate([fields(steps)["image"] for steps, _ in shapes]),
        "action": np.where(last, 0, (times + 1) / 10).astype(np.float32)[:, None],
        "reward": times.astype(np.float32),
        "is_first": times == 0,
        "is_last": last,
        "is_terminal": last & np.repeat([terminal for _, terminal in shapes], [steps + 1 for steps, _ in shapes]),
        "stepid": np.zeros((len(times), 20), np.uint8),
    }
    with tempfile.TemporaryDirectory() as folder:
        for number, start in enumerate(range(0, len(times), chunk_rows)):
            chunk = {name: values[start : start + chunk_rows] for name, values in rows.items()}
            np.savez(f"{folder}/time{number:02d}-id{number}-id{number + 1}-{len(chunk['image'])}.npz", **chunk)
        for episode, (steps, terminal) in zip(survey(folder), shapes, strict=True):
            assert episode["image"][:, 0, 0, 0].tolist() == list(range(steps + 1))
            assert 10 * episode["action"][:, 0] == pytest.approx(np.arange(1, steps + 1))
            assert episode["reward"].tolist() == list(range(1, steps + 1))
            assert episode["discount"].tolist() == [1] * (steps - 1) + [not terminal]


@pytest.mark.parametrize("count", [1, 2, 3, 4, 6])
@pytest.mark.parametrize("axis", [1, 3])
def test_a_stack_of_grey_images_gives_its_newest_with_channels_first_or_last(count, axis, tmp_path):
    times = np.maximum(np.arange(9)[:, None] + np.arange(1 - count, 1), 0)
    stacks = np.moveaxis(times[:, :, None, None] + np.zeros((12, 12)), 1, axis).astype(np.uint8)
    np.savez(tmp_path / "0.npz", observation=stacks, action=np.zeros((9, 1)), reward=np.zeros(9))
    (episode,) = survey(tmp_path)
    assert episode["image"].shape == (9, 12, 12, 1) and episode["image"][:, 0, 0, 0].tolist() == list(range(9))


def test_minaris_jpeg_images_and_the_numbers_beside_them_are_read(tmp_path):
    def jpeg(level):
        Image.new("RGB", (32, 32), (level,) * 3).save(file := io.BytesIO(), "JPEG")
        return np.frombuffer(file.getvalue(), np.uint8)

    with h5py.File(tmp_path / "main_data.hdf5", "w") as file:
        group = file.create_group("episode_0")
        images = group.create_dataset("observations/image", (3,), h5py.vlen_dtype(np.uint8))
        images[0], images[1], images[2] = map(jpeg, (0, 100, 200))
        group["observations/direction"] = [3, 4, 5]
        group["actions"], group["rewards"], group["terminations"] = [1, 0], [0.0, 1.0], [False, True]
    (episode,) = data = survey(tmp_path)
    assert episode["image"][:, 5, 5, 0] == pytest.approx([0, 100, 200], abs=2)
    assert episode["state"].tolist() == [[3], [4], [5]]
    choices = Spaces(np.zeros(3), np.ones(3), choices=1)
    assert data.action_map(choices, "task")(episode["action"]).tolist() == [[0, 1, 0], [1, 0, 0]]
    with pytest.raises(InputError, match="actions are integers.*--config dqn"):
        data.action_map(Spaces([-1], [1]), "task")


@pytest.mark.parametrize(("write", "expected"), [(drqv2, [-0.8, 1.1]), (dreamer, [-0.8, 1.1]), (minari, [-0.5, 0.5])])
def test_actions_that_their_project_normalises_are_scaled_to_the_tasks_bounds(write, expected, tmp_path):
    write(tmp_path, [fields(2) | {"action": np.float32([[0], [-1], [1]]) * (0.5 if write is minari else 1)}])
    (episode,) = data = survey(tmp_path)
    assert data.action_map(Spaces([-0.8], [1.1]), "task")(episode["action"])[:, 0] == pytest.approx(expected)
    if write is minari:
        with pytest.raises(InputError, match="Store the actions that the simulator got"):
            data.action_map(Spaces([0.0], [1.1]), "task")
