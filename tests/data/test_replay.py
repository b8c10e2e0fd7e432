"""Batches against an environment whose pixels show their episode and step."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from counting import GAMMA, Counting, check_row
from hypothesis import given
from hypothesis import strategies as st

from pisac.data import dataset
from pisac.data.augmentations import ImageContext, RandomShift
from pisac.data.replay import Replay
from pisac.data.rows import RowFormat
from pisac.envs.pixels import PixelEnvironment
from pisac.training.collect import Collector
from pisac.training.loop import Plan


def make(lengths, stack, n_step, capacity, per_round=1, updates_per_round=1, horizon=2):
    simulator = Counting(lengths)
    offsets, shift = {"x0": 0, "x1": n_step, "y0": stack, "y1": stack + 1}, RandomShift(ImageContext(2, 2, 3, stack, 1))
    row = RowFormat(offsets, stack, n_step, GAMMA, horizon, [shift])
    plan = Plan(10**6, row.steps + 1, 3, per_round, updates_per_round)
    replay = Replay(dataset.steps_kept(capacity, row, per_round), (2, 2, 3), 1, state_size=2)
    environment = PixelEnvironment(simulator, (2, 2, 3), stack, 1, 1000, inputs="both")
    collector = Collector([environment], None, replay, 0, random_steps=10**6)
    return simulator, plan, collector, dataset.Sampler(replay, row, 6, capacity, 0, plan.collected_before)


@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=4),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 6),
    capacity=st.integers(1, 25),
    per_round=st.integers(1, 2),
    updates_per_round=st.integers(1, 2),
    horizon=st.integers(1, 7),
)
def test_no_window_is_wrong_or_mixed_even_after_wrapping(
    lengths, stack, n_step, capacity, per_round, updates_per_round, horizon
):
    simulator, plan, collector, sampler = make(lengths, stack, n_step, capacity, per_round, updates_per_round, horizon)
    for update in range(0, 110 * updates_per_round, 7):
        while sampler.replay.steps < plan.collected_before(update):
            collector.step()
        batch = tf.nest.map_structure(np.asarray, sampler.batch(update))
        newest = plan.collected_before(max(0, update - dataset.LAG)) - sampler.row.steps
        for index in range(6):
            assert newest - capacity < check_row(simulator, batch, index, stack, n_step, horizon) <= newest
    assert sampler.replay.steps > sampler.replay.size


def test_a_batch_is_the_same_however_early_it_is_read():
    _, plan, collector, sampler = make([9, 4], 3, 2, capacity=20, per_round=2)
    readings = []
    for update in (100 - dataset.LAG, 100):
        while sampler.replay.steps < plan.collected_before(update):
            collector.step()
        readings.append(sampler.batch(100))
    tf.nest.map_structure(np.testing.assert_array_equal, *readings)


def test_reading_past_the_lag_is_an_error():
    _, plan, collector, sampler = make([9], 3, 1, capacity=20)
    while sampler.replay.steps < plan.collected_before(10):
        collector.step()
    sampler.batch(10 + dataset.LAG)
    with pytest.raises(RuntimeError, match="ahead of collection"):
        sampler.batch(11 + dataset.LAG)


def test_every_transition_is_sampled_terminal_ones_too():
    simulator, plan, collector, sampler = make([5], 3, 1, capacity=10)
    while sampler.replay.steps < plan.collected_before(90):
        collector.step()
    times = {int(time) for update in range(60, 90) for time in sampler.batch(update).views["x0"][:, 0, 0, -2]}
    assert times == {0, 1, 2, 3, 4}


def test_the_pipeline_gives_the_samplers_batches_in_order():
    _, plan, collector, sampler = make([9, 4], 3, 2, capacity=20)
    while sampler.replay.steps < plan.collected_before(45):
        collector.step()
    with sampler.batches(40) as next_batch:
        for number in range(40, 45):
            tf.nest.map_structure(np.testing.assert_array_equal, next_batch().batch, sampler.batch(number))


def test_recency_favours_recent_steps_by_a_power_law():
    _, plan, collector, sampler = make([9], 3, 1, capacity=100)
    while sampler.replay.steps < plan.collected_before(200):
        collector.step()
    uniform, recent = (dataclasses.replace(sampler, batch_size=20_000, recency=r).steps(200) for r in (1, 2))
    assert uniform.max() == recent.max() and uniform.min() <= recent.min()
    older_half = [np.mean(steps < uniform.min() + 50) for steps in (uniform, recent)]
    assert older_half == pytest.approx([0.5, 0.25], abs=0.01)


def test_each_batch_has_rows_and_shifts_of_its_own():
    _, plan, collector, sampler = make([9], 3, 1, capacity=100)
    while sampler.replay.steps < plan.collected_before(200):
        collector.step()
    offline = dataclasses.replace(sampler, collected_before=lambda update: 150)
    assert len({offline.steps(number).tobytes() for number in range(20)}) == 20
    assert len({offline.parameters(number)["x0"][0].tobytes() for number in range(20)}) == 20
