"""Stacks and augments a batch's images on the device, which leaves the host nothing to do but copy them."""

import numpy as np
import tensorflow as tf

from pisac.core.types import Batch
from pisac.data.replay import Replay
from pisac.data.rows import Parameters, RowFormat


class Assembly:
    def __init__(self, replay: Replay, row: RowFormat) -> None:
        self._replay, self._row = replay, row

    def catch_up(self) -> None:
        """Comes before the pipeline is asked for more batches."""

    def cargo(self, steps: np.ndarray, offsets: np.ndarray | int, count: int) -> np.ndarray:
        """What the pipeline carries for one view. Here it is the images themselves, [B, K, H, W, C]."""
        return self._replay.images(steps, offsets, count)

    def cargo_spec(self, rows: int) -> tf.TensorSpec:
        return tf.TensorSpec((rows, self._row.frame_stack, *self._replay.image_shape), tf.uint8)

    def assemble(self, carried: Batch, parameters: Parameters) -> Batch:
        """The batch with finished views in place of their cargo."""
        stacks = {view: self._stacks(cargo) for view, cargo in carried.views.items()}
        return self._row.augment(carried._replace(views=stacks), parameters, as_stored=True)

    def _stacks(self, cargo: tf.Tensor) -> tf.Tensor:
        """[B, H, W, K·C]."""
        rows, count, height, width, channels = cargo.shape
        return tf.reshape(tf.transpose(cargo, [0, 2, 3, 1, 4]), [rows, height, width, count * channels])
