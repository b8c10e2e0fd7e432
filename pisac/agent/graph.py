"""Runs an update as a TensorFlow graph, and brings its metrics back as one vector."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pisac.data.dataset import Batch


@dataclasses.dataclass
class Report:
    """What one update has to say, by tag. Apart from the metrics, it is tensors that the update made anyway."""

    metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    images: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    histograms: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    gradients: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)  # By optimiser and variable, clipped.


class UpdateGraph:
    """Traces `update` at once, so that a mistake in it shows before a run starts. Tracing changes no variable."""

    def __init__(self, update: Callable[[Batch], Report], spec: Batch, compiled: bool, xla: bool) -> None:
        self._update, self._spec = update, spec
        self._function: Callable[..., list[tf.Tensor]] = self._flat_update
        self.metric_names: list[str] = []
        if compiled:
            self._traced = tf.function(self._flat_update, autograph=False, jit_compile=xla)
            self._function = self._traced.get_concrete_function(*tf.nest.flatten(spec))

    def compiles_with_xla(self) -> bool:
        try:
            self._traced.experimental_get_compiler_ir(*tf.nest.flatten(self._spec))("hlo")
        except (ValueError, tf.errors.OpError):
            return False
        return True

    def _flat_update(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        """Flat lists pass in and out of a graph several times faster than nests."""
        report = self._update(tf.nest.pack_sequence_as(self._spec, tensors))
        groups = (report.images, report.histograms, report.gradients)
        self.metric_names, self._tags = list(report.metrics), [list(group) for group in groups]
        metrics = [tf.reshape(tf.cast(value, tf.float32), []) for value in report.metrics.values()]
        return [tf.convert_to_tensor(metrics, tf.float32), *(tensor for group in groups for tensor in group.values())]

    def __call__(self, batch: Batch) -> Report:
        metrics, *rest = self._function(*map(tf.convert_to_tensor, tf.nest.flatten(batch)))
        tensors = iter(rest)
        groups = [{tag: next(tensors) for tag in tags} for tags in self._tags]
        return Report(dict(zip(self.metric_names, metrics.numpy().tolist())), *groups)
