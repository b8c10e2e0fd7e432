"""Estimates a run's memory, so that one that cannot fit is refused before any is taken."""

import math

from pisac import machine
from pisac.config.settings import Settings
from pisac.data import dataset
from pisac.errors import InputError

_LIBRARIES = 1.0e9
_COPIES_OF_A_VIEW = dataset.PREFETCH + 3  # Those waiting, the one in use, and two while one is made.
_COPIES_OF_A_WEIGHT = 9  # Three encoders, two optimisers' two moments, a gradient, and a checkpoint being written.


def estimate(
    settings: Settings, replay_steps: int, activations: int = 0, weights: int = 0, views: int = 2
) -> dict[str, float]:
    """Bytes by use. `activations` counts the encoder's values per image, and `weights` its parameters."""
    image = math.prod(settings.image_shape)
    observation = image * settings.frame_stack
    crops = 2 if settings.use_augmented_q else 1
    row = observation * views * _COPIES_OF_A_VIEW + 4 * crops * (observation + 3 * activations)
    contrastive = 4 * 10 * settings.batch_size**2 if settings.has_objectives else 0
    return {
        "the replay (replay_buffer_capacity)": replay_steps * (image + 64),
        "a batch (batch_size)": settings.batch_size * row + contrastive,
        "the encoders (frame_shape, conv_feature_dim)": 4 * _COPIES_OF_A_WEIGHT * weights,
        "the libraries": _LIBRARIES,
    }


def check(needs: dict[str, float]) -> None:
    available = machine.memory_bytes()
    if sum(needs.values()) > available:
        parts = ", ".join(f"{size / 1e9:,.1f} GB for {use}" for use, size in needs.items() if size >= 5e7)
        raise InputError(
            f"This run needs about {sum(needs.values()) / 1e9:,.1f} GB of memory, and there are "
            f"{available / 1e9:,.1f} GB: {parts}. Lower the largest, or frame_shape."
        )
