"""Names for variables, and the operations that pair them up by name."""

import collections
import contextlib
import inspect
import operator
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context as eager

from pisac import seeds

Variables = dict[str, tf.Variable]


def _walk(root: Any, prefix: str = "") -> dict[str, Any]:
    """Everything that TensorFlow tracks under `root`, once, by its shortest path of attributes."""
    found, seen, queue = {}, {id(root): root}, collections.deque([(prefix, root)])
    while queue:
        path, node = queue.popleft()
        found[path] = node
        if isinstance(node, tf.Variable):
            continue
        for name, child in tf.train.TrackableView.children(node).items():
            if id(child) not in seen:
                seen[id(child)] = child
                queue.append((f"{path}/{name}".lstrip("/"), child))
    return found


def named(root: Any, prefix: str = "") -> Variables:
    """Every variable under `root`, once, by its shortest path of attributes: `convs/0/kernel`.

    Keras's own names count the layers made so far in the process, so they cannot serve.
    """
    nodes = _walk(root, prefix)
    return {path: nodes[path] for path in sorted(nodes) if isinstance(nodes[path], tf.Variable)}


def of_attributes(root: Any, attributes: Sequence[str], prefix: str) -> Variables:
    """The variables under these attributes of `root`. An attribute's own attribute is named as `inner.actor`."""
    found: Variables = {}
    for name in attributes:
        found |= named(operator.attrgetter(name)(root), f"{prefix}/{name.replace('.', '/')}")
    return found


def only_trainable(variables: Variables, root: Any) -> Variables:
    """The `variables` of `root` that learn. Those of a Keras layer with `trainable = False` do not."""
    frozen = {
        id(variable)
        for node in _walk(root).values()
        if isinstance(node, tf.keras.layers.Layer) and not node.trainable
        for variable in named(node).values()
    }
    return {
        name: variable
        for name, variable in variables.items()
        if variable.trainable and id(variable) not in frozen and not hasattr(variable, "made_untrainable")
    }


def trainable(root: Any, prefix: str = "") -> Variables:
    return only_trainable(named(root, prefix), root)


def under(paths: Sequence[str], variables: dict[str, Any]) -> dict[str, Any]:
    """The variables, or their values, that lie at or below any of `paths`."""
    prefixes = tuple(f"{path}/" for path in paths)
    return {name: variable for name, variable in variables.items() if f"{name}/".startswith(prefixes)}


@contextlib.contextmanager
def untrainable(enabled: bool = True) -> Iterator[None]:
    """Keeps the variables that are made inside out of every optimiser.

    They get a mark in place of `trainable=False`, with which Keras would list them twice and fail to load weights.
    """

    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        variable = next_creator(**options)
        if enabled:
            variable.made_untrainable = True
        return variable

    with tf.variable_creator_scope(create):
        yield


@contextlib.contextmanager
def sizes_checked(check: Callable[[tuple[int, ...]], None]) -> Iterator[None]:
    """Calls `check` with the shape of each Keras weight that is made inside, before it takes any memory."""

    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        if options.get("shape") is not None:
            check(tuple(options["shape"]))
        return next_creator(**options)

    with tf.variable_creator_scope(create):
        yield


@contextlib.contextmanager
def seeded(seed: int, *keys: int | str) -> Iterator[None]:
    """Gives the variables that are made inside a random stream of their own."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    tf.keras.utils.set_random_seed(seeds.derive(seed, "weights", *keys))
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    """Restores the calling program's Keras and TensorFlow generators on exit. Neither has a public way to."""
    keras: Any = inspect.getmodule(tf.keras.backend.clear_session)
    context = eager.context()
    before = getattr(keras._SEED_GENERATOR, "generator", None), context._seed, getattr(context, "_rng", None)
    try:
        yield
    finally:
        keras._SEED_GENERATOR.generator, context._seed, context._rng = before


def shapes(variables: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(variable.shape) for name, variable in variables.items()}


def mismatch(wanted: dict[str, Any], given: dict[str, Any]) -> str | None:
    """Describes the first name that the two do not share with one shape."""
    here, there = shapes(wanted), shapes(given)
    for name in [*here, *there]:
        if here.get(name) != there.get(name):
            return f"'{name}' is {here.get(name, 'absent')} here and {there.get(name, 'absent')} there"
    return None


def assign(variables: Variables, values: dict[str, Any]) -> None:
    """Sets all of `variables`, or none."""
    if problem := mismatch(variables, values):
        raise ValueError(problem)
    for name, variable in variables.items():
        variable.assign(values[name])


def read(variables: Variables) -> dict[str, np.ndarray]:
    return {name: variable.numpy() for name, variable in variables.items()}


def soft_update(source: Any, target: Any, tau: float | tf.Tensor) -> None:
    """target ← (1−τ)·target + τ·source, for all variables, trainable or not. Counters and flags are copied."""
    sources = named(source)
    for name, variable in named(target).items():
        if variable is sources[name]:
            continue
        if variable.dtype.is_floating:
            # One fused op for variable -= τ·difference, which leaves equal weights exactly equal.
            tf.raw_ops.ResourceApplyGradientDescent(
                var=variable.handle, alpha=tf.cast(tau, variable.dtype), delta=variable - sources[name]
            )
        else:
            variable.assign(sources[name])
