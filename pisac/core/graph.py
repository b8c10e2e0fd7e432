"""Runs updates as one call of a TensorFlow graph, and brings the metrics of each back as one vector."""

import collections
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops.handle_data_util import get_resource_handle_data

from pisac.core import variables
from pisac.core.types import Batch, Delivery, UpdateLog


def direct(function: tf.types.experimental.ConcreteFunction) -> Callable[..., Any]:
    """Calls a traced function of flat tensors without TensorFlow's checks, which cost as much as a small network."""
    captured = function.captured_inputs
    return lambda *tensors: function._call_flat(list(tensors), captured)


def unseeded_draws(function: tf.types.experimental.ConcreteFunction) -> list[str]:
    """The names of a traced function's ops that draw from TensorFlow's own generator, whose state nothing can save."""
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
    return [node.name for node in nodes if re.match("Random|Multinomial|(Parameterized)?TruncatedNormal", node.op)]


def _declare_variable_shapes(graph: tf.Graph) -> None:
    """TensorFlow tells a graph's optimiser those only in a call from Python. Without them it rounds differently."""
    as_attribute = tf.compat.v1.AttrValue
    for handle in graph.internal_captures:
        if handle.dtype == tf.resource and (held := get_resource_handle_data(handle).shape_and_type):
            handle.op._set_attr("_handle_shapes", as_attribute(list={"shape": [each.shape for each in held]}))
            handle.op._set_attr("_handle_dtypes", as_attribute(list={"type": [each.dtype for each in held]}))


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
            # Inlined in a larger graph, its ops would get other names, by which TensorFlow orders the terms of a sum.
            self._traced = tf.function(
                self._flat_update, autograph=False, jit_compile=xla, experimental_attributes={"_noinline": True}
            )
            self._concrete = self._traced.get_concrete_function(*tf.nest.flatten(spec))
            self._function = direct(self._concrete)
        # By the number of updates, and what assembles their batches.
        self._calls: dict[tuple[int, Callable | None], Callable[..., list[tf.Tensor]]] = {(1, None): self._function}

    def rehearse(self, state: variables.Variables) -> None:
        """What tracing does for a graph, for an eager update: runs it on ones, and puts `state` back."""
        if not self._concrete:
            before = variables.read(state)
            self._function(*(tf.ones(spec.shape, spec.dtype) for spec in tf.nest.flatten(self._spec)))
            variables.assign(state, before)

    def trainable_variables(self) -> list[tf.Variable]:
        """Those that the graph reads, wherever they are kept."""
        return list(self._concrete.trainable_variables) if self._concrete else []

    def unseeded_draws(self) -> list[str]:
        return unseeded_draws(self._concrete) if self._concrete else []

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
        if not tf.executing_eagerly():
            _declare_variable_shapes(tf.compat.v1.get_default_graph())
        return [tf.convert_to_tensor(metrics, tf.float32), *(tensor for group in groups for tensor in group.values())]

    def __call__(self, deliveries: Sequence[Delivery]) -> list[tuple[Batch, UpdateLog]]:
        """One update for each, in order. Gives each one's finished batch, and its log."""
        inputs, assemble = [(each.batch, each.drawn) for each in deliveries], deliveries[0].assemble
        tensors, kind = [*map(tf.convert_to_tensor, tf.nest.flatten(inputs))], (len(inputs), assemble)
        if kind not in self._calls:
            self._calls[kind] = self._in_a_row(tf.nest.pack_sequence_as(inputs, tensors), assemble)
        outputs, results = iter(self._calls[kind](*tensors)), []
        for batch, _ in inputs:
            views = {view: next(outputs) for view in self._spec.views} if assemble else batch.views
            results.append((batch._replace(views=views), self._read_log(outputs)))
        return results

    def _in_a_row(self, example: list[tuple[Batch, Any]], assemble: Callable | None) -> Callable[..., list[tf.Tensor]]:
        """A function of flat inputs like `example`. Each update comes after the assembly of its batch."""

        def updates(*tensors: tf.Tensor) -> list[tf.Tensor]:
            outputs = []
            for batch, drawn in tf.nest.pack_sequence_as(example, tensors):
                if assemble:
                    batch = assemble(batch, drawn)
                    outputs += [batch.views[view] for view in self._spec.views]
                outputs += self._function(*tf.nest.flatten(batch))
            return outputs

        if not self._concrete:
            return updates
        return direct(tf.function(updates, autograph=False).get_concrete_function(*tf.nest.flatten(example)))

    def _read_log(self, outputs: Iterator[tf.Tensor]) -> UpdateLog:
        metrics = _Metrics(self.metric_names, next(outputs))
        return UpdateLog(metrics, *({tag: next(outputs) for tag in tags} for tags in self._tags))
