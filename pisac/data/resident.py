"""A copy of the replay's images on the device, where batches are then gathered, stacked and augmented."""

import numpy as np
import tensorflow as tf

from pisac.data.replay import Replay
from pisac.data.rows import Draws, RowFormat

_UPLOAD_STEPS = 1024
_FIRSTS_AT_THE_START = 16


class ResidentImages:
    """Mirrors the images of the host's replay, which alone is saved and resumed.

    An image's index is its slot in the ring, or −1 − n if the n-th episode starts with it.
    """

    def __init__(self, replay: Replay, row: RowFormat) -> None:
        self._replay, self._row = replay, row
        self._ring = tf.Variable(self._blank(replay.size), trainable=False)
        # Its length is left open, so that it can grow without `views` being traced again.
        self._firsts = tf.Variable(self._blank(_FIRSTS_AT_THE_START), False, shape=(None, *row.image_shape))
        self._room_for_firsts = _FIRSTS_AT_THE_START
        self._copied = self._episodes = 0
        self._episode_numbers = np.zeros(replay.size, np.int64)  # By the slot of an episode's first step.
        self.views = tf.function(self._views, autograph=False)

    def _blank(self, count: int) -> tf.Tensor:
        return tf.zeros((count, *self._row.image_shape), tf.uint8)

    def catch_up(self) -> None:
        """Copies the steps that have been added since the last time."""
        replay = self._replay
        oldest = max(0, replay.steps - replay.size)
        new = np.arange(max(oldest, self._copied), replay.steps)
        for start in range(0, len(new), _UPLOAD_STEPS):
            slots = new[start : start + _UPLOAD_STEPS] % replay.size
            _write(self._ring, slots, replay.rings["image"][slots])
        self._copied = replay.steps
        starts = new[replay.episode_starts(new) == new]
        if not len(starts):
            return
        self._episode_numbers[starts % replay.size] = self._episodes + np.arange(len(starts))
        self._episodes += len(starts)
        # The first images lie in a second ring, which grows, since episodes can be of any length.
        if len(replay.first_observations) > self._room_for_firsts:
            self._room_for_firsts = 2 * len(replay.first_observations)
            self._firsts.assign(self._blank(self._room_for_firsts))
            stored = np.arange(oldest, replay.steps)
            starts = stored[replay.episode_starts(stored) == stored]
        images = np.stack([replay.first_observations[start]["image"] for start in starts])
        _write(self._firsts, self._episode_numbers[starts % replay.size] % self._room_for_firsts, images)

    def locate(self, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """The indices of the images that `Replay.observed` gives."""
        (producers, starts), size = self._replay.producers(steps, offsets), self._replay.size
        return np.where(producers < starts, -1 - self._episode_numbers[starts % size], producers % size)

    def _views(self, indices: dict[str, tf.Tensor], draws: Draws) -> dict[str, tf.Tensor]:
        return self._row.augment({view: self._stacks(each) for view, each in indices.items()}, draws, as_stored=True)

    def _stacks(self, indices: tf.Tensor) -> tf.Tensor:
        """Indices [..., K] -> images [..., H, W, K·C]."""
        room = tf.raw_ops.VariableShape(input=self._firsts.handle, out_type=tf.int64)[0]
        firsts = self._firsts.sparse_read(tf.maximum(-1 - indices, 0) % room)
        others = self._ring.sparse_read(tf.maximum(indices, 0))
        images = tf.where(indices[..., None, None, None] < 0, firsts, others)
        *leading, count, height, width, channels = images.shape
        by_pixel = tf.transpose(tf.reshape(images, [-1, count, height, width, channels]), [0, 2, 3, 1, 4])
        return tf.reshape(by_pixel, [*leading, height, width, count * channels])


def _write(ring: tf.Variable, slots: np.ndarray, images: np.ndarray) -> None:
    tf.raw_ops.ResourceScatterUpdate(resource=ring.handle, indices=slots, updates=images)
