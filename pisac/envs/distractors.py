"""Changes of looks. They edit the scene that is drawn or the finished image, so they cannot reach the physics."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
import numpy as np
from PIL import Image

from pisac import seeds
from pisac.config.settings import distractor_parts
from pisac.errors import InputError
from pisac.storage import media

_NOISE_LEVELS = 20  # Standard deviation, in grey levels of 255.
_COLOUR_CHANGE = 0.4  # The most that one channel of an object moves, of 1.
_CAMERA_SHIFT = 0.1  # The most that the camera moves along an axis, in units of the scene's extent.
_CAMERA_TURN = 0.06  # The same for its direction, in radians.
_WAVES = 4
_PICTURE_SIZE = (128, 128)


class Distractor:
    """Subclass this, and override any of the three edits. Each must be a function of `seed` and `frame` alone."""

    def __init__(self, strength: float) -> None:
        self.strength = strength  # 1 is the usual size, and 0 no change.
        self.seed = 0  # The episode's.
        self.frame = 0  # Within the episode.

    def edit_scene(self, scene: Any, extent: float) -> None:
        """Changes MuJoCo's `MjvScene` before it is drawn. `extent` is the model's size."""

    def backdrop(self, height: int, width: int) -> np.ndarray | None:
        """uint8 [height, width, 3], to replace the sky and the floor."""
        return None

    def edit_image(self, image: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3] -> the same."""
        return image


@functools.lru_cache(maxsize=16)
def _draws(seed: int) -> np.ndarray:
    return seeds.generator(seed, "distractor").uniform(-1, 1, (256, 3))


class Colors(Distractor):
    """Recolours each object for the episode."""

    def edit_scene(self, scene: Any, extent: float) -> None:
        changes = self.strength * _COLOUR_CHANGE * _draws(self.seed)
        for geom in scene.geoms:
            geom.rgba[:3] = np.clip(geom.rgba[:3] + changes[geom.objid % len(changes)], 0, 1)


class Camera(Distractor):
    """Sways the view."""

    def edit_scene(self, scene: Any, extent: float) -> None:
        draws = _draws(self.seed)
        shift, turn = self.strength * np.sin(np.pi * draws[:2] + 0.02 * self.frame * draws[2:4])
        for eye in scene.camera:
            eye.pos += _CAMERA_SHIFT * extent * shift
            forward = eye.forward + _CAMERA_TURN * turn
            eye.forward = forward / np.linalg.norm(forward)


class Noise(Distractor):
    """Adds fresh Gaussian noise to each image."""

    def edit_image(self, image: np.ndarray) -> np.ndarray:
        generator = seeds.generator(self.seed, "pixel noise", self.frame)
        noise = generator.normal(0, self.strength * _NOISE_LEVELS, image.shape)
        return np.clip(np.rint(image + noise), 0, 255).astype(np.uint8)


@gin.configurable(module="pisac.distractors", denylist=["strength"])
class Background(Distractor):
    """Replaces the sky and the floor. A strength below 1 lets them show through.

    Args:
        folder: Holds pictures, of which each episode takes one. With None, coloured waves drift past.
    """

    def __init__(self, strength: float, folder: str | None = None) -> None:
        super().__init__(strength)
        self._pictures = None if folder is None else media.read_pictures(Path(folder), _PICTURE_SIZE)

    def backdrop(self, height: int, width: int) -> np.ndarray:
        if self._pictures is not None:
            picture = self._pictures[seeds.derive(self.seed, "background") % len(self._pictures)]
            return np.asarray(Image.fromarray(picture).resize((width, height), Image.Resampling.BILINEAR))
        motion, colours, phases = _draws(self.seed)[: 3 * _WAVES].reshape(3, _WAVES, 3)
        down = (
            np.outer(np.linspace(0, 16, height), motion[:, 0]) + 0.1 * self.frame * motion[:, 2] + np.pi * phases[:, 0]
        )
        across = np.outer(motion[:, 1], np.linspace(0, 16, width))
        # sin(down + across) = sin·cos + cos·sin, which makes the sum over the waves one product of matrices.
        by_column = np.vstack([np.cos(across), np.sin(across)])[..., None] * np.vstack([colours, colours])[:, None]
        by_row = np.hstack([np.sin(down), np.cos(down)])
        mixed = by_row.astype(np.float32) @ by_column.reshape(2 * _WAVES, -1).astype(np.float32)
        np.tanh(mixed, out=mixed)
        mixed += 1
        mixed *= 127.5
        return mixed.astype(np.uint8).reshape(height, width, 3)


_KINDS: dict[str, Callable] = {"colors": Colors, "camera": Camera, "noise": Noise, "background": Background}


def make(setting: Any, strength: float) -> list[Distractor]:
    """The distractors that the setting `distractor` names."""
    made = [(_KINDS[part] if isinstance(part, str) else part)(strength) for part in distractor_parts(setting)]
    for each in made:
        if not isinstance(each, Distractor):
            raise InputError(f"distractor: {type(each).__name__} must subclass pisac.envs.distractors.Distractor.")
    return made


def need_a_scene(distractors: Sequence[Distractor]) -> list[str]:
    """The names of the distractors that only a dm_control task can take."""
    return [
        type(each).__name__.lower()
        for each in distractors
        if type(each).edit_scene is not Distractor.edit_scene or type(each).backdrop is not Distractor.backdrop
    ]
