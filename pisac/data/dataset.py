"""Batches from the replay. Batch k depends on the seed and k alone, however far ahead it is prepared."""

import collections
import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Generator, Iterator

import numpy as np
import tensorflow as tf

from pisac.core import seeds
from pisac.core.types import Batch, Delivery
from pisac.data.assembly import Assembly
from pisac.data.replay import Replay
from pisac.data.rows import Parameters, RowFormat

# Batch k sees only the steps that were collected before update k - LAG, so prefetching cannot race with collection.
LAG = 32
PREFETCH = 1
_ELEMENT_BYTES, _MOST_TOGETHER = 20_000_000, 6  # The pipeline holds PREFETCH + 3 elements at most, well within LAG.
_HEAD_START_SECONDS = 0.002


def steps_kept(capacity: int, row: RowFormat, steps_per_round: int, lanes: int = 1) -> int:
    """The ring's size: the capacity, what is collected during the lag, and the steps before and after a row."""
    steps = capacity + (LAG + 1) * steps_per_round + lanes * (row.steps + row.frame_stack)
    return steps + -steps % lanes


@dataclasses.dataclass(frozen=True)
class Sampler:
    replay: Replay
    row: RowFormat
    batch_size: int
    capacity: int
    seed: int
    collected_before: Callable[[int], int]  # Update number -> agent steps collected by then.
    recency: float = 1.0
    assembly: type[Assembly] | None = None  # How `batches` makes views on the device. With None the host does.

    def steps(self, number: int) -> np.ndarray:
        """Where the rows of batch `number` start: among the last `capacity` steps whose windows are in."""
        collected = self.collected_before(max(0, number - LAG))
        if collected > self.replay.steps:
            raise RuntimeError(f"Batch {number} was read more than {LAG} updates ahead of collection.")
        end = collected - self.replay.lanes * (self.row.steps - 1)
        start, generator = max(0, end - self.capacity), seeds.generator(self.seed, "sampling", number)
        if self.recency == 1:
            return generator.integers(start, end, self.batch_size)
        positions = generator.random(self.batch_size) ** (1 / self.recency)
        return np.minimum(start + (positions * (end - start)).astype(np.int64), end - 1)

    def parameters(self, number: int) -> Parameters:
        return self.row.draw(seeds.derive(self.seed, "shifts", number), self.batch_size)

    def gather(self, number: int, cargo: Callable | None = None) -> tuple[Batch, Parameters]:
        parameters = self.parameters(number)
        return self.row.gather(self.replay, self.steps(number), parameters, cargo), parameters

    def batch(self, number: int) -> Batch:
        return self.row.augment(*self.gather(number))

    def batches(self, first: int) -> contextlib.AbstractContextManager[Callable[[], Delivery]]:
        """Gives a function for batch `first`, `first + 1`, …, prepared in the background from its first call on."""
        return _prefetched(self, first)


@contextlib.contextmanager
def _prefetched(sampler: Sampler, first: int) -> Iterator[Callable[[], Delivery]]:
    """The tf.data pipeline. NumPy gathers, stacks and shifts images, and TensorFlow applies further augmentations.

    For an `assembly` it carries only its cargo, and what the augmentations drew.
    """
    replay, row = sampler.replay, sampler.row
    assembly = sampler.assembly(replay, row) if sampler.assembly else None
    spec = row.spec(sampler.batch_size, replay.image_shape, replay.action_dim, replay.state_size)
    parameters = tf.nest.map_structure(lambda x: tf.TensorSpec.from_tensor(tf.constant(x)), sampler.parameters(0))
    view = assembly.cargo_spec(sampler.batch_size) if assembly else spec.views["x0"]
    gathered = spec._replace(views=dict.fromkeys(row.offsets, view)), parameters
    prepared = gathered if assembly else (spec, ())
    # TensorFlow holds on to a Python function for long, so it gets the replay only through a list that we can empty.
    held = [functools.partial(sampler.gather, cargo=assembly and assembly.cargo)]
    whole: collections.deque[np.ndarray] = collections.deque()  # The learner reads these, so they stay on the host.

    # Handing an element over costs more than a small update can hide, so small batches travel several at a time.
    sizes = [tensor.shape.num_elements() for tensor in tf.nest.flatten(prepared)]
    together = int(np.clip(_ELEMENT_BYTES // sum(sizes), 1, _MOST_TOGETHER))

    def gather(start: np.ndarray) -> list[np.ndarray]:
        # Taking an element is what starts the next one. Without this pause the two threads would fight over Python's
        # lock while the loop is still on its way into the update.
        time.sleep(_HEAD_START_SECONDS)
        pairs = [held[0](int(start) + index) for index in range(together)]
        whole.extend(batch.whole for batch, _ in pairs)
        return tf.nest.flatten(pairs)

    augments = not assembly

    def prepare(start: tf.Tensor) -> tuple[tf.Tensor, ...]:
        specs = tf.nest.flatten([gathered] * together)
        tensors = tf.numpy_function(gather, [start], [each.dtype for each in specs])
        shaped = [tf.ensure_shape(tensor, each.shape) for tensor, each in zip(tensors, specs)]
        pairs = tf.nest.pack_sequence_as([gathered] * together, shaped)
        return tuple(tf.nest.flatten([row.augment(*pair) for pair in pairs] if augments else pairs))

    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.private_threadpool_size = 1
    dataset = tf.data.Dataset.counter(first, together).map(tf.autograph.experimental.do_not_convert(prepare))
    dataset = dataset.prefetch(PREFETCH).with_options(options)
    if tf.config.list_logical_devices("GPU"):
        dataset = dataset.apply(tf.data.experimental.prefetch_to_device("/GPU:0", 1))

    def unpack() -> Generator[Delivery, None, None]:
        catch_up = assembly.catch_up if assembly else lambda: None
        catch_up()
        for element in dataset:
            for batch, drawn in tf.nest.pack_sequence_as([prepared] * together, element):
                yield Delivery(batch._replace(whole=whole.popleft()), drawn, assembly.assemble if assembly else None)
            catch_up()

    try:
        with contextlib.closing(unpack()) as stream:
            yield stream.__next__
    finally:
        held.clear()
