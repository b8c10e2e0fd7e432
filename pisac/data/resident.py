"""A copy of the replay's images on the device, where batches are then gathered, stacked and augmented."""

import numpy as np
import tensorflow as tf

from pisac.data.assembly import Assembly
from pisac.data.replay import Replay
from pisac.data.rows import RowFormat

_UPLOAD_STEPS = 1024
_FIRSTS_AT_THE_START = 16


class ResidentImages(Assembly):
    """The host's replay stays the one that counts, so runs are saved and resumed as without this.

    An image's place is its slot in the ring, or −1 − n if the n-th episode starts with it.
    """

    def __init__(self, replay: Replay, row: RowFormat) -> None:
        super().__init__(replay, row)
        self._ring = tf.Variable(self._blank(replay.size), trainable=False)
        # Its length is left open, so that it can grow without the update being traced again.
        self._firsts = tf.Variable(self._blank(_FIRSTS_AT_THE_START), False, shape=(None, *replay.image_shape))
        self._room_for_firsts = _FIRSTS_AT_THE_START
        self._copied = self._episodes = 0
        self._numbers = np.zeros(replay.size, np.int64)  # By the slot of an episode's first step: its number.
        self._live: dict[int, np.ndarray] = {}  # The first images that rows can still need, by step, oldest first.

    def _blank(self, count: int) -> tf.Tensor:
        return tf.zeros((count, *self._replay.image_shape), tf.uint8)

    def catch_up(self) -> None:
        """Copies the steps that have been added since the last time."""
        replay = self._replay
        oldest = max(0, replay.steps - replay.size)
        for start in range(max(self._copied, oldest), replay.steps, _UPLOAD_STEPS):
            steps = np.arange(start, min(start + _UPLOAD_STEPS, replay.steps))
            images, firsts = replay.stored_images(steps)
            _write(self._ring, steps % replay.size, images)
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
        if len(self._live) > self._room_for_firsts:
            self._room_for_firsts, firsts = 2 * len(self._live), self._live
            self._firsts.assign(self._blank(self._room_for_firsts))
        numbers = np.arange(self._episodes - len(firsts), self._episodes)
        _write(self._firsts, numbers % self._room_for_firsts, np.stack(list(firsts.values())))

    def cargo(self, steps: np.ndarray, offsets: np.ndarray | int, count: int) -> np.ndarray:
        """The places [B, count] of what `Replay.images` gives."""
        producers, starts = self._replay.producers(steps, offsets, count)
        size, starts = self._replay.size, starts[:, None]
        return np.where(producers < starts, -1 - self._numbers[starts % size], producers % size)

    def cargo_spec(self, rows: int) -> tf.TensorSpec:
        return tf.TensorSpec((rows, self._row.frame_stack), tf.int64)

    def _stacks(self, cargo: tf.Tensor) -> tf.Tensor:
        room = tf.raw_ops.VariableShape(input=self._firsts.handle, out_type=tf.int64)[0]
        firsts = self._firsts.sparse_read(tf.maximum(-1 - cargo, 0) % room)
        others = self._ring.sparse_read(tf.maximum(cargo, 0))
        return super()._stacks(tf.where(cargo[..., None, None, None] < 0, firsts, others))


def _write(ring: tf.Variable, slots: np.ndarray, images: np.ndarray) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=ring.handle, indices=slots, updates=images)
