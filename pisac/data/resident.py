"""A copy of the replay's images on the device, where batches are then gathered, stacked and augmented."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from pisac.core.graph import direct
from pisac.core.types import Batch
from pisac.data.replay import Replay
from pisac.data.rows import Parameters, RowFormat

_UPLOAD_STEPS = 1024
_FIRSTS_AT_THE_START = 16


class ResidentImages:
    """The host's replay stays the one that counts, so runs are saved and resumed as without this.

    An image's place is its slot in the ring, or −1 − n if the n-th episode starts with it.
    """

    def __init__(self, replay: Replay, row: RowFormat) -> None:
        self._replay, self._row = replay, row
        self._ring, self._firsts = self._blank(replay.size), self._blank(_FIRSTS_AT_THE_START)
        self._copied = self._episodes = 0
        self._numbers = np.zeros(replay.size, np.int64)  # By the slot of an episode's first step: its number.
        self._live: dict[int, np.ndarray] = {}  # The first images that rows can still need, by step, oldest first.
        self._assemble: Callable | None = None

    def _blank(self, count: int) -> tf.Variable:
        return tf.Variable(tf.zeros((count, *self._replay.image_shape), tf.uint8), trainable=False)

    def catch_up(self) -> None:
        """Copies the steps that have been added since the last time."""
        replay = self._replay
        oldest = max(0, replay.steps - replay.size)
        for start in range(max(self._copied, oldest), replay.steps, _UPLOAD_STEPS):
            steps = np.arange(start, min(start + _UPLOAD_STEPS, replay.steps))
            images, firsts = replay.stored_images(steps)
            _write(self._ring, steps, images)
            if firsts:
                self._add_firsts(firsts, oldest)
        self._copied = replay.steps

    def _add_firsts(self, firsts: dict[int, np.ndarray], oldest: int) -> None:
        """They lie in a second ring, which grows, since episodes can be of any length."""
        self._numbers[np.array(list(firsts)) % self._replay.size] = self._episodes + np.arange(len(firsts))
        self._episodes += len(firsts)
        self._live |= firsts
        while (step := next(iter(self._live))) < oldest:
            del self._live[step]
        if len(self._live) > self._firsts.shape[0]:
            self._firsts, self._assemble, firsts = self._blank(2 * len(self._live)), None, self._live
        _write(self._firsts, np.arange(self._episodes - len(firsts), self._episodes), np.stack(list(firsts.values())))

    def locate(self, steps: np.ndarray, offsets: np.ndarray | int, count: int) -> np.ndarray:
        """The places [B, count] of what `Replay.images` gives."""
        producers, starts = self._replay.producers(steps, offsets, count)
        size, starts = self._replay.size, starts[:, None]
        return np.where(producers < starts, -1 - self._numbers[starts % size], producers % size)

    def assemble(self, located: Batch, parameters: Parameters) -> Batch:
        """The batch with images in place of their places."""
        tensors = tf.nest.flatten((located.views, parameters))
        if not self._assemble:

            def views(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
                places, drawn = tf.nest.pack_sequence_as((located.views, parameters), tensors)
                stacks = {view: self._stacks(each) for view, each in places.items()}
                return self._row.augment(located._replace(views=stacks), drawn, as_stored=True).views

            self._assemble = direct(tf.function(views, autograph=False).get_concrete_function(*tensors))
        return located._replace(views=self._assemble(*tensors))

    def _stacks(self, places: tf.Tensor) -> tf.Tensor:
        """[B, K] -> [B, H, W, K·C]."""
        images = tf.where(
            places[..., None, None, None] < 0,
            self._firsts.sparse_read(tf.maximum(-1 - places, 0) % self._firsts.shape[0]),
            self._ring.sparse_read(tf.maximum(places, 0)),
        )
        rows, count, height, width, channels = images.shape
        return tf.reshape(tf.transpose(images, [0, 2, 3, 1, 4]), [rows, height, width, count * channels])


def _write(ring: tf.Variable, numbers: np.ndarray, images: np.ndarray) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=ring.handle, indices=numbers % ring.shape[0], updates=images)
