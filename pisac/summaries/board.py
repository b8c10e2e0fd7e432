"""TensorBoard's event files. They are written as plain records, since each `tf.summary` call keeps some memory."""

import hashlib
import json
import re
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.image import metadata as image_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util import tensor_util

from pisac.storage import files
from pisac.storage.run_dir import RunDir

Listener = Callable[[str, str, Any, int], None]  # (kind, tag, value, step)
_PREFIX = "events.out.tfevents."


def _image_pb(tag: str, encoded: bytes, description: str | None = None) -> summary_pb2.Summary:
    """TensorBoard reads the size from the file, and so needs none in front of it."""
    summary = summary_pb2.Summary()
    tensor = tensor_util.make_tensor_proto(np.array([b"0", b"0", encoded], object))
    summary.value.add(tag=tag, tensor=tensor, metadata=image_metadata.create_summary_metadata(None, description))
    return summary


_SUMMARIES: dict[str, Callable] = {
    "scalar": scalar_pb,
    "histogram": histogram_pb,
    "image": _image_pb,
    "video": _image_pb,
    "text": text_pb,
}


def _number_or_text(value: Any) -> float | str:
    try:
        return float(value)
    except ValueError:
        return str(value)


class _Trackers:
    """Hands each point to each tracker once. A kill takes the run back to its checkpoint, but not what was sent."""

    def __init__(self, folder: RunDir, listeners: dict[str, Listener]) -> None:
        self._listeners, self._path = listeners, folder.root / ".tracked"
        self._sent: dict[str, int] = {}  # By tracker and tag, as JSON: the last step.
        if listeners:
            folder.claim(self._path).touch()
            lines = re.findall(r"^(.*) (\d+)\n", self._path.read_text("ascii", "replace"), re.MULTILINE)
            self._sent = {key: int(step) for key, step in lines}
            files.write_text(self._path, "".join(f"{key} {step}\n" for key, step in self._sent.items()))

    def send(self, kind: str, tag: str, value: Any, step: int) -> None:
        for name, listener in self._listeners.items():
            key = json.dumps([name, tag])
            if step > self._sent.get(key, -1):
                listener(kind, tag, value, step)
                with self._path.open("a", encoding="ascii") as file:
                    file.write(f"{key} {step}\n")


class Board:
    """Writes each tag at most once per step, also across restarts."""

    def __init__(
        self, folder: RunDir, flush_seconds: float, state: dict[str, Any] | None, listeners: dict[str, Listener]
    ) -> None:
        """Cuts the run's files back to `state`, which a checkpoint recorded, and opens a new one."""
        self._root, self._trackers = folder.root, _Trackers(folder, listeners)
        self._flush_seconds, self._flushed = flush_seconds, time.monotonic()
        self._last_steps: dict[str, int] = dict(state["last_steps"]) if state else {}
        sizes = state["sizes"] if state else {}
        own = [path for path in folder.ledger.paths() if path.name.startswith(_PREFIX)]
        for path in own:
            if path.name not in sizes:
                folder.ledger.delete(path)
            elif path.exists() and path.stat().st_size > sizes[path.name]:
                with path.open("r+b") as file:
                    file.truncate(sizes[path.name])
        self._paths = [*own, folder.claim(folder.root / f"{_PREFIX}{int(time.time())}.pisac{len(own):04d}")]
        self._writer = tf.io.TFRecordWriter(str(self._paths[-1]))
        self._write_event(file_version="brain.Event:2")

    def write(self, kind: str, tag: str, value: Any, step: int, description: str | None = None) -> None:
        """`kind` is 'scalar', 'histogram', 'text', or 'image' or 'video' for the bytes of a PNG or GIF file."""
        if step > self._last_steps.get(tag, -1):
            self._last_steps[tag] = step
            self._write_event(step=step, summary=_SUMMARIES[kind](tag, value, description=description))
            self._trackers.send(kind, tag, value, step)

    def write_labels(self, labels: dict[str, Any]) -> None:
        """This run's row in the HParams tab."""
        if "hparams" not in self._last_steps:
            self._last_steps["hparams"] = 0
            columns = {name: _number_or_text(value) for name, value in labels.items() if value is not None}
            # Without an ID, TensorBoard would merge the runs whose columns are equal.
            place = hashlib.sha256(bytes(self._root.resolve())).hexdigest()[:8]
            self._write_event(step=0, summary=hparams_pb(columns, trial_id=f"{self._root.resolve().name}-{place}"))

    def _write_event(self, **fields: Any) -> None:
        self._writer.write(event_pb2.Event(wall_time=time.time(), **fields).SerializeToString())
        if time.monotonic() - self._flushed > self._flush_seconds:
            self.flush()

    def flush(self) -> None:
        self._writer.flush()
        self._flushed = time.monotonic()

    def state(self) -> dict[str, Any]:
        self.flush()
        sizes = {path.name: path.stat().st_size for path in self._paths if path.exists()}
        return {"sizes": sizes, "last_steps": dict(self._last_steps)}

    def close(self) -> None:
        self._writer.close()
