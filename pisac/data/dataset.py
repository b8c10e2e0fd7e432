"""Batches from the replay. Batch k depends on the seed and k alone, however far ahead it is prepared."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from pisac import seeds
from pisac.data import augment
from pisac.data.replay import Replay

# Batch k sees only the steps that were collected before update k - LAG, so prefetching cannot race with collection.
LAG = 32
PREFETCH = 1
_ELEMENT_BYTES, _MOST_TOGETHER = 20_000_000, 6  # The pipeline holds PREFETCH + 3 elements at most, well within LAG.
_HEAD_START_SECONDS = 0.002
# The views from which the critic bootstraps. Their offset is n_step, or less where the episode ends sooner.
BOOTSTRAP_VIEWS = ("x1", "x1_again")


class Batch(NamedTuple):
    """B rows, each starting at some step t. Past an episode's end, actions and rewards are 0 and images repeat."""

    views: dict[str, Any]  # uint8 [B, H, W, K·C]: observations, each view with shifts of its own.
    actions: Any  # [B, K, A]: a[t] … a[t+K−1]
    rewards: Any  # [B, K+1]: r[t] … r[t+K]
    n_step_reward: Any  # [B]: the discounted rewards between x0 and x1
    discount: Any  # [B]: what the value at x1 is multiplied by, besides one γ
    whole: Any  # bool [B]: the actions, rewards and objectives' views all lie within the episode


@dataclasses.dataclass(frozen=True)
class RowFormat:
    """What a row of a batch holds."""

    offsets: dict[str, int]  # By view: agent steps after t.
    frame_stack: int
    n_step: int
    gamma: float
    shift_pad: int

    @property
    def whole_steps(self) -> int:
        """Agent steps that a whole row needs within its episode."""
        ahead = [offset for view, offset in self.offsets.items() if view not in BOOTSTRAP_VIEWS]
        return max([self.frame_stack + 1, *ahead])

    @property
    def steps(self) -> int:
        """Agent steps that a row reads."""
        return max(self.whole_steps, self.n_step)

    def spec(self, batch_size: int, image_shape: tuple[int, ...], action_dim: int) -> Batch:
        view = tf.TensorSpec((batch_size, *image_shape[:2], image_shape[2] * self.frame_stack), tf.uint8)
        return Batch(
            dict.fromkeys(self.offsets, view),
            tf.TensorSpec((batch_size, self.frame_stack, action_dim)),
            tf.TensorSpec((batch_size, self.frame_stack + 1)),
            tf.TensorSpec((batch_size,)),
            tf.TensorSpec((batch_size,)),
            tf.TensorSpec((batch_size,), tf.bool),
        )

    def gather(self, replay: Replay, steps: np.ndarray, shift_seed: int) -> Batch:
        window = replay.window(steps, self.steps)
        reach = np.minimum(window.length, self.n_step)
        # survival[:, i] is the product of the first i discounts.
        survival = np.cumprod(np.pad(window.discounts, [(0, 0), (1, 0)], constant_values=1), axis=1)
        weights = survival[:, : self.n_step] * self.gamma ** np.arange(self.n_step)
        stacks = {
            offset: augment.stack(
                replay.images(steps, np.minimum(window.length, offset), self.frame_stack), self.shift_pad
            )
            for offset in set(self.offsets.values())
        }
        return Batch(
            views={
                view: augment.random_crop(stacks[offset], self.shift_pad, seeds.generator(shift_seed, view))
                for view, offset in self.offsets.items()
            },
            actions=window.actions[:, : self.frame_stack],
            rewards=window.rewards[:, : self.frame_stack + 1],
            n_step_reward=np.sum(weights * window.rewards[:, : self.n_step], axis=1).astype(np.float32),
            discount=(survival[np.arange(len(steps)), reach] * self.gamma ** (reach - 1)).astype(np.float32),
            whole=window.length >= self.whole_steps,
        )


def steps_kept(capacity: int, row: RowFormat, steps_per_round: int) -> int:
    """The ring's size: the capacity, what is collected during the lag, and the steps before and after a row."""
    return capacity + (LAG + 1) * steps_per_round + row.steps + row.frame_stack


@dataclasses.dataclass(frozen=True)
class Sampler:
    replay: Replay
    row: RowFormat
    batch_size: int
    capacity: int
    seed: int
    collected_before: Callable[[int], int]  # Update number -> agent steps collected by then.

    def steps(self, number: int) -> np.ndarray:
        """Where the rows of batch `number` start: uniform over the last `capacity` steps whose windows are in."""
        collected = self.collected_before(max(0, number - LAG))
        if collected > self.replay.steps:
            raise RuntimeError(f"Batch {number} was read more than {LAG} updates ahead of collection.")
        end = collected - self.row.steps + 1
        return seeds.generator(self.seed, "sampling", number).integers(
            max(0, end - self.capacity), end, self.batch_size
        )

    def batch(self, number: int) -> Batch:
        return self.row.gather(self.replay, self.steps(number), seeds.derive(self.seed, "shifts", number))


@contextlib.contextmanager
def batches(sampler: Sampler, first: int) -> Iterator[Callable[[], Batch]]:
    """Gives a function that returns batch `first`, `first + 1`, …, prepared in the background from its first call."""
    spec = sampler.row.spec(sampler.batch_size, sampler.replay.image_shape, sampler.replay.action_dim)
    flat, views = tf.nest.flatten(spec), sorted(spec.views)
    # TensorFlow holds on to a Python function for long, so it gets the replay only through a list that we can empty.
    held = [sampler]

    # Handing an element over costs more than a small update can hide, so small batches travel several at a time.
    together = int(np.clip(_ELEMENT_BYTES // sum(tensor.shape.num_elements() for tensor in flat), 1, _MOST_TOGETHER))

    def prepare(start: np.ndarray) -> list[np.ndarray]:
        # Taking an element is what starts the next one. Without this pause the two threads would fight over Python's
        # lock while the loop is still on its way into the update.
        time.sleep(_HEAD_START_SECONDS)
        return tf.nest.flatten([held[0].batch(int(start) + index) for index in range(together)])

    def read(start: tf.Tensor) -> tuple[tf.Tensor, ...]:
        return tuple(tf.numpy_function(prepare, [start], [tensor.dtype for tensor in flat] * together))

    options = tf.data.Options()
    options.autotune.enabled = False
    options.threading.private_threadpool_size = 1
    dataset = tf.data.Dataset.counter(first, together).map(tf.autograph.experimental.do_not_convert(read))
    dataset = dataset.prefetch(PREFETCH).with_options(options)
    if tf.config.list_logical_devices("GPU"):
        dataset = dataset.apply(tf.data.experimental.prefetch_to_device("/GPU:0", 1))

    def unpack() -> Generator[Batch, None, None]:
        for element in dataset:
            for start in range(0, len(element), len(flat)):
                tensors = element[start : start + len(flat)]
                yield Batch(dict(zip(views, tensors)), *tensors[len(views) :])

    try:
        with contextlib.closing(unpack()) as stream:
            yield stream.__next__
    finally:
        held.clear()
