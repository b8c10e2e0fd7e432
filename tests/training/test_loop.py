import pytest
from hypothesis import given
from hypothesis import strategies as st

from pisac.core.types import Position
from pisac.training import loop


def calls_of(plan, position=None, stop_at=None, per_call=1):
    """c is a collected step, u an update, + another in its call, L a log row, E an evaluation and S a summary."""
    position, calls, pauses = position or Position(), [], []

    def pause():
        pauses.append(None)
        if len(pauses) == stop_at:
            raise KeyboardInterrupt

    triggers = [
        loop.Trigger("log", loop.Interval(8, 4), lambda: calls.append("L"), at_end=False),
        loop.Trigger("evaluate", loop.Interval(16, 4), lambda: (pause(), calls.append("E")), at_end=True),
        loop.Trigger("summary", loop.Interval(3, 1), lambda: calls.append("S"), False, True, lambda step: step > 6),
    ]
    try:
        collect, update = lambda: calls.append("c"), lambda count: calls.append("u" + "+" * (count - 1))
        loop.run(plan, position, collect, update, triggers, pause, updates_per_call=per_call)
    except KeyboardInterrupt:
        return "".join(calls) + calls_of(plan, position, per_call=per_call)
    return "".join(calls)


def test_the_order_of_calls():
    assert calls_of(loop.Plan(7, 3, 2)) == "ccL cuu cuLE cu cuL cuE".replace(" ", "")
    in_rounds = loop.Plan(5, 1, 0, steps_per_round=2, updates_per_round=3)
    assert calls_of(in_rounds) == "ccL cuuu cLE cuuuE".replace(" ", "")
    assert calls_of(loop.Plan(2, 1, 13), per_call=4) == "c u+++ u+++ uS u++S u cuLE".replace(" ", "")


PLANS = st.builds(
    loop.Plan, st.integers(6, 14), st.integers(1, 5), st.integers(0, 4), st.integers(1, 3), st.integers(1, 3)
)


@given(PLANS, st.integers(1, 30))
def test_stopping_at_any_pause_changes_no_call(plan, stop_at):
    assert calls_of(plan, stop_at=stop_at) == calls_of(plan)


@given(PLANS, st.integers(2, 5), st.integers(1, 30))
def test_several_updates_in_a_call_leave_the_order_alone(plan, per_call, stop_at):
    assert calls_of(plan, stop_at=stop_at, per_call=per_call).replace("+", "u") == calls_of(plan)


@given(PLANS)
def test_the_plan_knows_what_was_collected_before_each_update(plan):
    calls = calls_of(plan)
    seen = [calls[:index].count("c") for index, call in enumerate(calls) if call == "u"]
    assert seen == [plan.collected_before(update) for update in range(len(seen))]


@pytest.mark.parametrize(("repeat", "frames"), [(4, [10_000, 20_000, 30_000]), (3, [9_999, 19_998, 30_000])])
def test_an_interval_falls_on_or_just_before_its_multiples(repeat, frames):
    assert [step * repeat for step in range(31_000 // repeat) if step in loop.Interval(10_000, repeat)] == frames
    assert 2500 not in loop.Interval(0, repeat)
