"""Runs a sweep's points as processes on this machine."""

import collections
import os
import subprocess
from typing import Any

from pisac import machine
from pisac.sweep import child
from pisac.sweep.points import Point


def default_jobs(bytes_per_run: float, devices_per_run: int = 1) -> int:
    """As many runs as the GPUs serve, or else one per core, as far as memory goes."""
    gpus = machine.gpus()
    places = len(gpus) // devices_per_run if gpus else machine.cores()
    return max(1, min(places, int(machine.memory_bytes() // bytes_per_run)))


class LocalRunner:
    def __init__(self, jobs: int | None) -> None:
        self._jobs = jobs
        self._waiting: collections.deque[Point] = collections.deque()
        self._slots: dict[int, tuple[Point, subprocess.Popen]] = {}

    def check(self, points: list[Point]) -> dict[str, Any]:
        return child.check(points)

    def start(self, points: list[Point], bytes_per_run: float) -> None:
        """Shares out the machine for runs like these. `add` queues them."""
        self._devices = child.most_devices(points)
        self._size = min(self._jobs or default_jobs(bytes_per_run, self._devices), max(1, len(points)))
        self._gpus = machine.gpus()
        chosen = os.environ.get(machine.THREADS_VARIABLE)
        self._threads = machine.threads() if chosen else max(1, machine.cores() // self._size)

    def add(self, points: list[Point]) -> None:
        self._waiting.extend(points)

    def has_room(self) -> bool:
        return len(self._slots) + len(self._waiting) < self._size

    def stop(self, point: Point) -> None:
        """Takes a run out of the queue, or asks it to save and exit."""
        if point in self._waiting:
            self._waiting.remove(point)
        for running, process in self._slots.values():
            if running == point:
                child.ask_to_stop(process)

    def poll(self) -> dict[str, int]:
        """Starts what can start, and gives the exit status of each run that has ended, by folder."""
        ended = {}
        for slot, (point, process) in list(self._slots.items()):
            if process.poll() is not None:
                child.ask_to_stop(process)
                ended[point.folder] = process.returncode
                del self._slots[slot]
        for slot in range(self._size):
            if slot not in self._slots and self._waiting:
                point = self._waiting.popleft()
                gpu = child.cards_for(slot, self._gpus, self._devices)
                self._slots[slot] = point, child.start_run(point, self._threads, gpu)
        return ended

    def running(self) -> set[str]:
        return {point.folder for point, _ in self._slots.values()}

    def close(self) -> None:
        """Saves and stops every run."""
        for _, process in self._slots.values():
            child.ask_to_stop(process)
        for _, process in self._slots.values():
            process.wait()
