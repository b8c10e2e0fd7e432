"""What a row of a batch holds, and how rows are read from the replay and augmented."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pisac import seeds
from pisac.core.types import Array, Field
from pisac.data.augmentations import Augmentation, RandomShift, apply_all
from pisac.data.replay import EMBEDDING, Replay

Draws = dict[str, tuple[Array, ...]]  # By view, the parameters that each of its augmentations drew.


@dataclasses.dataclass(frozen=True)
class Span:
    """A view of `count` observations in a row, from `first` agent steps after x0. They share one augmentation."""

    first: int
    count: int


@dataclasses.dataclass(frozen=True)
class Copy:
    """A view that repeats another, augmentations included, and then adds more of them."""

    of: str
    augmentations: Sequence[Any]  # Their classes, as gin refers to them.


def offsets_of(view: int | Span) -> np.ndarray:
    """The agent steps after x0 at which a view lies: one number, or [count] of them for a span."""
    return np.arange(view.first, view.first + view.count) if isinstance(view, Span) else np.array(view)


@functools.lru_cache(maxsize=4)
def _byte_sources(shape: tuple[int, ...], pad: int, padding: Any) -> np.ndarray:
    """For each byte of a padded stack, where it lies among images [K, H, W, C]."""
    positions = np.concatenate(list(np.arange(math.prod(shape)).reshape(shape)), axis=-1)
    return np.pad(positions, [(pad, pad), (pad, pad), (0, 0)], padding) if pad else positions


def stack(images: np.ndarray, pad: int = 0, padding: str = "symmetric") -> np.ndarray:
    """[..., K, H, W, C] -> [..., H + 2·pad, W + 2·pad, K·C], oldest first."""
    # One look-up per byte is twice as fast as NumPy's transposing and padding. 'wrap' skips a check of the bounds.
    flat = images.reshape(*images.shape[:-4], -1)
    return np.take(flat, _byte_sources(images.shape[-4:], pad, padding), axis=-1, mode="wrap")


def _crop(padded: np.ndarray, corners: np.ndarray, pad: int) -> np.ndarray:
    """Cuts `pad` from each side of [B, ..., H, W, C], with each row's top left corner at `corners` [B, 2]."""
    height, width = (size - 2 * pad for size in padded.shape[-3:-1])
    return np.stack([row[..., y : y + height, x : x + width, :] for row, (y, x) in zip(padded, corners.tolist())])


