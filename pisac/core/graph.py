"""Runs an update as one call of a TensorFlow graph, and brings its metrics back as one vector."""

import collections
import functools
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pisac.agent import variables
from pisac.core.types import UpdateLog


def direct(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Calls a traced function of flat tensors without TensorFlow's checks, which cost as much as a small network."""
    captured = function.captured_inputs
    return lambda *tensors: function._call_flat(list(tensors), captured)


def unseeded_draws(function: tf.types.experimental.ConcreteFunction) -> list[str]:
    """The names of a traced function's ops that draw from TensorFlow's own generator, whose state nothing can save."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return [node.name for node in nodes if re.match("Random|Multinomial|(Parameterized)?TruncatedNormal", node.op)]


class _Metrics(collections.UserDict):
    """Metrics that stay on the device until one is asked for, so that the host can run ahead."""

    def __init__(self, names: list[str], vector: tf.Tensor) -> None:
        self._names, self._vector = names, vector

    @functools.cached_property
    def data(self) -> dict[str, float]:  # type: ignore[override]
        return dict(zip(self._names, self._vector.numpy().tolist()))


class UpdateGraph:
    """Traces `update`, a function of a nest of tensors like `spec`. Tracing changes no variable."""

    def __init__(self, update: Callable[[Any], UpdateLog], spec: Any, *, compiled: bool, xla: bool) -> None:
        self._update, self._spec = update, spec
        self._function: Callable[..., list[tf.Tensor]] = self._flat_update
        self.metric_names: list[str] = []
        self.traced: Any = None  # None for an eager update.
        if compiled:
            self._compiler = tf.function(self._flat_update, autograph=False, jit_compile=xla)
            self.traced = self._compiler.get_concrete_function(*tf.nest.flatten(spec))
            self._function = direct(self.traced)

    def rehearse(self, state: variables.Variables) -> None:
        """Runs an eager update once on ones, so that mistakes show as they do in tracing. Then restores `state`."""
        if not self.traced:
            before = variables.read(state)
            self(tf.nest.map_structure(lambda spec: tf.ones(spec.shape, spec.dtype), self._spec))
            variables.assign(state, before)

    def compiles_with_xla(self) -> bool:
        """Whether XLA can compile and optimise the update for this device."""
        try:
            self._compiler.experimental_get_compiler_ir(*tf.nest.flatten(self._spec))("optimized_hlo")
        except (ValueError, tf.errors.OpError):
            return False
        return True

    def _flat_update(self, *tensors: tf.Tensor) -> list[tf.Tensor]:
        """The update on flat lists of tensors, which enter and leave a graph several times faster than nests."""
        log = self._update(tf.nest.pack_sequence_as(self._spec, tensors))
        groups = (log.images, log.histograms, log.gradients)
        self.metric_names, self._tags = list(log.metrics), [list(group) for group in groups]
        metrics = [tf.reshape(tf.cast(value, tf.float32), []) for value in log.metrics.values()]
        return [tf.convert_to_tensor(metrics, tf.float32), *(tensor for group in groups for tensor in group.values())]

    def __call__(self, arrays: Any) -> UpdateLog:
        outputs = iter(self._function(*map(tf.convert_to_tensor, tf.nest.flatten(arrays))))
        metrics = _Metrics(self.metric_names, next(outputs))
        return UpdateLog(metrics, *({tag: next(outputs) for tag in tags} for tags in self._tags))
