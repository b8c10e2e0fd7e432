import contextlib
import itertools
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pisac.core.types import Position
from pisac.training import loop
from pisac.training.plan import Plan, falls_on
from pisac.training.routines import Routine
from pisac.training.run import Run


class Noting(Run):
    """Notes c for a collected step, u for an update, L a log row, E an evaluation, S a summary and C a checkpoint."""

    def __init__(self, plan, interrupt_at=None, stop_at_update=0):
        self.plan, self.position, self.stopped = plan, Position(), False
        self.calls, self.pauses, self.interrupt_at = "", 0, interrupt_at
        self.settings = types.SimpleNamespace(action_repeat=4, stops_at=lambda eval_return: False)
        self.recorder = types.SimpleNamespace(eval_return=None)
        self.source = types.SimpleNamespace(collect=lambda run: self.note("c"))
        self.hooks = {
            "summary": Routine(lambda run: self.note("S"), updates=6),
            "log": Routine(lambda run: self.note("L"), frames=8),
            "evaluate": Routine(lambda run: (self.pause(), self.note("E")), frames=16, at_end=True),
            "user's": Routine(Run.stop, updates=stop_at_update),
            "checkpoint": Routine(lambda run: self.note("C"), at_end=True),
        }

    def note(self, call):
        self.calls += call

    def update(self, batch):
        self.position.gradient_steps += 1
        self.note("u")

    def pause(self):
        self.pauses += 1
        if self.pauses == self.interrupt_at:
            raise KeyboardInterrupt


def calls_of(plan, **options):
    run = Noting(plan, **options)
    while not run.calls.endswith("C"):
        with contextlib.suppress(KeyboardInterrupt):
            loop.run_to_end(run, itertools.repeat(None))
    return run.calls


def test_the_order_of_calls():
    assert calls_of(Plan(7, 3, 2)) == "ccL cuu cuLE cu cuL cuSEC".replace(" ", "")
    in_rounds = Plan(5, 1, 0, steps_per_round=2, updates_per_round=3)
    assert calls_of(in_rounds) == "ccL cuuu cLE cuuuSEC".replace(" ", "")


def test_a_hook_that_stops_the_run_is_followed_by_the_closing_evaluation_and_then_the_checkpoint():
    assert calls_of(Plan(50, 3, 5), stop_at_update=2) == "ccL cuu EC".replace(" ", "")


PLANS = st.builds(Plan, st.integers(6, 14), st.integers(1, 5), st.integers(0, 4), st.integers(1, 3), st.integers(1, 3))


@given(PLANS, st.integers(1, 30))
def test_stopping_at_any_pause_changes_no_call(plan, interrupt_at):
    assert calls_of(plan, interrupt_at=interrupt_at) == calls_of(plan)


@given(PLANS)
def test_the_plan_knows_what_was_collected_before_each_update(plan):
    calls = calls_of(plan)
    seen = [calls[:index].count("c") for index, call in enumerate(calls) if call == "u"]
    assert seen == [plan.collected_before(update) for update in range(len(seen))]


@pytest.mark.parametrize(("repeat", "frames"), [(4, [10_000, 20_000, 30_000]), (3, [9_999, 19_998, 30_000])])
def test_an_interval_falls_on_or_just_before_its_multiples(repeat, frames):
    assert [step * repeat for step in range(31_000 // repeat) if falls_on(step, 10_000, repeat)] == frames
    assert not falls_on(2500, 0, repeat)
