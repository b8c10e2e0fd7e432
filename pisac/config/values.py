"""Checks a setting's value against its type annotation, and the annotations that settings share."""

import dataclasses
import math
import types
from collections.abc import Callable
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pisac.config.syntax import Macro, Reference, format_value
from pisac.errors import InputError, suggest


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a value, and how a message words it. `holds` may also raise an InputError of its own."""

    text: str
    holds: Callable[[Any], object]


MAX_COUNT = 10**12
Count = Annotated[int, Rule("from 1 to 10^12", lambda value: 1 <= value <= MAX_COUNT)]
Whole = Annotated[int, Rule("from 0 to 10^12", lambda value: 0 <= value <= MAX_COUNT)]
Size = Annotated[int, Rule("from 1 to 16,384", lambda value: 1 <= value <= 16_384)]
Positive = Annotated[float, Rule("above 0", lambda value: value > 0)]
Negative = Annotated[float, Rule("below 0", lambda value: value < 0)]
Weight = Annotated[float, Rule("of 0 or more", lambda value: value >= 0)]
Fraction = Annotated[float, Rule("from 0 to 1", lambda value: 0 <= value <= 1)]
Sizes = tuple[Size, ...]
Function = Callable[..., Any]

_NAMES = {
    type(None): "None",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    dict: "a dict",
}


def check(name: str, value: Any, annotation: Any) -> Any:
    """Returns `value` in its standard form (1e5 as 100000, a list as a tuple), or raises an InputError."""
    try:
        return _convert(value, annotation)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (TypeError, OverflowError):
        words = [word for option in options(annotation) if get_origin(option) is Literal for word in get_args(option)]
        hint = suggest(value, words) if isinstance(value, str) else ""
        raise InputError(f"{name} must be {wording(annotation)}, not {format_value(value)}. {hint}".strip()) from None


def options(annotation: Any) -> tuple[Any, ...]:
    """The alternatives of a union, or any other annotation alone."""
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


def wording(annotation: Any) -> str:
    """Describes an annotation for an error message."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return f"{wording(arguments[0])} {arguments[1].text}"
    if origin in (Union, types.UnionType):
        return ", or ".join(map(wording, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is tuple and arguments[-1] is ...:
        return f"a list, each item {wording(arguments[0])}"
    if origin is tuple:
        return f"a list of {len(arguments)} ({'; '.join(dict.fromkeys(map(wording, arguments)))})"
    if origin is Callable:
        return "a gin reference (@name)"
    return _NAMES.get(origin or annotation, "any value")


def _convert(value: Any, annotation: Any) -> Any:
    """The value in its standard form. Raises TypeError if it does not fit."""
    if isinstance(value, Macro) or (isinstance(value, Reference) and value.called):
        return value  # Known only once gin has evaluated it.
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        converted = _convert(value, arguments[0])
        return _require(arguments[1].holds(converted), converted)
    if origin in (Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option)
            except TypeError:
                continue
        raise TypeError
    if origin is Literal:
        matches = [word for word in arguments if isinstance(value, str) and word.lower() == value.lower()]
        return _require(matches, matches)[0]
    if origin is tuple:
        _require(isinstance(value, list | tuple))
        kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        _require(len(kinds) == len(value))
        return tuple(map(_convert, value, kinds))
    if origin is Callable:
        return _require(isinstance(value, Reference) or callable(value), value)
    if annotation in (int, float):
        _require(isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value))
        return _require(annotation is float or value == int(value), annotation(value))
    if (origin or annotation) in _NAMES:
        return _require(isinstance(value, origin or annotation), value)
    return value


def _require(condition: object, value: Any = None) -> Any:
    if not condition:
        raise TypeError
    return value
