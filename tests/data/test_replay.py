"""Batches against an environment whose pixels show their episode and step."""

import contextlib
import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from counting import check_row, make, read
from hypothesis import given, settings
from hypothesis import strategies as st

from pisac.data import dataset


def assert_equal(batch, other):
    tf.nest.map_structure(np.testing.assert_array_equal, batch.arrays(), other.arrays())


@settings(max_examples=60)
@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=4),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 6),
    capacity=st.integers(1, 25),
    rounds=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    horizon=st.integers(1, 7),
    sequence=st.sampled_from([1, 1, 3]),
    group_size=st.sampled_from([1, 4, 9]),
)
def test_no_window_is_wrong_or_mixed_even_after_wrapping(
    lengths, stack, n_step, capacity, rounds, horizon, sequence, group_size
):
    (simulator,), collect_for, sampler = make(
        [lengths], stack, n_step, capacity, rounds, horizon=horizon, sequence_length=sequence
    )
    sampler = dataclasses.replace(sampler, group_size=group_size)
    for update in range(0, 110 * rounds[1], 13):
        collect_for(update)
        batch = read(sampler.batch(update))
        newest = sampler.collected_before(max(0, update - dataset.LAG)) - sampler.row.steps
        steps = np.reshape([check_row(simulator, batch, index) for index in range(6)], (-1, sequence))
        assert (np.diff(steps) == 1).all() and (newest - capacity < steps[:, -1]).all() and steps.max() <= newest
    assert sampler.replay.steps > sampler.replay.size


def test_a_batch_is_the_same_however_early_it_is_read():
    _, collect_for, sampler = make([[9, 4]], rounds=(2, 1))
    readings = []
    for update in (100 - dataset.LAG, 100):
        collect_for(update)
        readings.append(sampler.batch(100))
    assert_equal(*readings)


def test_reading_past_the_lag_is_an_error():
    _, collect_for, sampler = make([[9]])
    collect_for(10)
    sampler.batch(10 + dataset.LAG)
    with pytest.raises(RuntimeError, match="ahead of collection"):
        sampler.batch(11 + dataset.LAG)


def test_the_pipeline_gives_the_samplers_batches_in_order():
    _, collect_for, sampler = make([[9, 4]])
    collect_for(45)
    with contextlib.closing(sampler.batches(40)) as batches:
        for number in range(40, 48):
            assert_equal(next(batches), sampler.batch(number))


def test_recency_favours_recent_steps_by_a_power_law():
    _, collect_for, sampler = make([[9]], capacity=100)
    collect_for(200)
    row = dataclasses.replace(sampler.row, rows=20_000)
    uniform, recent = (dataclasses.replace(sampler, row=row, recency=r).steps(200) for r in (1, 2))
    assert uniform.max() == recent.max() and uniform.min() <= recent.min()
    older_half = [np.mean(steps < uniform.min() + 50) for steps in (uniform, recent)]
    assert older_half == pytest.approx([0.5, 0.25], abs=0.01)


@pytest.mark.parametrize("envs", [1, 2])
def test_a_groups_rows_are_nearby_steps_of_one_environment_and_all_steps_stay_as_likely(envs):
    _, collect_for, sampler = make([[9]] * envs, capacity=2000, rounds=(10, 1))
    collect_for(300)
    row = dataclasses.replace(sampler.row, rows=40_000)
    groups = dataclasses.replace(sampler, row=row, group_size=4).steps(300).reshape(4, -1).T
    together = (np.ptp(groups, axis=1) <= 2 * envs * dataset.GROUP_RADIUS) & (np.ptp(groups % envs, axis=1) == 0)
    assert together.all()
    assert np.median(np.ptp(groups, axis=1)) > envs * dataset.GROUP_RADIUS
    assert np.histogram(groups, 5)[0] / groups.size == pytest.approx([0.2] * 5, abs=0.015)


def test_each_batch_has_rows_and_shifts_of_its_own():
    _, collect_for, sampler = make([[9]], capacity=100)
    collect_for(200)
    offline = dataclasses.replace(sampler, collected_before=lambda update: 150)
    assert len({offline.steps(number).tobytes() for number in range(20)}) == 20
    assert len({offline.draws(number)["x0"][0].tobytes() for number in range(20)}) == 20


@pytest.mark.parametrize("sequence", [1, 3])
def test_every_step_is_sampled_alike_terminal_ones_too(sequence):
    _, collect_for, sampler = make([[5]], capacity=10, sequence_length=sequence)
    collect_for(90)
    many = dataclasses.replace(sampler, row=dataclasses.replace(sampler.row, rows=6000))
    assert np.bincount(many.batch(90).views["x0"][:, 0, 0, -2]) / 6000 == pytest.approx([0.2] * 5, abs=0.02)
