"""What a row of a batch holds, and how rows are read from the replay and augmented."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from pisac.core import seeds
from pisac.core.types import Array, Batch
from pisac.data.augmentations import Augmentation, RandomShift, apply_all
from pisac.data.replay import Replay

# The views from which a critic bootstraps. Their offset is n_step, or less where the episode ends sooner.
BOOTSTRAP_VIEWS = ("x1", "x1_again")
Parameters = dict[str, list[Array]]  # By view, what each of its augmentations drew.


@functools.lru_cache(maxsize=4)
def _sources(shape: tuple[int, ...], pad: int, padding: Any) -> np.ndarray:
    """For each byte of a padded stack, where it lies among images [K, H, W, C]."""
    positions = np.concatenate(list(np.arange(math.prod(shape)).reshape(shape)), axis=-1)
    return np.pad(positions, [(pad, pad), (pad, pad), (0, 0)], padding) if pad else positions


def stack(images: np.ndarray, pad: int = 0, padding: str = "symmetric") -> np.ndarray:
    """[B, K, H, W, C] -> [B, H + 2·pad, W + 2·pad, K·C], oldest first."""
    # One look-up per byte is twice as fast as NumPy's transposing and padding. 'wrap' skips a check of the bounds.
    flat = images.reshape(len(images), math.prod(images.shape[1:]))
    return np.take(flat, _sources(images.shape[1:], pad, padding), axis=1, mode="wrap")


def _crop(padded: np.ndarray, offsets: np.ndarray, pad: int) -> np.ndarray:
    """Back to [B, H, W, C], each row at its (down, right) offset [B, 2] in 0…2·pad."""
    size = (1, padded.shape[1] - 2 * pad, padded.shape[2] - 2 * pad, padded.shape[3])
    crops = np.lib.stride_tricks.sliding_window_view(padded, size)
    return crops[np.arange(len(padded)), offsets[:, 0], offsets[:, 1], 0, 0]


@dataclasses.dataclass(frozen=True)
class RowFormat:
    offsets: dict[str, int]  # By view: agent steps after t.
    frame_stack: int
    n_step: int
    gamma: float
    horizon: int = 0
    augmentations: list[Augmentation] = dataclasses.field(default_factory=list)  # Of every view in `offsets`.
    # Further views: the one that each repeats, and the augmentations that it adds.
    copies: dict[str, tuple[str, list[Augmentation]]] = dataclasses.field(default_factory=dict)

    @property
    def whole_steps(self) -> int:
        """Agent steps that a whole row needs within its episode."""
        ahead = [offset for view, offset in self.offsets.items() if view not in BOOTSTRAP_VIEWS]
        return max([self.frame_stack + 1, *ahead])

    @property
    def steps(self) -> int:
        """Agent steps that a row reads."""
        return max(self.whole_steps, self.n_step, self.horizon)

    def spec(self, rows: int, image_shape: tuple[int, ...], action_dim: int, state_size: int) -> Batch:
        """Of an augmented batch."""
        views = [*self.offsets, *self.copies]
        stacks = tf.TensorSpec((rows, *image_shape[:2], image_shape[2] * self.frame_stack), tf.uint8)
        spec = Batch(
            dict.fromkeys(views, stacks),
            tf.TensorSpec((rows, self.frame_stack, action_dim)),
            tf.TensorSpec((rows, self.frame_stack + 1)),
            tf.TensorSpec((rows,)),
            tf.TensorSpec((rows,)),
            tf.TensorSpec((rows,), tf.bool),
            states=dict.fromkeys(views, tf.TensorSpec((rows, state_size))) if state_size else (),
        )
        if not self.horizon:
            return spec
        return spec._replace(
            future_actions=tf.TensorSpec((rows, self.horizon, action_dim)),
            future_rewards=tf.TensorSpec((rows, self.horizon)),
            valid=tf.TensorSpec((rows, self.horizon), tf.bool),
        )

    def gather(
        self, replay: Replay, steps: np.ndarray, parameters: Parameters | None = None, cargo: Callable | None = None
    ) -> Batch:
        """The rows that start at `steps`. With `parameters` they are ready for `augment`, and otherwise as stored.

        With `cargo`, which is called like `Replay.images`, the views hold what that gives, for an `Assembly`.
        """
        window = replay.window(steps, self.steps)
        reach = np.minimum(window.length, self.n_step)
        # survival[:, i] is the product of the first i discounts.
        survival = np.cumprod(np.pad(window.discounts, [(0, 0), (1, 0)], constant_values=1), axis=1)
        weights = survival[:, : self.n_step] * self.gamma ** np.arange(self.n_step)
        ahead = {offset: np.minimum(window.length, offset) for offset in self.offsets.values()}
        images = {offset: (cargo or replay.images)(steps, ahead[offset], self.frame_stack) for offset in ahead}
        batch = Batch(
            views={view: images[at] for view, at in self.offsets.items()} if cargo else self._views(images, parameters),
            actions=window.actions[:, : self.frame_stack],
            rewards=window.rewards[:, : self.frame_stack + 1],
            n_step_reward=np.sum(weights * window.rewards[:, : self.n_step], axis=1).astype(np.float32),
            discount=(survival[np.arange(len(steps)), reach] * self.gamma ** (reach - 1)).astype(np.float32),
            whole=window.length >= self.whole_steps,
        )
        if replay.state_size:
            states = {view: replay.states(steps, ahead[offset]) for view, offset in self.offsets.items()}
            batch = batch._replace(states=states | {view: states[of] for view, (of, _) in self.copies.items()})
        if self.horizon:
            valid = np.arange(self.horizon) < window.length[:, None]
            batch = batch._replace(future_actions=window.actions, future_rewards=window.rewards, valid=valid)
        return batch.up_to(self.horizon)

    @property
    def _leading_shift(self) -> RandomShift | None:
        """Made while stacking, it costs a third of what it does afterwards."""
        return next((first for first in self.augmentations[:1] if type(first) is RandomShift), None)

    def _views(self, images: dict[int, np.ndarray], parameters: Parameters | None) -> dict[str, np.ndarray]:
        if not (parameters and (shift := self._leading_shift)):
            stacks = {offset: stack(each) for offset, each in images.items()}
            return {view: stacks[offset] for view, offset in self.offsets.items()}
        padded = {offset: stack(each, shift.pad, shift.padding) for offset, each in images.items()}
        return {view: _crop(padded[offset], parameters[view][0], shift.pad) for view, offset in self.offsets.items()}

    def draw(self, seed: int, rows: int) -> Parameters:
        """Each view has a stream of its own, so that adding one leaves the others' draws alone."""
        chains = dict.fromkeys(self.offsets, self.augmentations) | {view: own for view, (_, own) in self.copies.items()}
        generators = {view: seeds.generator(seed, view) for view in chains}
        return {view: [link.draw(generators[view], rows) for link in chain] for view, chain in chains.items()}

    def augment(self, batch: Batch, parameters: Parameters, as_stored: bool = False) -> Batch:
        """Applies what `gather` has not, or all to views that are `as_stored`."""
        done = 1 if self._leading_shift and not as_stored else 0
        views = {
            view: apply_all(self.augmentations[done:], x, parameters[view][done:]) for view, x in batch.views.items()
        }
        for view, (of, augmentations) in self.copies.items():
            views[view] = apply_all(augmentations, views[of], parameters[view])
        return batch._replace(views=views)
