import pytest
from hypothesis import given
from hypothesis import strategies as st

from pisac.core.types import Position
from pisac.training import loop


def calls_of(plan, position=None, stop_at=None):
    """c is a collected step, u an update, L a log row and E an evaluation."""
    position, calls, pauses = position or Position(), [], []

    def pause():
        pauses.append(None)
        if len(pauses) == stop_at:
            raise KeyboardInterrupt

    triggers = [
        loop.Trigger("log", loop.Interval(8, 4), lambda: calls.append("L"), at_end=False),
        loop.Trigger("evaluate", loop.Interval(16, 4), lambda: (pause(), calls.append("E")), at_end=True),
    ]
    try:
        loop.run(plan, position, lambda: calls.append("c"), lambda: calls.append("u"), triggers, pause)
    except KeyboardInterrupt:
        return "".join(calls) + calls_of(plan, position)
    return "".join(calls)


def test_the_order_of_calls():
    assert calls_of(loop.Plan(7, 3, 2)) == "ccL cuu cuLE cu cuL cuE".replace(" ", "")
    in_rounds = loop.Plan(5, 1, 0, steps_per_round=2, updates_per_round=3)
    assert calls_of(in_rounds) == "ccL cuuu cLE cuuuE".replace(" ", "")


PLANS = st.builds(
    loop.Plan, st.integers(6, 14), st.integers(1, 5), st.integers(0, 4), st.integers(1, 3), st.integers(1, 3)
)


@given(PLANS, st.integers(1, 30))
def test_stopping_at_any_pause_changes_no_call(plan, stop_at):
    assert calls_of(plan, stop_at=stop_at) == calls_of(plan)


@given(PLANS)
def test_the_plan_knows_what_was_collected_before_each_update(plan):
    calls = calls_of(plan)
    seen = [calls[:index].count("c") for index, call in enumerate(calls) if call == "u"]
    assert seen == [plan.collected_before(update) for update in range(len(seen))]


@pytest.mark.parametrize(("repeat", "frames"), [(4, [10_000, 20_000, 30_000]), (3, [9_999, 19_998, 30_000])])
def test_an_interval_falls_on_or_just_before_its_multiples(repeat, frames):
    assert [step * repeat for step in range(31_000 // repeat) if step in loop.Interval(10_000, repeat)] == frames
    assert 2500 not in loop.Interval(0, repeat)
