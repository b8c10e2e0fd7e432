"""Several environments in one replay, its copy on the device, and on-policy batches."""

import contextlib
import dataclasses

import numpy as np
import tensorflow as tf
from counting import SHAPE, Counting, check_row, make, read
from gpu_kernels import lacking_a_gpu_kernel, ops_on_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

from pisac.data.augmentations import ImageContext, Intensity, RandomShift
from pisac.data.resident import ResidentImages
from pisac.data.rollouts import Rollouts
from pisac.data.rows import Copy
from pisac.training.plan import Plan

LENGTHS = st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=3)


class Speckled(Counting):
    def render(self, height, width, distractors):
        return np.random.default_rng([self.episode, self.time]).integers(0, 256, (height, width, 3), np.uint8)


def make_speckled(lengths, stack=2, per_round=1):
    context = ImageContext(*SHAPE, stack, 1)
    augmentations, copies = [RandomShift(context), Intensity(context)], {"strong": Copy("x0", [Intensity(context)])}
    return make(lengths, stack, rounds=(per_round, 1), kind=Speckled, augmentations=augmentations, copies=copies)[1:]


@settings(max_examples=40)
@given(LENGTHS, st.integers(1, 3), st.integers(1, 4), st.integers(1, 25), st.integers(1, 2), st.booleans())
def test_no_window_mixes_environments_even_after_wrapping(lengths, stack, n_step, capacity, per_round, ahead):
    simulators, collect_for, sampler = make(lengths, stack, n_step, capacity, (per_round, 1), ahead=ahead)
    for update in range(0, 100, 11):
        collect_for(update)
        batch = read(sampler.batch(update))
        for index, step in enumerate(sampler.steps(update)):
            turn, env_index = divmod(step, len(lengths))
            assert check_row(simulators[env_index], batch, index) == turn
    assert sampler.replay.steps > sampler.replay.size


@settings(max_examples=4)
@given(LENGTHS, st.integers(1, 3), st.integers(1, 2))
def test_the_devices_batches_equal_the_hosts_to_the_bit(lengths, stack, per_round):
    collect_for, sampler = make_speckled(lengths, stack, per_round)
    collect_for(70)
    on_device = dataclasses.replace(sampler, resident=ResidentImages(sampler.replay, sampler.row))
    with contextlib.closing(on_device.batches(70)) as batches:
        for update in range(70, 160):
            collect_for(update)
            arrays = next(batches).arrays()
            if update % 5 == 0:
                tf.nest.map_structure(np.testing.assert_array_equal, arrays, sampler.batch(update).arrays())


def test_the_ring_of_first_images_grows_and_a_gpu_has_kernels_for_all_bytes():
    collect_for, sampler = make_speckled([[40, 1, 1, 1, 1, 1, 1, 1, 1] + [1] * 60])
    resident = ResidentImages(sampler.replay, sampler.row)
    for update in range(0, 130, 3):
        collect_for(update)
        resident.catch_up()
        located = sampler.row.gather(sampler.replay, sampler.steps(update), locate=resident.locate)["images"]
        located, draws = tf.nest.map_structure(tf.constant, (located, sampler.draws(update)))
        tf.nest.map_structure(
            np.testing.assert_array_equal, resident.views(located, draws), sampler.batch(update).views
        )
    assert len(resident._firsts.numpy()) > 16 and resident.views.experimental_get_tracing_count() == 1

    assert "ResourceGather" in ops_on_bytes(lambda: resident._stacks(located["x0"]))
    assert lacking_a_gpu_kernel(ops_on_bytes(lambda: resident._stacks(located["x0"])) | {"ResourceScatterUpdate"}) == []


def test_an_epoch_takes_each_fresh_step_once_and_the_rollout_lines_up_with_its_batches():
    _, collect_for, plain = make([[5, 2], [3]], capacity=24, rounds=(12, 1))
    plan = Plan(10**6, 8, 0, 12, 4)
    sampler = Rollouts(
        plain.replay, plain.row, 12, 0, plan.collected_before, pretraining_updates=0, updates_per_round=4
    )
    collect_for(1)
    assert sampler.replay.steps == plan.collected_before(4) == 32
    epochs = [np.concatenate([sampler.steps(number) for number in pair]).tolist() for pair in ((4, 5), (6, 7))]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(20, 32)) and epochs[0] != epochs[1]

    # Reading the state's size takes episode 0, so the first environment's steps 10 to 15 lie in episodes 4 and 5.
    rollout = sampler.latest(lambda batch, view: batch.views[view][:, 0, 0, -3:-1])  # (episode, time)
    assert rollout.features[:, 0].tolist() == [[4, 1], [4, 2], [4, 3], [4, 4], [5, 0], [5, 1]]
    assert rollout.next_features[:, 0].tolist() == [[4, 2], [4, 3], [4, 4], [4, 5], [5, 1], [5, 2]]
    assert rollout.last[:, 0].tolist() == [False, False, False, True, False, True]
    assert rollout.discounts[:, 0].tolist() == [1, 1, 1, 1, 1, 0]
    assert rollout.rewards[:, 1].tolist() == [2, 3, 1, 2, 3, 1]
    assert rollout.steps["cost"][:, 1].tolist() == [20, 30, 10, 20, 30, 10]
    for number in (4, 5):
        batch = sampler.batch(number)
        np.testing.assert_array_equal(rollout.actions.reshape(12, 1)[batch.places], batch.actions[:, 0])
        assert not batch.inside[batch.places >= 10, 1].any()  # Those steps are not collected yet.
