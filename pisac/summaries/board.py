"""TensorBoard's event files. They are written as plain records, since each `tf.summary` call keeps some memory."""

import hashlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path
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

from pisac.hooks import Hook
from pisac.storage.run_dir import RunDir
from pisac.summaries.tracking import Point, Trackers

_PREFIX = "events.out.tfevents."


def _image_pb(tag: str, encoded: bytes, description: str | None = None) -> summary_pb2.Summary:
    """An image summary. TensorBoard reads the size from the file, so the size fields are 0."""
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


def _points_in(path: Path) -> Iterator[Point]:
    """The scalars, images and videos in an event file."""
    for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
        event = event_pb2.Event.FromString(record)
        for value in event.summary.value:
            plugin = value.metadata.plugin_data.plugin_name
            if plugin == "scalars":
                yield "scalar", value.tag, float(tensor_util.make_ndarray(value.tensor)), event.step
            elif plugin == "images":
                data = value.tensor.string_val[2]
                yield "video" if data.startswith(b"GIF") else "image", value.tag, data, event.step


class Board:
    """Writes each tag at most once per step, also across restarts."""

    def __init__(
        self, folder: RunDir, flush_seconds: float, state: dict[str, Any] | None, trackers: dict[str, Hook]
    ) -> None:
        """Cuts the run's files back to `state`, which a checkpoint recorded, and opens a new one."""
        self._root = folder.root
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
        earlier_points = (point for path in sorted(own) if path.exists() for point in _points_in(path))
        self._trackers = Trackers(folder, trackers, earlier_points)
        self._paths = [*own, folder.claim(folder.root / f"{_PREFIX}{int(time.time())}.pisac{len(own):04d}")]
        self._writer = tf.io.TFRecordWriter(str(self._paths[-1]))
        self._write_event(file_version="brain.Event:2")

    def write(self, kind: str, tag: str, value: Any, step: int, description: str | None = None) -> None:
        """Writes a point. `kind` is 'scalar', 'histogram', 'text', or 'image' or 'video' for a file's bytes."""
        if step > self._last_steps.get(tag, -1):
            self._last_steps[tag] = step
            self._write_event(step=step, summary=_SUMMARIES[kind](tag, value, description=description))
            self._trackers.send(kind, tag, value, step)

    def write_labels(self, labels: dict[str, Any]) -> None:
        """Writes this run's row of the HParams tab."""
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
