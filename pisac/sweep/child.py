"""The child processes of a sweep: one that checks every point, and one for each run."""

import collections
import dataclasses
import json
import os
import signal
import subprocess
import sys
import threading
import time
from typing import Any

from pisac import launch, machine
from pisac.config import sources, users_code
from pisac.errors import InputError, describe, exit_status
from pisac.storage.run_dir import RunDir
from pisac.sweep.points import Point

_GRACE_SECONDS = 30
_PRESETS_CHANGED = (
    "The presets have changed since some of these runs began. Those keep their stored settings, and new runs take "
    "the present ones."
)
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}


def cards_for(slot: int, gpus: list[str], count: int) -> str | None:
    """CUDA_VISIBLE_DEVICES for the run in that slot, if each run takes `count` of the `gpus`."""
    cards = [gpus[(slot * count + index) % len(gpus)] for index in range(min(count, len(gpus)))]
    return ",".join(cards) or None


def start_run(point: Point, threads: int, gpu: str | None = None) -> subprocess.Popen:
    """Starts a run in a child process, which saves and exits when its standard input closes or its parent dies."""
    variables = {machine.THREADS_VARIABLE: str(threads)}
    if gpu is not None:
        variables["CUDA_VISIBLE_DEVICES"] = gpu  # The renderer follows it.
    # Dask sets this for its workers. It makes glibc give back the update's buffers, which then fault in again.
    inherited = {name: value for name, value in os.environ.items() if name != "MALLOC_TRIM_THRESHOLD_"}
    point.log.parent.mkdir(parents=True, exist_ok=True)
    with point.log.open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", __name__, "run", json.dumps(dataclasses.asdict(point))],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=point.working_directory,
            env=_ENVIRONMENT | inherited | variables,
            start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops each run once.
        )


def ask_to_stop(process: subprocess.Popen) -> None:
    assert process.stdin is not None
    process.stdin.close()


def check(points: list[Point]) -> dict[str, Any]:
    """Checks the points in a child process. Returns 'error', or 'finished', 'memory' (bytes) and 'warnings'."""
    child = subprocess.run(
        [sys.executable, "-m", __name__, "check"],
        input=json.dumps([dataclasses.asdict(point) for point in points]),
        capture_output=True,
        text=True,
        cwd=points[0].working_directory,
        env=_ENVIRONMENT | dict(os.environ),
    )
    if child.returncode:
        cause = (child.stderr.strip().splitlines() or [f"status {child.returncode}"])[-1]
        return {"error": f"Checking the sweep crashed: {cause}. Try `pisac doctor`."}
    return json.loads(child.stdout.splitlines()[-1])


def _check_here(points: list[Point]) -> dict[str, Any]:
    from pisac.training import runtime

    arms: dict[str, list[Point]] = {}
    for point in points:
        arms.setdefault(point.arm, []).append(point)
    checked: dict[str, Any] = {"finished": [], "memory": 0.0, "warnings": []}
    variants: dict[str, Point] = {}  # By what a run learns.
    for seeds in arms.values():
        try:
            # Devices can be set up only once in a process, so there are as many as any arm needs.
            runtime.start(machine.threads(), most_devices([each[0] for each in arms.values()]))
            learned = _check_arm(seeds, checked)
            twin = variants.setdefault(repr((learned, seeds[0].grid)), seeds[0])
            if twin is not seeds[0]:
                raise InputError(
                    f"the variants {twin.variant} and {seeds[0].variant} would be the same run with these configs. "
                    "Leave one out."
                )
        except InputError as error:
            return {"error": f"{seeds[0].name}: {describe(error)}"}
    return checked


def most_devices(points: list[Point]) -> int:
    return max((point.config().get("num_devices") for point in {p.arm: p for p in points}.values()), default=1)


def _check_arm(seeds: list[Point], checked: dict[str, Any]) -> dict[str, Any]:
    """Adds its findings to `checked`, and returns the settings that have a say in the arm's results."""
    from pisac.training import continuation, record, start

    config, ignored = seeds[0].config(), ["random_seed"]
    if all(RunDir(point.folder).record.exists() for point in seeds):
        # The run that these started from may be gone by now. Each run checks the setting when it resumes.
        config += sources.plain("the sweep", init_encoder_from=None)
        ignored.append("init_encoder_from")
    with start.prepare(RunDir(seeds[0].folder), config) as made:
        checked["memory"] = max(checked["memory"], sum(made.source.model.bytes_needed.values()))
        checked["warnings"] += start.warnings_of(made)
        code, older = record.make(made.config, made.source, None)["modules"], collections.defaultdict(list)
        for point in seeds:
            folder = RunDir(point.folder)
            folder.check_is_run_or_empty()
            if not folder.record.exists():
                continue
            stored, own = folder.read_record(), point.config()
            if continuation.with_stored_settings(folder, stored, continuation.describe(own), own)[1]:
                checked["warnings"].append(_PRESETS_CHANGED)
            elif record.check(folder, stored, made.config, made.source, ignored):
                checked["finished"].append(point.folder)
            for module in users_code.edited(code, stored["modules"]):
                older[module].append(point.name)
        idle = made.source.model.idle_settings(made.settings)
        learned = {key: value for key, value in made.config.in_force().items() if sources.short_key(key) not in idle}
        learned["init_encoder_from"] = seeds[0].config().get("init_encoder_from")
    checked["warnings"] += [
        f"The code of {module} has changed since {', '.join(names)} ran. Runs from now on may learn differently."
        for module, names in older.items()
    ]
    return learned


def run_here(point: Point) -> None:
    # After a worker's death or a requeue, the run's earlier process may still be saving.
    deadline = time.monotonic() + _GRACE_SECONDS
    while RunDir(point.folder).is_locked() and time.monotonic() < deadline:
        time.sleep(0.2)
    launch.train(point.folder, point.config(), {"variant": point.variant, "grid": point.grid})


def _stop_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os._exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    if sys.argv[1] == "check":
        launch.load_tensorflow()
        print("\n" + json.dumps(_check_here([Point(**fields) for fields in json.load(sys.stdin)])))
    else:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
        sys.exit(exit_status(lambda: run_here(Point(**json.loads(sys.argv[2])))))
