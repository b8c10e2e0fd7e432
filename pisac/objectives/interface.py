"""What an auxiliary objective is given, and what it must give back."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.networks import network

from pisac.config.settings import Settings
from pisac.core.types import Noise
from pisac.data.batch import Batch
from pisac.data.rows import Copy, Span


@dataclasses.dataclass(frozen=True)
class Context:
    """What an objective is made from."""

    observation_shape: tuple[int, ...]  # (H, W, K·C), or (S,) where there are no pixels.
    action_dim: int
    frame_stack: int
    feature_dim: int
    forward_encoder: network.Network
    step: tf.Variable  # Gradient steps so far, pretraining included.
    # Makes another encoder. By default it is an untrainable copy of the forward one, for soft updates.
    # `make_encoder(ctor, learned=True)` gives one with a start of its own, which the objective's loss trains.
    make_encoder: Callable[..., network.Network]
    # Images -> their features by the target encoder. For the view 'x1' that is the agent's own pass, and costs nothing.
    target_features: Callable[[tf.Tensor], tf.Tensor]
    settings: Settings
    updates: int  # In the whole run, for schedules.
    # Gives the agent, to read its networks. Keep the function and not the agent, or this part would train them too.
    agent: Callable[[], tf.Module]


@dataclasses.dataclass
class Output:
    """A scalar loss, and what to log by tag. Images are float [N, H, W, C] from 0 to 1."""

    loss: tf.Tensor
    metrics: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    images: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    histograms: dict[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    extras: Any = None  # Whatever `after_update` needs.


class Objective(tf.Module):
    """Subclass this, make all variables in `__init__(self, context)`, and keep them in attributes.

    The trainable ones are trained with the forward encoder, and all are saved with the run.
    """

    # The observations that `batch.views` must hold: name -> agent steps after x0. Each is augmented on its own.
    views: Mapping[str, int | Span | Copy] = {}
    horizon = 0  # Steps in `batch.steps`, `valid`, `future_actions` and `future_rewards`.
    reads_target_encoder = False  # True makes that encoder follow the forward one during pretraining too.

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        """`features` [B, F] are x0's. At least two rows are whole; leave the others out (`batch.whole`)."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(features, batch, noise).")

    def after_update(self, output: Output | None) -> None:
        """Runs at the end of every update, and may add to `output`. That is None if the loss was skipped."""
