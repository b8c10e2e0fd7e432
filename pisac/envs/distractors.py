"""Changes of looks. They edit the scene that is drawn or the finished image, so they cannot reach the physics."""

from typing import Any

import numpy as np

from pisac.core import seeds

_NOISE_LEVELS = 20  # Standard deviation, in grey levels of 255.
_COLOUR_CHANGE = 0.4  # The most that one channel of an object moves, of 1.
_CAMERA_SHIFT = 0.1  # The most that the camera moves along an axis, in units of the scene's extent.
_CAMERA_TURN = 0.06  # The same for its direction, in radians.
_WAVES = 4


class Distractor:
    """One episode's distraction: a function of the episode's seed and of `frame`. A `kind` of None changes nothing."""

    def __init__(self, kind: str | None, seed: int) -> None:
        self.kind = kind
        self.frame = 0
        self._seed = seed
        self._draws = seeds.generator(seed, "distractor").uniform(-1, 1, (256, 3))

    def edit_scene(self, scene: Any, extent: float) -> None:
        """'colors' recolours each object for the episode; 'camera' sways the view."""
        if self.kind == "colors":
            for geom in scene.geoms:
                change = _COLOUR_CHANGE * self._draws[geom.objid % len(self._draws)]
                geom.rgba[:3] = np.clip(geom.rgba[:3] + change, 0, 1)
        elif self.kind == "camera":
            shift, turn = np.sin(np.pi * self._draws[:2] + 0.02 * self.frame * self._draws[2:4])
            for eye in scene.camera:
                eye.pos += _CAMERA_SHIFT * extent * shift
                forward = eye.forward + _CAMERA_TURN * turn
                eye.forward = forward / np.linalg.norm(forward)

    def backdrop(self, height: int, width: int) -> np.ndarray:
        """Coloured waves that drift, uint8 [height, width, 3]. 'background' draws them over the sky and the floor."""
        motion, colours, phases = self._draws[: 3 * _WAVES].reshape(3, _WAVES, 3)
        y, x = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
        position = np.stack([16 * y, 16 * x, np.full_like(x, 0.1 * self.frame)], axis=-1)
        waves = np.sin(np.einsum("hwd,nd->hwn", position, motion) + np.pi * phases[:, 0])
        return (127.5 * (1 + np.tanh(np.einsum("hwn,nc->hwc", waves, colours)))).astype(np.uint8)

    def add_noise(self, image: np.ndarray) -> np.ndarray:
        """'noise' adds fresh Gaussian noise to each image."""
        if self.kind != "noise":
            return image
        noise = seeds.generator(self._seed, "pixel noise", self.frame).normal(0, _NOISE_LEVELS, image.shape)
        return np.clip(np.rint(image + noise), 0, 255).astype(np.uint8)
