"""The text form of schedules: `[kind@]step[:scale[:count]]`, joined by `_`. `17%` is a share of the budget."""

import dataclasses
import re
from typing import Annotated, Any

from pisac.config.values import Count, Rule
from pisac.errors import InputError, suggest

KINDS = ("lerp", "berp", "expd", "subexpd")
_DEFAULT_COUNT = 5000
_SHARE = r"\s*(\d{1,3}(?:\.\d+)?)\s*%\s*"
_ANY_BUDGET = 10**9

Steps = Count | Annotated[str, Rule("such as '60%'", lambda text: re.fullmatch(_SHARE, text))]


@dataclasses.dataclass(frozen=True)
class Segment:
    """From gradient step `step`, the factor moves to (or decays by) `scale` over `count` steps."""

    kind: str
    step: int
    scale: float
    count: int


def count_steps(steps: int | str, budget: int) -> int:
    """Converts a share such as '60%' to that much of `budget`, but at least one step. A number stays as it is."""
    if share := re.fullmatch(_SHARE, str(steps)):
        percent = float(share[1])
        return max(1, round(percent / 100 * budget)) if percent else 0
    number = float(steps)
    if not (0 <= number < 1e15 and number.is_integer()):
        raise ValueError(f"{steps} is not a number of steps")
    return int(number)


def follow_the_budget(settings: dict[str, Any]) -> bool:
    """Whether any of these settings holds a share, so that runs with different budgets learn differently."""
    return any("%" in str(value) for key, value in settings.items() if key.endswith(("_schedule", "_steps")))


def parse_schedule(text: str, updates: int | None = None) -> list[Segment]:
    """The segments of a schedule in a run of that many `updates`. With None, the text is only checked."""
    segments: list[Segment] = []
    for index, part in enumerate(text.split("_")):
        problem = f"the schedule {text!r} is malformed at {part!r}."
        kind, _, numbers = part.strip().lower().rpartition("@")
        kind = kind or (segments[0].kind if segments else "lerp")
        if kind not in KINDS:
            raise InputError(f"{problem} {suggest(kind, KINDS)}")
        fields = numbers.split(":")
        fields += [str(0.1**index), str(_DEFAULT_COUNT)][len(fields) - 1 :]
        try:
            step, count = (count_steps(field, updates or _ANY_BUDGET) for field in (fields[0], fields[2]))
            scale = float(fields[1])
            valid = len(fields) == 3 and 0 <= scale < 1e15
        except ValueError:
            valid = False
        if not valid:
            raise InputError(
                f"{problem} Write [kind@]step[:scale[:count]], with whole steps or shares such as 17%, "
                "and nothing below 0."
            )
        order_is_known = updates or "%" not in text
        if order_is_known and segments and step < segments[-1].step:
            raise InputError(f"{problem} Steps must not go down, but {step:,} follows {segments[-1].step:,}.")
        if segments and kind.endswith("expd") and count == 0:
            raise InputError(f"{problem} '{kind}' needs a count above 0.")
        if segments and kind == "subexpd" and not 0 < scale < 1:
            raise InputError(f"{problem} 'subexpd' needs a scale between 0 and 1.")
        segments.append(Segment(kind, step, scale, count))
    return segments
