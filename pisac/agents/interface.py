"""What an agent is given, and what it must do. It sees features [B, F], never pixels."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Literal

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.specs import BoundedTensorSpec

from pisac.config.settings import Settings
from pisac.core.types import Batch, Copy, Noise, Rollout, UpdateLog


@dataclasses.dataclass(frozen=True)
class AgentContext:
    """What an agent, an actor or a critic is made from."""

    settings: Settings
    feature_dim: int  # The encoder's feature, followed by the state if the agent gets one.
    action_spec: BoundedTensorSpec
    # Inside `with context.seeded("actor")`, new weights start from a stream that no other part disturbs.
    seeded: Callable[[str], AbstractContextManager]
    discrete: bool = False  # Then actions are one-hot, and `action_dim` counts them.

    @property
    def action_dim(self) -> int:
        return self.action_spec.shape[0]


@dataclasses.dataclass(frozen=True)
class Group:
    """Attributes of an agent whose trainable variables share one Adam."""

    attributes: Sequence[str]
    learning_rate: float
    schedule: str | None = None
    trained_by_loss: bool = False  # By `Agent.loss`. `Agent.improve` trains the other groups.


@dataclasses.dataclass(frozen=True)
class OnPolicy:
    """The run collects `steps`, shows them to `Agent.review`, and goes over them alone `epochs` times."""

    steps: int
    epochs: int


@dataclasses.dataclass(frozen=True)
class Update:
    """One update, as an agent sees it."""

    batch: Batch
    noise: Noise
    step: tf.Tensor  # Agent steps collected so far.
    log: UpdateLog  # Add metrics and histograms by tag.
    features: Callable[[str], tf.Tensor]  # A view's name -> its features, by the forward encoder.
    target_features: Callable[[str], tf.Tensor]  # The same by the target encoder, which follows at `target_tau`.
    target_tau: tf.Tensor  # `target_update_tau` in an update in which targets follow, and otherwise 0.
    minimize: Callable[[str, Callable[[], tf.Tensor]], tf.Tensor]  # (group, loss): takes one step, and gives the loss.


class Agent(tf.Module):
    """Subclass this, make all variables in `__init__(self, context)`, and keep them in attributes.

    In each update the learner calls `target`, then `loss`, whose gradient also trains the encoder, and then `improve`.
    """

    # The observations that an update needs: name -> agent steps after x0. 'x1' always lies `n_step` ahead.
    views: Mapping[str, int | Copy] = {}
    horizon = 0  # Steps of `batch.future_actions`, `future_rewards` and `valid`.
    groups: Mapping[str, Group] = {}
    acting: Sequence[str] = ()  # The attributes that `act` reads. Snapshots and exports hold only those.
    action_kinds: Sequence[Literal["continuous", "discrete"]] = ("continuous",)
    on_policy: OnPolicy | None = None

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        """Actions [B, A]. `noise` [B, A] is standard normal, or 0 unless `explore`. `step` counts agent steps."""
        raise NotImplementedError(f"{type(self).__name__} must define act(features, noise, step, explore).")

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        """The policy, for tf-agents. Without this, it is taken to be certain of its greedy action."""
        raise NotImplementedError

    def review(self, rollout: Rollout) -> None:
        """Before a round's updates, eagerly. Keep what they need in variables, and look it up by `batch.places`."""

    def target(self, update: Update) -> tf.Tensor | None:
        """What `loss` aims at. No gradient flows into it."""
        return None

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        """A scalar, from x0's `features`."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(features, target, update).")

    def improve(self, features: tf.Tensor, update: Update) -> None:
        """Trains the other groups and moves targets. `features` are those that `loss` got, and take no gradient."""
