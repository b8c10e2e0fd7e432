import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from pisac.data import augment, dataset
from pisac.data.replay import Replay
from pisac.storage.episodes import Episode


@given(st.integers(1, 4), st.integers(4, 9), st.integers(4, 9), st.sampled_from([1, 3, 9]), st.integers(0, 1000))
def test_a_shift_is_a_crop_of_tensorflows_symmetric_padding(pad, height, width, channels, seed):
    generator = np.random.default_rng(seed)
    images = generator.integers(0, 256, (3, height, width, channels), np.uint8)
    offsets = generator.integers(0, 2 * pad + 1, (3, 2))
    padded = tf.pad(images, [[0, 0], [pad, pad], [pad, pad], [0, 0]], "SYMMETRIC").numpy()
    expected = [image[y : y + height, x : x + width] for image, (y, x) in zip(padded, offsets)]
    np.testing.assert_array_equal(augment.crop(augment.stack(images[:, None], pad), offsets, pad), expected)


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3]), st.integers(0, 1000))
def test_a_stack_joins_its_images_channels_oldest_first(count, height, width, channels, seed):
    images = np.random.default_rng(seed).integers(0, 256, (2, count, height, width, channels), np.uint8)
    np.testing.assert_array_equal(augment.stack(images), np.concatenate(list(images.swapaxes(0, 1)), axis=-1))


def test_rows_and_views_have_offsets_of_their_own_and_a_stack_shares_one():
    images = np.zeros((9, 11, 11, 1), np.uint8)
    images[:, 5, 5] = 255
    replay = Replay(20, (11, 11, 1), 1)
    replay.add_episode(Episode(images, np.zeros((8, 1)), np.zeros(8), np.ones(8)))
    views = dataset.RowFormat({"x0": 0, "again": 0}, 3, 1, 0.99, 4).gather(replay, np.full(2000, 3), 0).views
    dots = {name: view.reshape(2000, 121, 3).argmax(axis=1) for name, view in views.items()}
    assert (dots["x0"] == dots["x0"][:, :1]).all()
    assert set(dots["x0"][:, 0]) == {11 * y + x for y in range(1, 10) for x in range(1, 10)}
    assert np.mean(dots["x0"] == dots["again"]) < 0.05
