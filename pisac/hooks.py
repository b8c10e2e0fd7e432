"""Hooks: what a run does at an interval, besides collecting and updating."""

from typing import Any


class Hook:
    """Subclass this, and either set one of the two intervals and define `__call__`, or define `write`.

    Its methods get the `pisac.training.run.Run`.
    """

    every_frames = 0
    every_updates = 0
    at_end = False  # Also when the run ends.
    only_observes = False  # True promises to change nothing, so that runs with and without the hook are one method.
    state: dict[str, Any] = {}  # Plain JSON data that is saved with the run. Each hook gets a copy of its own.
    # A tracker that can lose points in a kill sets this in `start`: how many it still has. It then gets the rest again.
    points_kept: int | None = None

    def check(self, run: Any) -> None:
        """Runs before the run starts or resumes, and may refuse it by raising `pisac.InputError`."""

    def start(self, run: Any) -> None:
        """Runs when the run starts or resumes, with `state` restored."""

    def __call__(self, run: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(run).")

    def write(self, kind: str, tag: str, value: Any, step: int) -> None:
        """Receives each point that TensorBoard gets, once.

        `kind` is 'scalar', 'text' or 'histogram', or 'image' or 'video' with a file's bytes as the value.
        """

    def close(self) -> None:
        """Runs however the run ends."""


def is_tracker(hook: Hook) -> bool:
    return type(hook).write is not Hook.write
