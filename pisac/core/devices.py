"""Splits an encoder's pass over devices. All that follows the features sees the whole batch, on the first device."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from pisac.agent import variables

_STRATEGY = contextvars.ContextVar[tf.distribute.Strategy | None]("strategy", default=None)


@contextlib.contextmanager
def shared_among(strategy: tf.distribute.Strategy | None) -> Iterator[None]:
    token = _STRATEGY.set(strategy)
    try:
        yield
    finally:
        _STRATEGY.reset(token)


def encode(encoder: Any, images: tf.Tensor, training: bool = False) -> tf.Tensor:
    """The encoder's features [B, F] of images or states, or [B, T, F] of sequences of them.

    Inside `shared_among`, each device takes its rows forward and backward. The weights stay on the first device, so
    a checkpoint is the same with any number of them.
    """
    if len(images.shape) in (3, 5):
        rows, steps, *shape = images.shape
        features = encode(encoder, tf.reshape(images, [rows * steps, *shape]), training)
        return tf.reshape(features, [rows, steps, features.shape[1]])
    strategy, modes = _STRATEGY.get(), contextvars.copy_context()
    if strategy is None:
        return encoder(images, training=training)[0]
    count, tapes, weights = strategy.num_replicas_in_sync, {}, list(variables.trainable(encoder).values())

    def on_each(work: Callable[[int, tf.Tensor], Any], rows: tf.Tensor) -> Any:
        parts = tf.split(rows, count)
        numbered = strategy.experimental_distribute_values_from_function(lambda at: at.replica_id_in_sync_group)
        return strategy.experimental_local_results(
            strategy.run(lambda number: modes.copy().run(work, number, parts[number]), (numbered,))
        )

    def forward(number: int, part: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tapes[number] = tape, encoder(part, training=training)[0]
        return tapes[number][1]

    def backward(number: int, part: tf.Tensor) -> list[tf.Tensor]:
        tape, features = tapes[number]
        return tape.gradient(features, weights, part, "zero")

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        return [tf.add_n(list(each)) for each in zip(*on_each(backward, upstream))]

    # The caller's tape cannot see into the replicas' threads, so it is told how the features depend on the weights.
    features = tf.concat(on_each(forward, images), axis=0)
    if not weights:
        return features
    return tf.custom_gradient(lambda *_: (tf.identity(features), gradient))(*map(tf.convert_to_tensor, weights))
