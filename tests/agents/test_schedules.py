import json

import numpy as np
import pytest
from helpers import FIXTURES
from hypothesis import given
from hypothesis import strategies as st

from pisac.config.schedules import parse_schedule
from pisac.core.schedules import scheduled
from pisac.errors import InputError


@pytest.mark.parametrize(("text", "factors"), json.loads((FIXTURES / "oracle" / "schedules.json").read_text()).items())
def test_factors_match_the_release(text, factors):
    schedule = scheduled(2.0, text)
    np.testing.assert_allclose([schedule(int(step)) / 2 for step in factors], list(factors.values()), atol=1e-6)


def test_a_segment_that_is_cut_short_hands_over_its_value():
    assert float(scheduled(1.0, "0:1:100_50:0:100")(100)) == pytest.approx(0.25)


@pytest.mark.parametrize(
    "text", ["", "a", "1:2:3:4", "lurp@0", "-1", "10_5", "0_expd@5:0.5:0", "0_subexpd@5:1", "0:nan"]
)
def test_malformed_schedules_are_refused(text):
    with pytest.raises(InputError, match="malformed"):
        parse_schedule(text)


@given(
    st.lists(
        st.sampled_from(["0", "1", "7", ".5", ":", "_", "@", "berp@", "expd@", "subexpd@", "-", "e", "%"]), max_size=9
    )
)
def test_any_text_is_refused_or_gives_a_number(pieces):
    try:
        schedule = scheduled(1.0, "".join(pieces), 100)
    except InputError:
        return
    assert float(schedule(9)) >= 0


@given(st.integers(0, 100), st.integers(0, 100), st.integers(1, 1000))
def test_a_share_is_that_part_of_the_runs_updates(start, length, hundreds):
    in_steps = parse_schedule(f"0:1:0_{start * hundreds}:0.2:{length * hundreds}")
    assert parse_schedule(f"0:1:0_{start}%:0.2:{length} %", 100 * hundreds) == in_steps
