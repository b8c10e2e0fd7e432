"""The settings that a search varies: `NAME=log(1e-4, 1e-2)`, `uniform(a, b)`, `int(a, b)` or `[a, b, c]`."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from pisac.config import sources, syntax
from pisac.config.settings import changes_learning
from pisac.errors import InputError
from pisac.sweep import points

_FORMS = "log(LOW, HIGH), uniform(LOW, HIGH), int(LOW, HIGH) or [A, B, C]"


@dataclasses.dataclass(frozen=True)
class Dimension:
    name: str  # As `--set` takes it.
    kind: str  # 'log', 'uniform', 'int' or 'choice'.
    values: tuple[str, ...]  # The two ends of the range, or the choices, as gin text.

    def suggest(self, trial: Any) -> str:
        """The value that an Optuna trial takes, as gin text. A trial that already has one keeps it."""
        if self.kind == "choice":
            return trial.suggest_categorical(self.name, self.values)
        low, high = map(float, self.values)
        if self.kind == "int":
            return str(trial.suggest_int(self.name, int(low), int(high)))
        return f"{trial.suggest_float(self.name, low, high, log=self.kind == 'log'):.6g}"


def parse(texts: Sequence[str]) -> list[Dimension]:
    """Checks each `NAME=RANGE`. The last one for a setting wins, so flags replace a sweep file's."""
    dimensions = [_dimension(text) for text in texts]
    return sorted({each.name: each for each in dimensions}.values(), key=lambda each: each.name)


def _dimension(text: str) -> Dimension:
    typed_name, _, typed = (part.strip() for part in text.partition("="))
    call = re.fullmatch(r"(log|uniform|int)\s*\((.*)\)", typed, re.IGNORECASE)
    if not typed_name or not (call or re.fullmatch(r"\[.*\]", typed)):
        raise InputError(f"--search takes NAME= and then {_FORMS}, not {text!r}.")
    kind = call[1].lower() if call else "choice"
    options = syntax.split_list(call[2] if call else typed)
    if call:
        _check_range(text, kind, options)
    name, assignments = points.axis(typed_name, options, "--search") if options else ("", {})
    if len(assignments) < 2:
        raise InputError(f"--search {text!r} leaves no choice. Give two values or more, or use --set.")
    key = sources.from_assignment(f"{typed_name}=0").bindings[0].key
    if not changes_learning(key) or name in points.SET_BY_SWEEP:
        raise InputError(f"--search: {name} is no part of the method, so its trials could not be compared. Use --set.")
    if kind in ("log", "uniform"):
        # A setting that takes only whole numbers would refuse nearly every trial.
        low, high = map(float, options)
        points.axis(typed_name, [str(low + (high - low) / 7.3)], "--search (for whole numbers, write int(LOW, HIGH))")
    return Dimension(name, kind, tuple(assignments))


def _check_range(text: str, kind: str, ends: list[str]) -> None:
    numbers = [syntax.parse_value(end) for end in ends]
    are_numbers = all(type(number) in (int, float) and abs(number) < 1e99 for number in numbers)
    if len(numbers) != 2 or not are_numbers or numbers[0] >= numbers[1]:
        raise InputError(f"--search {text!r} needs two numbers, the lower one first.")
    if kind == "log" and numbers[0] <= 0:
        raise InputError(f"--search {text!r}: a logarithmic range must lie above 0. Use uniform, or raise its start.")
    if kind == "int" and any(number % 1 for number in numbers):
        raise InputError(f"--search {text!r} needs whole numbers.")
