"""Progress on the terminal: a bar, or plain lines when the output is redirected."""

import collections
import datetime
import sys
import time
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

_BAR_SECONDS, _LINE_SECONDS = 0.25, 30.0
_SPEED_WINDOW_SECONDS = 120


class Display:
    def __init__(self, unit: str, total: int) -> None:
        self._unit, self._total = unit, total
        self._history: collections.deque[tuple[float, int]] = collections.deque()
        self._next_time = 0.0
        self._bar = None
        if sys.stdout.isatty():
            columns = (BarColumn(bar_width=None), TextColumn("{task.description}", markup=False))
            self._bar = Progress(
                *columns, console=Console(highlight=False), auto_refresh=False, transient=True, expand=True
            )
            self._task = self._bar.add_task("", total=total)

    def __enter__(self) -> "Display":
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._bar:
            self._bar.stop()

    def say(self, text: str) -> None:
        if self._bar:
            self._bar.console.print(text, markup=False, soft_wrap=True)
        else:
            print(text, flush=True)

    def show(self, done: int, latest_return: float | None, activity: str | None) -> None:
        """Shows the progress. `activity` names work that has another speed, and replaces the speed and time left."""
        now = time.monotonic()
        if activity not in (None, "evaluating"):
            self._history = collections.deque([(now, done)])
        if now < self._next_time:
            return
        self._next_time = now + (_BAR_SECONDS if self._bar else _LINE_SECONDS)
        self._history.append((now, done))
        while len(self._history) > 2 and now - self._history[0][0] > _SPEED_WINDOW_SECONDS:
            self._history.popleft()
        parts = [f"{done:,}/{self._total:,} {self._unit}"]
        speed = (done - self._history[0][1]) / max(now - self._history[0][0], 1e-9)
        if activity:
            parts.append(activity)
        elif speed:
            left = datetime.timedelta(seconds=round((self._total - done) / speed))
            parts += [f"{speed:,.{0 if speed >= 10 else 1}f} {self._unit}/s", f"{left} left"]
        if latest_return is not None:
            parts.append(f"return {latest_return:.1f}")
        if self._bar:
            self._bar.update(self._task, completed=done, description="  ".join(parts), refresh=True)
        else:
            print("  ".join(parts), flush=True)
