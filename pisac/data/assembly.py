"""Stacks and augments a batch's images on the device, which leaves the host nothing to do but copy them."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from pisac.core.graph import direct
from pisac.core.types import Batch
from pisac.data.replay import Replay
from pisac.data.rows import Parameters, RowFormat


class Assembly:
    def __init__(self, replay: Replay, row: RowFormat) -> None:
        self._replay, self._row = replay, row
        self._assemble: Callable | None = None

    def catch_up(self) -> None:
        """Comes before each batch is drawn."""

    def cargo(self, steps: np.ndarray, offsets: np.ndarray | int, count: int) -> np.ndarray:
        """What the pipeline carries for one view. Here it is the images themselves, [B, K, H, W, C]."""
        return self._replay.images(steps, offsets, count)

    def cargo_spec(self, rows: int) -> tf.TensorSpec:
        return tf.TensorSpec((rows, self._row.frame_stack, *self._replay.image_shape), tf.uint8)

    def assemble(self, carried: Batch, parameters: Parameters) -> Batch:
        """The batch with finished views in place of their cargo."""
        tensors = tf.nest.flatten((carried.views, parameters))
        if not self._assemble:

            def views(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
                cargo, drawn = tf.nest.pack_sequence_as((carried.views, parameters), tensors)
                stacks = {view: self._stacks(each) for view, each in cargo.items()}
                return self._row.augment(carried._replace(views=stacks), drawn, as_stored=True).views

            self._assemble = direct(tf.function(views, autograph=False).get_concrete_function(*tensors))
        return carried._replace(views=self._assemble(*tensors))

    def _stacks(self, cargo: tf.Tensor) -> tf.Tensor:
        """[B, H, W, K·C]."""
        rows, count, height, width, channels = cargo.shape
        return tf.reshape(tf.transpose(cargo, [0, 2, 3, 1, 4]), [rows, height, width, count * channels])
