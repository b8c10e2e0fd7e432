"""Other projects' episode files. Image t shows t, and the action and the reward that follow it are t + 1."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


def survey(folder):
    return datasets.survey(Path(folder), lambda done, files: None)


@pytest.mark.parametrize("write", [dreamer, drqv2, v_d4rl])
@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=4))
def test_the_dummy_row_is_dropped_and_the_rest_lines_up(write, shapes):
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder), [fields(*shape) for shape in shapes])
        data = survey(folder)
        assert (data.steps, data.image_shape, data.action_dim) == ([steps for steps, _ in shapes], (4, 5, 3), 1)
        assert data.mean_return == pytest.approx(np.mean([steps * (steps + 1) / 2 for steps, _ in shapes]))
        for episode, (steps, terminal) in zip(data, shapes, strict=True):
            assert episode.images[:, 1, 2].tolist() == [[t, t + 100, t + 200] for t in range(steps + 1)]
            assert episode.actions[:, 0].tolist() == episode.rewards.tolist() == list(range(1, steps + 1))
            assert episode.discounts.tolist() == [1] * (steps - 1) + [not terminal]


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
