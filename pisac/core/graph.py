"""Runs an update as a TensorFlow graph, and brings its metrics back as one vector."""

import collections
import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pisac.core import variables
from pisac.core.types import Batch, UpdateLog


def direct(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Calls a traced function of flat tensors without TensorFlow's checks, which cost as much as a small network."""
    captured = function.captured_inputs
    return lambda *tensors: function._call_flat(list(tensors), captured)


class _Metrics(collections.UserDict):
    """They stay on the device until one is asked for, so that the host can run ahead of it."""

    def __init__(self, names: list[str], vector: tf.Tensor) -> None:
        self._names, self._vector = names, vector

    @functools.cached_property
    def data(self) -> dict[str, float]:  # type: ignore[override]
        return dict(zip(self._names, self._vector.numpy().tolist()))


class UpdateGraph:
    """Traces `update` at once, so that a mistake in it shows before a run starts. Tracing changes no variable."""

    def __init__(self, update: Callable[[Batch], UpdateLog], spec: Batch, compiled: bool, xla: bool) -> None:
        self._update, self._spec = update, spec
        self._function: Callable[..., list[tf.Tensor]] = self._flat_update
        self.metric_names: list[str] = []
        self._concrete: Any = None
        if compiled:
            self._traced = tf.function(self._flat_update, autograph=False, jit_compile=xla)
            self._concrete = self._traced.get_concrete_function(*tf.nest.flatten(spec))
            self._function = direct(self._concrete)

    def rehearse(self, state: variables.Variables) -> None:
        """What tracing does for a graph, for an eager update: runs it on ones, and puts `state` back."""
        if not self._concrete:
            before = variables.read(state)
            self(tf.nest.map_structure(lambda spec: tf.ones(spec.shape, spec.dtype), self._spec))
            variables.assign(state, before)

    def trainable_variables(self) -> list[tf.Variable]:
        """Those that the graph reads, wherever they are kept."""
        return list(self._concrete.trainable_variables) if self._concrete else []

    def compiles_with_xla(self) -> bool:
        """As far as the stage at which a GPU's own compilers and libraries have had their say."""
        try:
            self._traced.experimental_get_compiler_ir(*tf.nest.flatten(self._spec))("optimized_hlo")
        except (ValueError, tf.errors.OpError):
            return False
        return True

    def _flat_update(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        """Flat lists pass in and out of a graph several times faster than nests."""
        log = self._update(tf.nest.pack_sequence_as(self._spec, tensors))
        groups = (log.images, log.histograms, log.gradients)
        self.metric_names, self._tags = list(log.metrics), [list(group) for group in groups]
        metrics = [tf.reshape(tf.cast(value, tf.float32), []) for value in log.metrics.values()]
        return [tf.convert_to_tensor(metrics, tf.float32), *(tensor for group in groups for tensor in group.values())]

    def __call__(self, batch: Batch) -> UpdateLog:
        metrics, *rest = self._function(*map(tf.convert_to_tensor, tf.nest.flatten(batch)))
        tensors = iter(rest)
        groups = [{tag: next(tensors) for tag in tags} for tags in self._tags]
        return UpdateLog(_Metrics(self.metric_names, metrics), *groups)
