import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from gpu_kernels import lacking_a_gpu_kernel, ops_on_bytes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, special

from pisac.core.types import Field
from pisac.data import augmentations, rows
from pisac.data.augmentations import ImageContext, apply_all
from pisac.data.replay import Replay
from pisac.errors import InputError

CONTEXT = ImageContext(height=10, width=12, channels=3, frame_stack=2, shift_pad=2)
IMAGES = np.random.default_rng(0).integers(1, 256, (5, 10, 12, 6), np.uint8)


def augmented(augmentation, images=IMAGES):
    parameters = augmentation.draw(np.random.default_rng(1), len(images))
    return apply_all([augmentation], images, [parameters]).numpy(), parameters


@given(st.integers(1, 4), st.integers(4, 9), st.integers(4, 9), st.sampled_from([1, 3, 9]), st.integers(0, 1000))
def test_a_shift_is_a_crop_of_tensorflows_symmetric_padding(pad, height, width, channels, seed):
    images = np.random.default_rng(seed).integers(0, 256, (3, height, width, channels), np.uint8)
    result, offsets = augmented(augmentations.RandomShift(ImageContext(height, width, channels, 1, pad)), images)
    padded = tf.pad(images, [[0, 0], [pad, pad], [pad, pad], [0, 0]], "SYMMETRIC").numpy()
    np.testing.assert_array_equal(result, [x[i : i + height, j : j + width] for x, (i, j) in zip(padded, offsets)])


def test_edge_padding_repeats_the_last_pixel():
    shift = augmentations.RandomShift(ImageContext(3, 3, 1, 1, 2), padding="edge")
    image = np.arange(9, dtype=np.uint8).reshape(1, 3, 3, 1)
    assert apply_all([shift], image, [np.array([[0, 3]])])[0, ..., 0].numpy().tolist() == [[1, 2, 2]] * 3


@given(st.integers(1, 4), st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3]), st.integers(0, 1000))
def test_a_stack_joins_its_images_channels_oldest_first(count, height, width, channels, seed):
    images = np.random.default_rng(seed).integers(0, 256, (2, count, height, width, channels), np.uint8)
    np.testing.assert_array_equal(rows.stack(images), np.concatenate(list(images.swapaxes(0, 1)), axis=-1))


def test_rows_and_views_have_offsets_of_their_own_and_a_stack_and_a_copy_share_one():
    images = np.zeros((9, 11, 11, 1), np.uint8)
    images[:, 5, 5] = 100
    replay, context = Replay(20, {"image": Field((11, 11, 1), "uint8", True)}), ImageContext(11, 11, 1, 3, 4)
    replay.add_episode({"image": images, "action": np.zeros(8)})
    row = rows.RowFormat(2000, {"x0": 0, "again": 0, "span": rows.Span(0, 2)}, {}, 3, 1, 0.99, (11, 11, 1))
    copies = {"copy": rows.Copy("x0", [augmentations.Intensity(context)])}
    row = dataclasses.replace(row, augmentations=[augmentations.RandomShift(context)], copies=copies)
    steps, draws = np.full(2000, 3), row.draw(0, 2000)
    views = row.augment(row.gather(replay, steps, draws)["images"], draws)
    in_tensorflow = row.augment(row.gather(replay, steps)["images"], draws, as_stored=True)
    tf.nest.map_structure(np.testing.assert_array_equal, views, in_tensorflow)
    span = views.pop("span")
    assert (span[:, 0] == span[:, 1]).all()
    in_fours = dataclasses.replace(row, sequence_length=4)
    drawn = in_fours.draw(0, 2000)
    shared = np.reshape(in_fours.augment(in_fours.gather(replay, steps, drawn)["images"], drawn)["copy"], (500, 4, -1))
    assert (shared == shared[:, :1]).all() and len(np.unique(shared[:, 0], axis=0)) > 300
    dots = {name: np.reshape(view, (2000, 121, 3)).argmax(axis=1) for name, view in views.items()}
    assert (dots["x0"] == dots["x0"][:, :1]).all()
    assert set(dots["x0"][:, 0]) == {11 * y + x for y in range(1, 10) for x in range(1, 10)}
    assert np.mean(dots["x0"] == dots["again"]) < 0.05
    assert (dots["copy"] == dots["x0"]).all()
    assert (np.max(views["x0"]), np.max(views["copy"])) == (100, 120)


def test_intensity_scales_rounds_and_does_not_wrap():
    images = np.uint8([10, 250]).reshape(1, 1, 2, 1).repeat(2, axis=0)
    result = apply_all([augmentations.Intensity(CONTEXT)], images, [np.float32([1.16, 0.5])])
    assert result.numpy().ravel().tolist() == [12, 255, 5, 125]


def test_cutout_blacks_out_one_rectangle_in_every_image_of_the_stack():
    result, corners = augmented(augmentations.Cutout(CONTEXT, sides=(0.5, 0.5)))
    expected = IMAGES.copy()
    for image, (top, left), _ in zip(expected, *corners):
        image[top : top + 5, left : left + 6] = 0
    np.testing.assert_array_equal(result, expected)
    assert (result == 0).mean() == 0.25


def test_a_random_convolution_is_scipys_with_one_kernel_for_each_stack():
    result, kernels = augmented(augmentations.RandomConvolution(CONTEXT))
    for row, image, out in np.ndindex(5, 2, 3):
        planes = IMAGES[row, ..., 3 * image : 3 * image + 3] / 255
        total = sum(ndimage.correlate(planes[..., c], kernels[:, :, row, c, out], mode="nearest") for c in range(3))
        np.testing.assert_allclose(result[row, ..., 3 * image + out], 255 * special.expit(total), atol=0.51)


def test_an_overlay_blends_in_the_users_pictures_whatever_their_size_and_mode(tmp_path):
    (tmp_path / "more").mkdir()
    Image.new("RGBA", (40, 7), (200, 0, 100, 255)).save(tmp_path / "more" / "A.PNG")
    (tmp_path / "notes.txt").write_text("not a picture")
    result, _ = augmented(augmentations.Overlay(CONTEXT, str(tmp_path), opacity=0.25))
    np.testing.assert_allclose(result, 0.75 * IMAGES + [50, 0, 25] * 2, atol=0.5)
    (tmp_path / "b.jpg").write_text("broken")
    with pytest.raises(InputError, match="b.jpg"):
        augmentations.Overlay(CONTEXT, str(tmp_path))
    with pytest.raises(InputError, match="not a folder with pictures"):
        augmentations.Overlay(CONTEXT, str(tmp_path / "gone"))


def test_generated_patterns_differ_by_row_and_suit_grayscale():
    result, _ = augmented(augmentations.Overlay(ImageContext(10, 12, 1, 6, 0), opacity=1.0))
    assert (result == result[..., :1]).all()
    assert len({row.tobytes() for row in result}) == 5 and result.std(axis=(1, 2)).min() > 5


@pytest.mark.parametrize("name", ["RandomShift", "Intensity", "Cutout", "RandomConvolution", "Overlay"])
def test_a_gpu_has_a_kernel_for_all_that_an_augmentation_does_with_bytes(name):
    augmentation = getattr(augmentations, name)(CONTEXT)
    parameters = [augmentation.draw(np.random.default_rng(0), len(IMAGES))]
    assert lacking_a_gpu_kernel(ops_on_bytes(lambda: apply_all([augmentation], IMAGES, parameters))) == []
