"""The three ways a command ends early, and how they reach the user."""

import contextlib
import contextvars
import difflib
import importlib
import os
import signal
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

TRACEBACK_VARIABLE = "PISAC_TRACEBACK"
_collections: list[list[str]] = []
_silent = contextvars.ContextVar("silent", default=False)


class InputError(ValueError):
    """Bad input, found before anything was changed. The message names the cause and the fix."""


class RunFailed(RuntimeError):
    """A run stopped on a fault. Its last checkpoint is intact."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the work, after it was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(signal_number).name}")
        self.signal_number = signal_number


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `name`, if any is near."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    return f"Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def require(module: str, extra: str) -> Any:
    """Imports an optional package, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(f"This needs the package {error.name}. Run `scripts/setup {extra}` in the checkout.") from None


def describe(error: BaseException) -> str:
    """An error as one line, without the call stack that gin and TensorFlow add to messages."""
    lines = [line.strip() for line in str(error).split("\n  In call to configurable")[0].splitlines()]
    message = " ".join(line for line in lines if line)
    return message if isinstance(error, InputError | RunFailed) else f"{type(error).__name__}: {message}"


def users_line(error: BaseException) -> str:
    """Names the innermost line of the user's own code that `error` passed through, if any."""
    package = Path(__file__).resolve().parent
    ours = [package, (package / "encoders").resolve(), Path(sysconfig.get_path("stdlib")).resolve()]
    if isinstance(error, SyntaxError) and error.filename:
        return f" (at {error.filename}, line {error.lineno})"
    # Keras converts a layer's code, and keeps the lines of the original beside the error.
    converted = getattr(getattr(error, "ag_error_metadata", None), "translated_stack", ())
    for frame in (*converted, *reversed(traceback.extract_tb(error.__traceback__))):
        path = Path(frame.filename)
        written = path.is_file() and not path.name.startswith("__autograph_generated")
        if written and "site-packages" not in path.parts and not any(map(path.resolve().is_relative_to, ours)):
            return f" (at {frame.filename}, line {frame.lineno}; {TRACEBACK_VARIABLE}=1 shows the whole traceback)"
    return ""


@contextlib.contextmanager
def as_bad_input() -> Iterator[None]:
    """Reports any error as bad input. While parts are built, only settings or a user's code can be at fault."""
    try:
        yield
    except InputError as error:
        raise InputError(describe(error)) from error.__cause__ or error
    except Exception as error:
        raise InputError(f"These settings cannot be built: {describe(error)}{users_line(error)}") from error


def announce(activity: str) -> None:
    """Prints what is taking time: to standard error at a terminal, and otherwise to standard output."""
    print(f"{activity} ...", file=sys.stderr if sys.stderr.isatty() else sys.stdout, flush=True)


def warn(message: str) -> None:
    """Prints a warning. Within a run, each is printed once, and kept in run.json."""
    if not any(message in collected for collected in _collections):
        if not _silent.get():
            print(f"warning: {message}", file=sys.stderr, flush=True)
        for collected in _collections:
            collected.append(message)


@contextlib.contextmanager
def collected_warnings(silent: bool = False) -> Iterator[list[str]]:
    _collections.append([])
    token = _silent.set(silent)
    try:
        yield _collections[-1]
    finally:
        _collections.pop()
        _silent.reset(token)


def exit_status(command: Callable[[], int | None]) -> int:
    """Runs a command: 0 done, 1 a failed run, 2 bad input, 128 + n after signal n."""
    try:
        return command() or 0
    except (InputError, RunFailed, OSError) as error:
        if os.environ.get(TRACEBACK_VARIABLE):
            traceback.print_exception(error)
        print(f"error: {describe(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Exception as error:
        if not (where := users_line(error)) or os.environ.get(TRACEBACK_VARIABLE):
            raise
        print(f"error: {describe(error)}{where}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print(f"Saved and {stop}. The same command continues.", file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