@dataclasses.dataclass(frozen=True)
class RowFormat:
    """What a row holds: views of observations, and a window of each field, from some agent step t on."""

    rows: int  # In a batch.
    views: dict[str, int | Span]  # By name: agent steps after t.
    fields: dict[str, Field]  # Those in the window.
    frame_stack: int
    n_step: int
    gamma: float
    image_shape: tuple[int, ...] = (0, 0, 3)  # With no pixels, a view is the state.
    embedding_size: int = 0  # Above 0, a view holds its images' embeddings of this size, end to end.
    horizon: int = 0  # The longest that a part asks for.
    sequence_length: int = 1  # This many rows in a row are consecutive steps, and share their augmentations.
    state_fields: Sequence[str] = ()
    augmentations: Sequence[Augmentation] = ()  # Of every view but the copies.
    copies: dict[str, Copy] = dataclasses.field(default_factory=dict)  # With their augmentations made.

    @property
    def steps(self) -> int:
        """Agent steps that a row reads."""
        farthest = (int(offsets_of(view).max()) for view in self.views.values())
        return max(self.frame_stack + 1, self.n_step, self.horizon, *farthest)

    @property
    def reach(self) -> int:
        """Agent steps that a sequence of rows reads."""
        return self.steps + self.sequence_length - 1

    @property
    def has_images(self) -> bool:
        return math.prod(self.image_shape) > 0

    def offsets(self, view: str) -> np.ndarray:
        return offsets_of(self.views[self.copies[view].of if view in self.copies else view])

    def spec(self, rows: int) -> dict[str, Any]:
        """The specs of what `gather` gives, once its images are augmented."""
        height, width, channels = self.image_shape
        shape: tuple[int, ...] = (height, width, channels * self.frame_stack)
        dtype = tf.uint8
        if self.embedding_size:
            shape, dtype = (self.frame_stack * self.embedding_size,), tf.float32
        views = [*self.views, *self.copies] if self.has_images else []
        return {
            "images": {view: tf.TensorSpec((rows, *self.offsets(view).shape, *shape), dtype) for view in views},
            "window": {
                name: tf.TensorSpec((rows, self.steps + field.observed, *field.shape), field.dtype)
                for name, field in self.fields.items()
            },
            "inside": tf.TensorSpec((rows, self.steps), tf.bool),
            "first": tf.TensorSpec((rows,), tf.bool),
            "places": tf.TensorSpec((rows,), tf.int32),
        }

    def gather(
        self, replay: Replay, steps: np.ndarray, draws: Draws | None = None, locate: Callable | None = None
    ) -> dict[str, Any]:
        """The arrays of a `Batch` whose rows start at `steps`.

        With `draws` the images are ready for `augment`, and otherwise they are as stored. With `locate`, they are
        only what that makes of the steps and the offsets of the images.
        """
        inside = replay.inside(steps, self.steps)
        lengths = inside.sum(axis=1)

        def within_episode(offsets: np.ndarray) -> np.ndarray:
            return np.minimum.outer(lengths, offsets)

        window = {}
        for name, field in self.fields.items():
            if field.observed:
                window[name] = replay.observed(name, steps, within_episode(np.arange(self.steps + 1)))
            else:
                window[name] = replay.outcomes(name, steps, inside)

        shift = self._leading_shift if draws else None

        @functools.cache  # Views at one offset differ only in their crops.
        def read(view: int | Span) -> np.ndarray:
            offsets = within_episode(offsets_of(view))[..., None] + np.arange(1 - self.frame_stack, 1)
            if locate:
                return locate(steps, offsets)
            if self.embedding_size and replay.embed:
                return replay.observed(EMBEDDING, steps, offsets).reshape(*offsets.shape[:-1], -1)
            images = replay.observed("image", steps, offsets)
            return stack(images, shift.pad, shift.padding) if shift else stack(images)

        images = {name: read(view) for name, view in self.views.items() if self.has_images}
        if shift and draws:
            corners = {name: draws[name][0].repeat(self.sequence_length, axis=0) for name in images}
            images = {name: _crop(padded, corners[name], shift.pad) for name, padded in images.items()}
        first = replay.episode_starts(steps) == steps
        places = np.zeros(len(steps), np.int32)
        return {"images": images, "window": window, "inside": inside, "first": first, "places": places}

    @property
    def _leading_shift(self) -> RandomShift | None:
        """The first augmentation, if it is a shift. That is made while stacking, for a third of the cost."""
        return next((first for first in self.augmentations[:1] if type(first) is RandomShift), None)

    def draw(self, seed: int, rows: int) -> Draws:
        """Draws the augmentations' parameters. Each view has its own stream, so adding one changes no other."""
        chains = dict.fromkeys(self.views, self.augmentations)
        chains |= {view: copy.augmentations for view, copy in self.copies.items()}
        draws = {}
        for view, chain in chains.items():
            generator = seeds.generator(seed, view)
            draws[view] = tuple(augmentation.draw(generator, rows // self.sequence_length) for augmentation in chain)
        return draws

    def augment(self, images: dict[str, Array], draws: Draws, as_stored: bool = False) -> dict[str, Array]:
        """Applies the augmentations that `gather` has not, or all of them to images that are `as_stored`."""
        done = 1 if self._leading_shift and not as_stored else 0
        views = {view: self._apply(self.augmentations[done:], images[view], draws[view][done:]) for view in images}
        for view, copy in self.copies.items():
            views[view] = self._apply(copy.augmentations, views[copy.of], draws[view])
        return views

    def _apply(self, augmentations: Sequence[Augmentation], images: Array, parameters: Sequence[Array]) -> Array:
        """Augments images. All stacks of one sequence or span get the same parameters."""
        if not augmentations:
            return images
        alike = tf.reshape(images, [images.shape[0] // self.sequence_length, -1, *images.shape[-3:]])
        augmented = [apply_all(augmentations, each, parameters) for each in tf.unstack(alike, axis=1)]
        return tf.reshape(tf.stack(augmented, axis=1), images.shape)
