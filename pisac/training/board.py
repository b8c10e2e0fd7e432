"""TensorBoard's event files."""

from pathlib import Path
from typing import Any

import tensorflow as tf

_PATTERN = "events.out.tfevents.*"


class Board:
    """Writes each tag at most once per step, also across restarts."""

    def __init__(self, root: Path, flush_seconds: float, state: dict[str, Any] | None) -> None:
        """Cuts the files back to `state`, which a checkpoint recorded, and opens a new one."""
        self._root = root
        self._last_steps: dict[str, int] = dict(state["last_steps"]) if state else {}
        sizes = state["sizes"] if state else {}
        for path in root.glob(_PATTERN):
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                with path.open("r+b") as file:
                    file.truncate(sizes[path.name])
        with tf.device("CPU"):
            self._writer = tf.summary.create_file_writer(
                str(root), max_queue=1000, flush_millis=int(1000 * flush_seconds)
            )

    def write(self, kind: str, tag: str, value: Any, step: int) -> None:
        """`kind` is 'scalar', 'histogram', 'image' or 'text'."""
        if step > self._last_steps.get(tag, -1):
            self._last_steps[tag] = step
            with tf.device("CPU"), self._writer.as_default(), tf.summary.record_if(True):
                getattr(tf.summary, kind)(tag, value, step=step)

    def flush(self) -> None:
        self._writer.flush()

    def state(self) -> dict[str, Any]:
        self.flush()
        sizes = {path.name: path.stat().st_size for path in self._root.glob(_PATTERN)}
        return {"sizes": sizes, "last_steps": dict(self._last_steps)}

    def close(self) -> None:
        self._writer.close()
