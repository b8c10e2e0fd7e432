"""Names for variables, and the operations that pair them up by name."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

Variables = dict[str, tf.Variable]


def named(root: Any, prefix: str = "") -> Variables:
    """Every variable under `root`, once, by its shortest path of attributes: `convs/0/kernel`.

    Keras's own names count the layers made so far in the process, so they cannot serve.
    """
    found, seen, queue = {}, {id(root): root}, collections.deque([(prefix, root)])
    while queue:
        path, node = queue.popleft()
        if isinstance(node, tf.Variable):
            found[path] = node
            continue
        for name, child in tf.train.TrackableView.children(node).items():
            if id(child) not in seen:
                seen[id(child)] = child
                queue.append((f"{path}/{name}".lstrip("/"), child))
    return dict(sorted(found.items()))


def trainable(root: Any, prefix: str = "") -> Variables:
    return {name: variable for name, variable in named(root, prefix).items() if variable.trainable}


@contextlib.contextmanager
def untrainable(enabled: bool = True) -> Iterator[None]:
    """Variables that are made inside get no gradient and no optimiser."""

    def create(next_creator: Callable[..., tf.Variable], **options: Any) -> tf.Variable:
        return next_creator(**(options | {"trainable": False} if enabled else options))

    with tf.variable_creator_scope(create):
        yield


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
