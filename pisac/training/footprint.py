"""Estimates a run's memory, so that one that cannot fit is refused before any is taken."""

import math
from collections.abc import Callable

import numpy as np

from pisac import machine
from pisac.config.settings import Settings
from pisac.core.types import Field
from pisac.data import dataset
from pisac.data.rows import RowFormat
from pisac.errors import InputError

_LIBRARIES, _WORKER = 1.0e9, 0.7e9
_REPLAY, _WORKERS = "the replay (replay_buffer_capacity)", "the workers (num_envs)"
_BATCH = "the batches (batch_size)"
_SHARE_OF_A_CARD = 0.8  # The rest is for cuDNN's workspace, and for what the allocator wastes.
_COPIES_OF_A_VIEW = dataset.PREFETCH + 3  # The one in use, those waiting, and two while one is made.
_COPIES_OF_A_WEIGHT = 9  # Three encoders, two optimisers' two moments, a gradient, and a checkpoint being written.
_LARGEST_WEIGHT = 2**27  # Values in one tensor.
_BYTES_PER_VALUE = 4 * 6  # Of any weight: itself, two moments, and the three again in a checkpoint being written.


def estimate(
    settings: Settings,
    replay_steps: int,
    activations: int = 0,
    weights: int = 0,
    row: RowFormat | None = None,
    fields: dict[str, Field] | None = None,
) -> dict[str, float]:
    """The bytes needed, by use. `activations` counts the encoder's values per image, and `weights` its parameters.

    Before the parts are built there are no `row` and `fields`, and the estimate is the least that any would need.
    """
    step = math.prod(settings.image_shape)
    observation = step * settings.frame_stack
    rows, stacks = settings.batch_size, {"x0": 1, "x1": 1}
    if row and fields:
        stacks = {view: row.offsets(view).size for view in (*row.views, *row.copies)}
        step = sum(math.prod(field.shape) * np.dtype(field.dtype).itemsize for field in fields.values())
        step += 4 * row.embedding_size
        observation = 4 * row.embedding_size * settings.frame_stack or observation
    # The activations of these are kept for the backward pass.
    trained = sum(count for view, count in stacks.items() if view.startswith("x0"))
    row_bytes = observation * sum(stacks.values()) * _COPIES_OF_A_VIEW + 4 * trained * (observation + 3 * activations)
    contrastive = 4 * 10 * rows**2 if settings.has_objectives else 0
    return {
        _REPLAY: replay_steps * (step + 16),
        _BATCH: rows * row_bytes + contrastive,
        "the encoders (frame_shape, conv_feature_dim)": 4 * _COPIES_OF_A_WEIGHT * weights,
        _WORKERS: _WORKER * settings.num_envs if settings.num_envs > 1 else 0,
        "the libraries": _LIBRARIES,
    }


def weight_counter() -> Callable[[tuple[int, ...]], None]:
    """A function that takes the shape of each new weight, and refuses one that is too large or one too many."""
    total = 0

    def count(shape: tuple[int, ...]) -> None:
        nonlocal total
        values = math.prod(size or 1 for size in shape)
        if values > _LARGEST_WEIGHT:
            raise InputError(
                f"A layer would have a weight of shape {shape}, and the limit is {_LARGEST_WEIGHT:,} values. "
                "Make it narrower, in a setting such as critic_joint_fc_layers or conv_feature_dim."
            )
        total += values
        check({"the networks (their layers' sizes)": _BYTES_PER_VALUE * total, "the libraries": _LIBRARIES})

    return count


def replay_goes_on_device(settings: Settings, needs: dict[str, float], free_on_card: int | None) -> bool:
    """Whether the replay's images are copied to the device. Refuses a run that does not fit on its GPU.

    `free_on_card` is None if there is no GPU, or if its driver does not tell.
    """
    if settings.inputs == "state":
        return False
    wanted = settings.replay_device == "device"
    if free_on_card is None:
        if wanted:
            check(needs | {"its copy (replay_device)": needs[_REPLAY]})
        return wanted
    on_card = {use: size for use, size in needs.items() if use != _WORKERS and (wanted or use != _REPLAY)}
    check({use: size / (settings.num_devices if use == _BATCH else 1) for use, size in on_card.items()}, free_on_card)
    fits = sum(on_card.values()) + needs[_REPLAY] <= _SHARE_OF_A_CARD * free_on_card
    return wanted or (settings.replay_device == "auto" and fits)


def check(needs: dict[str, float], free_on_card: int | None = None) -> None:
    """Refuses `needs` that exceed the machine's memory, or the GPU's if `free_on_card` is given."""
    available, kind = (machine.memory_bytes(), "memory") if free_on_card is None else (free_on_card, "GPU memory")
    if sum(needs.values()) > available:
        parts = ", ".join(f"{size / 1e9:,.1f} GB for {use}" for use, size in needs.items() if size >= 5e7)
        raise InputError(
            f"This run needs about {sum(needs.values()) / 1e9:,.1f} GB of {kind}, and there are "
            f"{available / 1e9:,.1f} GB: {parts}. Lower the largest, or frame_shape."
        )
