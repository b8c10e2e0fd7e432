"""Takes a sweep from its list of points to its exit status."""

import contextlib
import shlex
import sys
import time
from pathlib import Path
from typing import Any

from pisac import signals
from pisac.errors import InputError, Interrupted, warn
from pisac.storage import files, finish
from pisac.storage.run_dir import RunDir
from pisac.sweep import child, status
from pisac.sweep.cluster import DaskRunner
from pisac.sweep.local import LocalRunner
from pisac.sweep.points import Point

POLL_SECONDS = 0.5

Runner = LocalRunner | DaskRunner


def run(points: list[Point], jobs: int | None, dask: str | None, index: int | None, dry_run: bool) -> int:
    if index is not None and index >= len(points):
        raise InputError(f"--index {index} is past the end: this sweep has points 0 to {len(points) - 1}.")
    if index is not None and not dry_run:
        child.run_here(points[index])
        return 0
    with contextlib.closing(make_runner(jobs, dask)) as runner:
        print(f"Checking {len(points):,} runs, and compiling each kind ...", file=sys.stderr, flush=True)
        checked = check(runner, points)
        states = {point.folder: "waiting" for point in points} | dict.fromkeys(checked["finished"], "finished")
        if dry_run:
            for number, point in enumerate(points):
                if index in (None, number):
                    print(f"{number:>5}  {point.name}{'  (finished)' if states[point.folder] == 'finished' else ''}")
            return 0
        root = files.make_output_folder(Path(points[0].folder).parent)
        with signals.requests_to_stop() as received:
            waiting = [point for point in points if states[point.folder] == "waiting"]
            runner.start(waiting, checked["memory"])
            runner.add(waiting)
            _watch(runner, points, states, received)
            runner.close()  # While a second Ctrl-C is still ours to answer.
    if received:
        raise Interrupted(received[0])
    for warning, names in status.warnings(points).items():
        if warning not in checked["warnings"]:
            warn(f"{', '.join(names)}: {warning}")
    failures = print_failures(points, states)
    print(f"{len(points) - failures} of {len(points)} runs finished.")
    print(f"Next: pisac report {shlex.quote(str(root))} --out report")
    return 1 if failures else 0


def make_runner(jobs: int | None, dask: str | None) -> Runner:
    return DaskRunner(dask) if dask else LocalRunner(jobs)


def check(runner: Runner, points: list[Point]) -> dict[str, Any]:
    """Refuses points that cannot run, and prints their warnings. Returns what `child.check` found."""
    if all(finish.was_finished_by(RunDir(point.folder), point.config().digest()) for point in points):
        return {"finished": [point.folder for point in points], "memory": 1, "warnings": []}
    checked = runner.check(points)
    if "error" in checked:
        raise InputError(checked["error"])
    for warning in dict.fromkeys(checked["warnings"]):
        warn(warning)
    return checked


def poll(runner: Runner, states: dict[str, str]) -> None:
    """Brings the runs' `states` up to date. A run that was stopped stays so."""
    ended = {folder: "failed" if code else "finished" for folder, code in runner.poll().items()}
    for folder, state in (dict.fromkeys(runner.running(), "running") | ended).items():
        if states[folder] != "stopped":
            states[folder] = state


def print_failures(points: list[Point], states: dict[str, str]) -> int:
    """Prints the last line of each failed run's log, and returns how many there are."""
    failed = [point for point in points if states[point.folder] == "failed"]
    for point in failed:
        last_lines = point.log.read_text(errors="replace").strip().splitlines()[-1:] if point.log.exists() else []
        print(f"{point.name} failed: {''.join(last_lines).removeprefix('error: ')} (see {point.log})", file=sys.stderr)
    return len(failed)


def _watch(runner: Runner, points: list[Point], states: dict[str, str], received: list[int]) -> None:
    with status.show(points) as show:
        while not received:
            poll(runner, states)
            show(states)
            if not {"waiting", "running"} & set(states.values()):
                return
            time.sleep(POLL_SECONDS)
