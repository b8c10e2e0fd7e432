"""Runs a sweep's points on a Dask cluster whose workers share the sweep's folder."""

import collections
import contextlib
import os
import threading
import time
import uuid
from typing import Any

from pisac import machine
from pisac.errors import InputError, describe, require, warn
from pisac.storage.run_dir import RunDir
from pisac.sweep import child
from pisac.sweep.points import Point

_RESUBMISSIONS = 5  # On top of the three worker deaths that Dask allows a task.
_STOP_SECONDS = 60
_SLOTS: dict[int, int] = {}  # On a worker: a number for each of its threads, which picks its card.
_SLOTS_LOCK = threading.Lock()


def _run_on_worker(point: Point, threads: int | None, stop_name: str) -> int | None:
    """Runs a point in one of a worker's threads. Returns its exit status, or None if the sweep stopped first."""
    import distributed

    stop = distributed.Event(stop_name)
    if stop.is_set():
        return None
    slots, gpus = distributed.get_worker().state.nthreads, machine.gpus()
    with _SLOTS_LOCK:
        slot = _SLOTS.setdefault(threading.get_ident(), len(_SLOTS))
    own = machine.threads() if os.environ.get(machine.THREADS_VARIABLE) else max(1, machine.cores() // slots)
    process = child.start_run(point, threads or own, child.cards_for(slot, gpus, child.most_devices([point])))
    try:
        while process.poll() is None and not stop.is_set():
            time.sleep(0.5)
    finally:
        child.ask_to_stop(process)
    return process.wait()


class DaskRunner:
    def __init__(self, address: str) -> None:
        distributed = self._distributed = require("distributed", "cluster")
        try:
            self._client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address} ({describe(error)}). Start one first.") from None
        self._stop_name = f"pisac-stop-{uuid.uuid4().hex}"
        self._futures: dict[str, Any] = {}
        self._points: dict[str, tuple[int, Point]] = {}  # By folder, with its place in the queue.
        self._tries: collections.Counter[str] = collections.Counter()
        self._stopped: set[str] = set()

    def check(self, points: list[Point]) -> dict[str, Any]:
        """Checks the points on a worker, because its renderer and memory are the ones that count."""
        if not self._client.nthreads():
            print("Waiting for a Dask worker ...", flush=True)
        try:
            return self._client.submit(child.check, points, pure=False).result()
        except Exception as error:
            return {"error": f"A worker could not check the sweep ({describe(error)}). It needs pisac and this folder."}

    def start(self, points: list[Point], bytes_per_run: float) -> None:
        """The cluster's workers share out their machines themselves."""

    def add(self, points: list[Point]) -> None:
        for point in points:
            self._points[point.folder] = len(self._points), point
            self._submit(point.folder)

    def has_room(self) -> bool:
        return len(self._futures) < max(1, sum(self._client.nthreads().values()))

    def stop(self, point: Point) -> None:
        """Asks a run to save and exit, or not to start."""
        self._stopped.add(point.folder)
        self._distributed.Event(self._stop_name + point.folder, client=self._client).set()

    def _submit(self, folder: str) -> None:
        index, point = self._points[folder]
        threads = machine.threads() if os.environ.get(machine.THREADS_VARIABLE) else None
        self._tries[folder] += 1
        self._futures[folder] = self._client.submit(
            _run_on_worker, point, threads, self._stop_name + folder, pure=False, priority=-index
        )

    def poll(self) -> dict[str, int]:
        ended = {}
        for folder, future in list(self._futures.items()):
            if not future.done():
                continue
            del self._futures[folder]
            try:
                status = future.result()
            except self._distributed.KilledWorker:
                status = -1
            except Exception as error:
                warn(f"{folder}: {describe(error)}")
                status = 1
            # Anything but these is a signal, as when a cluster takes a worker's node back.
            if status not in (0, 1, 2) and self._tries[folder] <= _RESUBMISSIONS and folder not in self._stopped:
                self._submit(folder)
            else:
                ended[folder] = status
        return ended

    def running(self) -> set[str]:
        """The folders of the runs under way. Their locks tell, since Dask hands out more tasks than are run."""
        return {folder for folder in self._futures if RunDir(folder).is_locked()}

    def close(self) -> None:
        if self._futures:
            with contextlib.suppress(OSError):
                for folder in self._futures:
                    self.stop(self._points[folder][1])
            deadline = time.monotonic() + _STOP_SECONDS
            while time.monotonic() < deadline and not all(future.done() for future in self._futures.values()):
                time.sleep(0.2)
        self._futures = {}
        self._client.close()
