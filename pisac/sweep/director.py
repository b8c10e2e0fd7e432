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

_POLL_SECONDS = 0.5


def run(points: list[Point], jobs: int | None, dask: str | None, index: int | None, dry_run: bool) -> int:
    if index is not None and index >= len(points):
        raise InputError(f"--index {index} is past the end: this sweep has points 0 to {len(points) - 1}.")
    if index is not None and not dry_run:
        child.run_here(points[index])
        return 0
    runner: LocalRunner | DaskRunner = DaskRunner(dask) if dask else LocalRunner(jobs)
    with contextlib.ExitStack() as stack:
        stack.callback(runner.close)
        print(f"Checking {len(points):,} runs, and compiling each kind ...", file=sys.stderr, flush=True)
        if all(finish.was_finished_by(RunDir(point.folder), point.config().digest()) for point in points):
            checked: dict[str, Any] = {"finished": [point.folder for point in points], "memory": 1, "warnings": []}
        else:
            checked = runner.check(points)
        if "error" in checked:
            raise InputError(checked["error"])
        for warning in dict.fromkeys(checked["warnings"]):
            warn(warning)
        states = {point.folder: "waiting" for point in points} | dict.fromkeys(checked["finished"], "finished")
        if dry_run:
            for number, point in enumerate(points):
                if index in (None, number):
                    print(f"{number:>5}  {point.name}{'  (finished)' if states[point.folder] == 'finished' else ''}")
            return 0
        root = files.make_output_folder(Path(points[0].folder).parent)
        received = stack.enter_context(signals.requests_to_stop())
        runner.start([point for point in points if states[point.folder] == "waiting"], checked["memory"])
        _watch(runner, points, states, received)
        runner.close()  # While a second Ctrl-C is still ours to answer.
    if received:
        raise Interrupted(received[0])
    for warning, names in status.warnings(points).items():
        if warning not in checked["warnings"]:
            warn(f"{', '.join(names)}: {warning}")
    failed = [point for point in points if states[point.folder] == "failed"]
    for point in failed:
        last_lines = point.log.read_text(errors="replace").strip().splitlines()[-1:] if point.log.exists() else []
        print(f"{point.name} failed: {''.join(last_lines).removeprefix('error: ')} (see {point.log})", file=sys.stderr)
    print(f"{len(points) - len(failed)} of {len(points)} runs finished.")
    print(f"Next: pisac report {shlex.quote(str(root))} --out report")
    return 1 if failed else 0


def _watch(runner: LocalRunner | DaskRunner, points: list[Point], states: dict[str, str], received: list[int]) -> None:
    with status.show(points) as show:
        while not received:
            ended = runner.poll()
            states |= dict.fromkeys(runner.running(), "running")
            states |= {folder: "failed" if code else "finished" for folder, code in ended.items()}
            show(states)
            if not {"waiting", "running"} & set(states.values()):
                return
            time.sleep(_POLL_SECONDS)
