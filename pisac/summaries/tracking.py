"""Hands each of TensorBoard's points to each tracker once, however the run is stopped.

A kill takes the run back to its checkpoint, and not what was sent. The file `.tracked` therefore lists every point that
a tracker was handed, as a line of JSON: [tracker, tag, step].
"""

import json
from collections.abc import Iterable
from typing import Any

from pisac.hooks import Hook
from pisac.storage import files
from pisac.storage.run_dir import RunDir

Point = tuple[str, str, Any, int]  # (kind, tag, value, step)


class Trackers:
    def __init__(self, folder: RunDir, trackers: dict[str, Hook], earlier_points: Iterable[Point]) -> None:
        """A tracker that tells its `points_kept` gets those of the `earlier_points` that it lacks."""
        self._trackers, self._path = trackers, folder.root / ".tracked"
        self._last_steps: dict[tuple[str, str], int] = {}  # By tracker and tag.
        if not trackers:
            return
        folder.claim(self._path).touch()
        *lines, _ = self._path.read_text("ascii").split("\n")  # A kill may have cut the last one short.
        handed = [json.loads(line) for line in lines]
        counting = [name for name, tracker in trackers.items() if tracker.points_kept is not None]
        for name in counting:
            kept = [entry for entry in handed if entry[0] == name][: trackers[name].points_kept]
            handed = [entry for entry in handed if entry[0] != name] + kept
        files.write_text(self._path, "".join(f"{json.dumps(entry)}\n" for entry in handed))
        self._last_steps = {(name, tag): step for name, tag, step in handed}
        for point in earlier_points if counting else ():
            for name in counting:
                self._hand_over(name, *point)

    def send(self, kind: str, tag: str, value: Any, step: int) -> None:
        for name in self._trackers:
            self._hand_over(name, kind, tag, value, step)

    def _hand_over(self, name: str, kind: str, tag: str, value: Any, step: int) -> None:
        if step > self._last_steps.get((name, tag), -1):
            self._trackers[name].write(kind, tag, value, step)
            with self._path.open("a", encoding="ascii") as file:
                file.write(f"{json.dumps([name, tag, step])}\n")
