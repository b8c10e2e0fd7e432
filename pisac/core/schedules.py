"""Values that change with the gradient step."""

import math
from collections.abc import Callable

import tensorflow as tf

from pisac.config.schedules import Segment, parse_schedule

Scheduled = Callable[[tf.Tensor], tf.Tensor]


def scheduled(base: float, schedule: str | None = None, updates: int | None = None) -> Scheduled:
    """The function from a gradient step to `base` times the schedule's factor, in a run of that many `updates`."""
    if schedule is None:
        return lambda step: tf.constant(base, tf.float32)
    first, *later = parse_schedule(schedule, updates)
    warm_up = Segment("berp" if first.kind == "berp" else "lerp", 0, first.scale, first.step + first.count)

    def value(step: tf.Tensor) -> tf.Tensor:
        step = tf.cast(step, tf.float64)
        factor = tf.constant(0, tf.float64)
        for segment, following in zip([warm_up, *later], [*later, None]):
            # A segment that is cut short hands over the value that it had reached.
            elapsed = (step if following is None else tf.minimum(step, following.step)) - segment.step
            factor = tf.where(step >= segment.step, _advance(segment, factor, tf.maximum(elapsed, 0)), factor)
        return tf.cast(base * factor, tf.float32)

    return value


def _advance(segment: Segment, factor: tf.Tensor, elapsed: tf.Tensor) -> tf.Tensor:
    scale = tf.constant(segment.scale, tf.float64)
    if segment.kind == "expd":
        return factor * scale ** tf.floor(elapsed / segment.count)
    if segment.kind == "subexpd":
        rate = -math.log(segment.scale) / 2
        return factor * scale ** tf.floor(tf.math.log1p(rate * elapsed / segment.count) / rate)
    progress = tf.minimum(elapsed / segment.count, 1) if segment.count else 1
    if segment.kind == "berp":
        progress = (progress * (2 - progress)) ** 4
    return factor + (scale - factor) * progress
