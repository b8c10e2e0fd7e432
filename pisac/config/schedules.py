"""The text form of schedules: `[kind@]step[:scale[:count]]`, joined by `_`."""

import dataclasses
import math

from pisac.errors import InputError, suggest

KINDS = ("lerp", "berp", "expd", "subexpd")
_DEFAULT_COUNT = 5000


@dataclasses.dataclass(frozen=True)
class Segment:
    """From gradient step `step`, the factor moves to (or decays by) `scale` over `count` steps."""

    kind: str
    step: int
    scale: float
    count: int


def parse_schedule(text: str) -> list[Segment]:
    segments: list[Segment] = []
    for index, part in enumerate(text.split("_")):
        problem = f"the schedule {text!r} is malformed at {part!r}."
        kind, _, numbers = part.strip().lower().rpartition("@")
        kind = kind or (segments[0].kind if segments else "lerp")
        if kind not in KINDS:
            raise InputError(f"{problem} {suggest(kind, KINDS)}")
        try:
            fields = [float(field) for field in numbers.split(":")]
            step, scale, count = fields + [0.1**index, _DEFAULT_COUNT][len(fields) - 1 :]
            valid = all(0 <= number < 1e15 for number in fields) and step == math.floor(step) and count % 1 == 0
        except ValueError:
            valid = False
        if not valid:
            raise InputError(f"{problem} Write [kind@]step[:scale[:count]], with whole steps and nothing below 0.")
        if segments and step < segments[-1].step:
            raise InputError(f"{problem} Steps must not go down.")
        if segments and kind.endswith("expd") and count == 0:
            raise InputError(f"{problem} '{kind}' needs a count above 0.")
        if segments and kind == "subexpd" and not 0 < scale < 1:
            raise InputError(f"{problem} 'subexpd' needs a scale between 0 and 1.")
        segments.append(Segment(kind, int(step), scale, int(count)))
    return segments
