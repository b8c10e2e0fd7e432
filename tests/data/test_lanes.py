"""Several environments in one replay, its copy on the device, and on-policy batches."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from counting import GAMMA, Counting, check_row
from gpu_kernels import lacking_a_gpu_kernel, ops_on_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

from pisac.data import dataset
from pisac.data.assembly import Assembly
from pisac.data.augmentations import ImageContext, Intensity, RandomShift
from pisac.data.replay import Replay
from pisac.data.resident import ResidentImages
from pisac.data.rollouts import Rollouts
from pisac.data.rows import RowFormat
from pisac.envs.pixels import PixelEnvironment
from pisac.training.collect import Collector
from pisac.training.loop import Plan

LENGTHS = st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), min_size=1, max_size=3)


class Speckled(Counting):
    def render(self, height, width, distractors):
        return np.random.default_rng([self.episode, self.time]).integers(0, 256, (height, width, 3), np.uint8)


def make(lengths, stack=2, n_step=2, capacity=20, per_round=1, kind=Counting, ahead=False):
    simulators, lanes = [kind(each) for each in lengths], len(lengths)
    context = ImageContext(3, 4, 3, stack, 1)
    row = RowFormat({"x0": 0, "x1": n_step, "y0": stack, "y1": stack + 1}, stack, n_step, GAMMA, 2)
    if kind is Speckled:
        copies = {"x0_strong": ("x0", [Intensity(context)])}
        row = dataclasses.replace(row, augmentations=[RandomShift(context), Intensity(context)], copies=copies)
    plan = Plan(10**6, lanes * (row.steps + 1), 0, per_round, 1)
    replay = Replay(dataset.steps_kept(capacity, row, per_round, lanes), (3, 4, 3), 1, 2, lanes)
    environments = [PixelEnvironment(each, (3, 4, 3), stack, 1, 1000, inputs="both") for each in simulators]
    collector = Collector(environments, None, replay, 0, 10**6, ahead)

    def collect_for(update):
        while replay.steps < plan.collected_before(update):
            collector.step()

    return simulators, collect_for, dataset.Sampler(replay, row, 6, capacity, 0, plan.collected_before)


@settings(max_examples=40)
@given(LENGTHS, st.integers(1, 3), st.integers(1, 4), st.integers(1, 25), st.integers(1, 2), st.booleans())
def test_no_window_mixes_environments_even_after_wrapping(lengths, stack, n_step, capacity, per_round, ahead):
    simulators, collect_for, sampler = make(lengths, stack, n_step, capacity, per_round, ahead=ahead)
    for update in range(0, 100, 9):
        collect_for(update)
        batch = sampler.batch(update)
        for index, step in enumerate(sampler.steps(update)):
            turn, lane = divmod(step, len(lengths))
            assert check_row(simulators[lane], batch, index, stack, n_step, 2) == turn
    assert sampler.replay.steps > sampler.replay.size


@pytest.mark.parametrize("assembly", [Assembly, ResidentImages])
@settings(max_examples=4)
@given(LENGTHS, st.integers(1, 3), st.integers(1, 2))
def test_the_devices_batches_equal_the_hosts_to_the_bit(assembly, lengths, stack, per_round):
    _, collect_for, sampler = make(lengths, stack, per_round=per_round, kind=Speckled)
    collect_for(70)
    with dataclasses.replace(sampler, assembly=assembly).batches(70) as next_batch:
        for update in range(70, 160):
            collect_for(update)
            carried, drawn, assemble = next_batch()
            if update % 5 == 0:
                tf.nest.map_structure(np.testing.assert_array_equal, assemble(carried, drawn), sampler.batch(update))


def test_the_ring_of_first_images_grows_and_a_gpu_has_kernels_for_all_bytes():
    _, collect_for, sampler = make([[40, 1, 1, 1, 1, 1, 1, 1, 1] + [1] * 60], kind=Speckled)
    resident = ResidentImages(sampler.replay, sampler.row)
    assemble = tf.function(resident.assemble, autograph=False)  # Traced once, before the ring grows.
    for update in range(0, 130, 3):
        collect_for(update)
        resident.catch_up()
        located = tf.nest.map_structure(tf.constant, sampler.gather(update, resident.cargo)[0].views)
        parameters = tf.nest.map_structure(tf.constant, sampler.parameters(update))
        views = assemble(sampler.batch(update)._replace(views=located), parameters).views
        tf.nest.map_structure(np.testing.assert_array_equal, views, sampler.batch(update).views)
    assert len(resident._firsts.numpy()) > 16 and assemble.experimental_get_tracing_count() == 1

    assert "ResourceGather" in ops_on_bytes(lambda: resident._stacks(located["x0"]))
    assert lacking_a_gpu_kernel(ops_on_bytes(lambda: resident._stacks(located["x0"])) | {"ResourceScatterUpdate"}) == []


def test_an_epoch_takes_each_fresh_step_once_and_the_rollout_lines_up_with_its_batches():
    _, collect_for, plain = make([[5, 2], [3]], capacity=24, per_round=12)
    plan = Plan(10**6, 8, 0, 12, 4)
    sampler = Rollouts(
        plain.replay, plain.row, 6, 12, 0, plan.collected_before, pretraining_updates=0, updates_per_round=4
    )
    collect_for(1)
    assert sampler.replay.steps == plan.collected_before(4) == 32
    epochs = [np.concatenate([sampler.steps(number) for number in pair]).tolist() for pair in ((4, 5), (6, 7))]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(20, 32)) and epochs[0] != epochs[1]

    # Reading the state's size takes episode 0, so the first lane's steps 10 to 15 lie in episodes 4 and 5.
    rollout = sampler.latest(lambda batch, view: batch.views[view][:, 0, 0, -3:-1])  # (episode, time)
    assert rollout.features[:, 0].tolist() == [[4, 1], [4, 2], [4, 3], [4, 4], [5, 0], [5, 1]]
    assert rollout.following[:, 0].tolist() == [[4, 2], [4, 3], [4, 4], [4, 5], [5, 1], [5, 2]]
    assert rollout.last[:, 0].tolist() == [False, False, False, True, False, True]
    assert rollout.discounts[:, 0].tolist() == [1, 1, 1, 1, 1, 0]
    assert rollout.rewards[:, 1].tolist() == [2, 3, 1, 2, 3, 1]
    for number in (4, 5):
        batch = sampler.batch(number)
        np.testing.assert_array_equal(rollout.actions.reshape(12, 1)[batch.places], batch.actions[:, 0])
        assert not batch.valid[batch.places >= 10, 1].any()  # Those steps are not collected yet.
