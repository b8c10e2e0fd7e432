"""The sweep's live table, or plain lines when the output is redirected."""

import collections
import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from pisac.errors import InputError
from pisac.storage.run_dir import RunDir
from pisac.sweep.points import Point

_ORDER = ("running", "failed", "waiting", "finished", "stopped")
_LINE_SECONDS = 60


def _record(point: Point) -> dict[str, Any]:
    try:
        return dict(RunDir(point.folder).read_record())
    except InputError:
        return {}


def warnings(points: list[Point]) -> dict[str, list[str]]:
    """The names of the runs that gave each warning."""
    runs = collections.defaultdict(list)
    for point in points:
        for warning in _record(point).get("warnings", ()):
            runs[warning].append(point.name)
    return runs


def progress(point: Point) -> tuple[str, str, str]:
    """A run's frames, latest evaluation return and count of warnings, as text, from its own files."""
    record, log_path = _record(point), RunDir(point.folder).train_csv
    if "budget_updates" in record:
        record = record | {"frames": record["gradient_steps"], "budget_frames": record["budget_updates"]}
    if not record.keys() >= {"frames", "budget_frames", "latest_return"}:
        return "", "", ""
    frames, latest, warned = record["frames"], record["latest_return"], len(record.get("warnings", ()))
    with contextlib.suppress(OSError, ValueError, IndexError), log_path.open("rb") as log:
        log.seek(max(0, log_path.stat().st_size - 8192))
        frames = max(frames, int(log.read().split(b"\n")[-2].partition(b",")[0]))
    return f"{frames:,}/{record['budget_frames']:,}", "" if latest is None else f"{latest:.1f}", str(warned or "")


def _summary(states: dict[str, str]) -> str:
    counts = {state: list(states.values()).count(state) for state in _ORDER}
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count)


def _table(points: list[Point], states: dict[str, str], height: int) -> Table:
    table = Table(
        "run", "state", "frames", "return", "warnings", box=None, caption=_summary(states), caption_justify="left"
    )
    if len(points) > height:
        points = sorted(points, key=lambda point: _ORDER.index(states[point.folder]))[:height]
    for point in points:
        table.add_row(*map(Text, (point.name, states[point.folder], *progress(point))))
    return table


@contextlib.contextmanager
def show(points: list[Point]) -> Iterator[Callable[[dict[str, str]], None]]:
    """Yields a function that shows each run's state, given by folder."""
    if sys.stdout.isatty():
        console = Console(highlight=False)
        with Live(console=console, auto_refresh=False) as live:
            yield lambda states: live.update(_table(points, states, max(1, console.height - 4)), refresh=True)
        return
    printed: dict[str, tuple[str, float]] = {}

    def print_changes(states: dict[str, str]) -> None:
        for point in points:
            state, (before, when) = states[point.folder], printed.get(point.folder, ("waiting", 0.0))
            if state != before or (state == "running" and time.monotonic() - when > _LINE_SECONDS):
                printed[point.folder] = state, time.monotonic()
                frames, latest, warned = progress(point)
                details = [
                    frames and f"{frames} frames",
                    latest and f"return {latest}",
                    warned and f"warnings: {warned}",
                ]
                print("  ".join(filter(None, [point.name, state, *details])), flush=True)

    yield print_changes
