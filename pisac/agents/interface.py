"""What an agent is given, and what it must do. It sees features [B, F], never pixels."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.specs import BoundedTensorSpec

from pisac.config.settings import Settings
from pisac.core.types import Noise, Spaces, Step, UpdateLog
from pisac.data.batch import Batch
from pisac.data.rollouts import Rollout
from pisac.data.rows import Copy, Span


@dataclasses.dataclass(frozen=True)
class AgentContext:
    """What an agent, an actor or a critic is made from."""

    settings: Settings
    spaces: Spaces
    feature_dim: int  # The encoder's feature, followed by the state if the agent gets one.
    batch_size: int  # Rows in the batches that this agent gets.
    # Inside `with context.seeded("actor")`, new weights start from a stream that no other part disturbs.
    seeded: Callable[[str], AbstractContextManager]

    @property
    def action_dim(self) -> int:
        return self.spaces.action_dim

    @property
    def action_spec(self) -> BoundedTensorSpec:
        bounds = self.spaces.action_minimum, self.spaces.action_maximum
        return BoundedTensorSpec((self.action_dim,), tf.float32, *bounds, "action")

    @property
    def discrete(self) -> bool:
        """Whether actions are one-hot. Then `action_dim` counts them."""
        return self.spaces.discrete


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
    objectives: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # By name, to read their networks.
    kept: dict[str, Any] = dataclasses.field(default_factory=dict)  # Whatever `loss` wants to hand to `improve`.


class Agent(tf.Module):
    """Subclass this, make all variables in `__init__(self, context)`, and keep them in attributes.

    In each update the learner calls `target`, then `loss`, whose gradient also trains the encoder, and then `improve`.
    """

    action_kinds: Sequence[Literal["continuous", "discrete", "multi-discrete"]] = ("continuous",)
    acting: Sequence[str] = ()  # The attributes that the policy reads. Snapshots and exports hold only those.
    observes: Sequence[str] = ()  # What `policy` gets beside "features": the task's fields, or "previous_action".
    records: Mapping[str, Sequence[int]] = {}  # The fields that `policy` writes into the replay, and their shapes.

    # The observations that an update needs: name -> agent steps after x0. 'x1' always lies `n_step` ahead.
    views: Mapping[str, int | Span | Copy] = {}
    reads_x1 = True  # False spares a batch that view.
    horizon = 0  # Steps in `batch.steps` and `batch.valid`.
    # A batch's rows come in sequences of this many consecutive steps, which share their augmentations.
    # A sequence may run on into the next episode, where `batch.first` is true.
    sequence_length = 1
    groups: Mapping[str, Group] = {}
    on_policy: OnPolicy | None = None

    def act(self, features: tf.Tensor, noise: tf.Tensor, step: tf.Tensor, explore: bool) -> tf.Tensor:
        """Actions [B, A]. `noise` [B, A] is standard normal, or 0 unless `explore`. `step` counts agent steps."""
        raise NotImplementedError(f"{type(self).__name__} must define act(features, noise, step, explore).")

    def initial_state(self, batch_size: int | tf.Tensor) -> Any:
        """The policy's state at the start of an episode: a nest of tensors [B, ...]."""
        return ()

    def policy(
        self, state: Any, inputs: Step, noise: Noise, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, Any, Step]:
        """Returns actions [B, A], the next state, and the fields in `records`. Define this or `act`.

        `noise(name, shape, kind)` gives [B, *shape], whether or not the policy explores. The shape defaults to [A].
        """
        draws = noise("action")
        return self.act(inputs["features"], draws if explore else tf.zeros_like(draws), step, explore), state, {}

    def distribution(self, features: tf.Tensor, step: tf.Tensor) -> tfp.distributions.Distribution:
        """The policy, for tf-agents. Without this, it is taken to be certain of its greedy action."""
        raise NotImplementedError

    def end_episode(self, totals: dict[str, float]) -> None:
        """Gets a training episode's 'return' and 'length', and its 'success' and 'cost' if the task has them."""

    def review(self, rollout: Rollout) -> None:
        """Receives an on-policy agent's rollout, eagerly, before the updates on it.

        Keep what they need in variables, and index those with `batch.places`.
        """

    def relabel(self, batch: Batch, noise: Noise) -> Batch:
        """The batch to learn from, for the agent and the objectives. `batch.replace` changes goals or rewards."""
        return batch

    def target(self, update: Update) -> tf.Tensor | None:
        """The regression target that `loss` gets. No gradient flows into it."""
        return None

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        """The scalar loss that also trains the encoder, from x0's `features`."""
        raise NotImplementedError(f"{type(self).__name__} must define loss(features, target, update).")

    def improve(self, features: tf.Tensor, update: Update) -> None:
        """Trains the other groups and moves targets. `features` are those that `loss` got, and take no gradient."""
