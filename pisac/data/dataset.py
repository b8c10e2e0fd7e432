"""Batches from the replay. Batch k depends on the seed and k alone, however far ahead it is prepared."""

import dataclasses
import functools
import time
import weakref
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
import tensorflow as tf

from pisac import seeds
from pisac.data.batch import Batch
from pisac.data.replay import Replay
from pisac.data.resident import ResidentImages
from pisac.data.rows import Draws, RowFormat

# Batch k sees only the steps that were collected before update k - LAG, so prefetching cannot race with collection.
LAG = 32
PREFETCH = 1
_ELEMENT_BYTES, _MOST_TOGETHER = 20_000_000, 6  # The pipeline holds PREFETCH + 3 elements at most, well within LAG.
_HEAD_START_SECONDS = 0.002
GROUP_RADIUS = 48  # Agent steps from a group's middle to its farthest rows.


def steps_kept(capacity: int, row: RowFormat, steps_per_round: int, num_envs: int = 1) -> int:
    """The ring's size: the capacity, what is collected during the lag, and the steps before and after a row."""
    steps = capacity + (LAG + 1) * steps_per_round + num_envs * (row.frame_stack + row.reach)
    return steps + -steps % num_envs


@dataclasses.dataclass(frozen=True)
class Sampler:
    """Chooses each batch's rows and augmentations, and prepares batches in the background."""

    replay: Replay
    row: RowFormat
    capacity: int
    seed: int
    collected_before: Callable[[int], int]  # Update number -> agent steps collected by then.
    recency: float = 1.0
    resident: ResidentImages | None = None  # With it, the device gathers and augments the images.
    group_size: int = 1

    def steps(self, number: int) -> np.ndarray:
        """Where the rows of batch `number` start: among the last `capacity` steps whose windows are in."""
        replay, collected = self.replay, self.collected_before(max(0, number - LAG))
        if collected > replay.steps:
            raise RuntimeError(f"Batch {number} was read more than {LAG} updates ahead of collection.")
        in_sequence = replay.num_envs * np.arange(self.row.sequence_length)
        end = collected - replay.num_envs * (self.row.reach - 1)
        start = max(0, end - self.capacity)
        generator = seeds.generator(self.seed, "sampling", number)
        uniform = generator.random(self.row.rows // len(in_sequence))
        starts = np.minimum(start + (uniform ** (1 / self.recency) * (end - start)).astype(np.int64), end - 1)
        if self.group_size > 1:
            # The groups take turns, so that the first rows, which the summaries picture, differ.
            middles = np.resize(starts[:: self.group_size], len(starts))
            near = middles + replay.num_envs * generator.integers(-GROUP_RADIUS, GROUP_RADIUS + 1, len(starts))
            # A row that would leave the replay stays in the middle. A new draw would thin out the replay's two ends.
            starts = np.where((start <= near) & (near < end), near, middles)
        return np.add.outer(starts, in_sequence).ravel()

    def draws(self, number: int) -> Draws:
        return self.row.draw(seeds.derive(self.seed, "shifts", number), self.row.rows)

    def batch(self, number: int) -> Batch:
        """Batch `number`, made at once and on the host."""
        draws = self.draws(number)
        arrays = self.row.gather(self.replay, self.steps(number), draws)
        return Batch(self.row, **arrays | {"images": self.row.augment(arrays["images"], draws)})

    def batches(self, first: int) -> Generator[Batch, None, None]:
        """Batch `first`, `first + 1` and so on, from a tf.data pipeline that starts when the first is asked for."""
        catch_up = self.resident.catch_up if self.resident else lambda: None
        catch_up()
        for element in self._pipeline(first):
            for arrays, draws in element:
                if self.resident:
                    arrays["images"] = self.resident.views(arrays["images"], draws)
                yield Batch(self.row, **arrays)
            catch_up()

    def _gather(self, number: int) -> tuple[dict[str, Any], Draws]:
        steps, draws = self.steps(number), self.draws(number)
        if self.resident:
            return self.row.gather(self.replay, steps, locate=self.resident.locate), draws
        return self.row.gather(self.replay, steps, draws), draws

    def _pipeline(self, first: int) -> tf.data.Dataset:
        """NumPy gathers, stacks and shifts the images, and TensorFlow applies any further augmentations."""
        example = tf.nest.map_structure(np.asarray, self._gather(first))
        # Handing an element over costs more than a small update can hide, so small batches travel several at a time.
        size = sum(array.nbytes for array in tf.nest.flatten(example))
        element = (example,) * int(np.clip(_ELEMENT_BYTES // size, 1, _MOST_TOGETHER))
        specs = tf.nest.map_structure(lambda array: tf.TensorSpec(array.shape, array.dtype), element)
        # TensorFlow holds on to a Python function for long, and must not keep the replay alive with it.
        gather = functools.partial(_gather_several, weakref.proxy(self), len(specs))

        def prepare(start: tf.Tensor) -> tuple:
            tensors = tf.numpy_function(gather, [start], [spec.dtype for spec in tf.nest.flatten(specs)])
            pairs = tf.nest.map_structure(
                lambda tensor, spec: tf.ensure_shape(tensor, spec.shape),
                tf.nest.pack_sequence_as(specs, tensors),
                specs,
            )
            if self.resident:
                return pairs
            return tuple((rows | {"images": self.row.augment(rows["images"], draws)}, ()) for rows, draws in pairs)

        options = tf.data.Options()
        options.autotune.enabled = False
        options.threading.private_threadpool_size = 1
        dataset = tf.data.Dataset.counter(first, len(specs)).map(tf.autograph.experimental.do_not_convert(prepare))
        return dataset.prefetch(PREFETCH).with_options(options)


def _gather_several(sampler: Sampler, count: int, start: np.ndarray) -> list[np.ndarray]:
    # Taking an element is what starts the next one. Without this pause the two threads would fight over Python's lock
    # while the loop is still on its way into the update.
    time.sleep(_HEAD_START_SECONDS)
    return tf.nest.flatten([sampler._gather(int(start) + index) for index in range(count)])
