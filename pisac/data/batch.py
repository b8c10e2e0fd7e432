"""A batch, as agents and objectives read it. B is its rows, K the frame stack, A the action's size and T a horizon."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from pisac.core.types import Array
from pisac.data.rows import Copy, RowFormat, Span, offsets_of

# A critic bootstraps from these views. They lie n_step ahead, or less where the episode ends sooner.
BOOTSTRAP_VIEWS = ("x1", "x1_again")


def steps_needed(views: Mapping[str, int | Span | Copy], frame_stack: int) -> int:
    """Agent steps that a row must have within its episode to be whole, for a part with these views."""
    ahead = [view for name, view in views.items() if name not in BOOTSTRAP_VIEWS and not isinstance(view, Copy)]
    return max([frame_stack + 1, *(int(offsets_of(view).max()) for view in ahead)])


@dataclasses.dataclass(frozen=True, eq=False)
class Batch:
    """B rows, each of which starts at some agent step t of the replay.

    Past the end of a row's episode, observations repeat and all other fields are 0.
    """

    row: RowFormat
    images: dict[str, Array]  # By view, uint8 [B, H, W, K·C]. A span has one more axis, after B.
    window: dict[str, Array]  # By field, all the steps from t on that any part reads.
    inside: Array  # bool [B, steps]: which of those lie within the episode.
    first: Array  # bool [B]: t is its episode's first step.
    places: Array  # int32 [B]: for an on-policy agent, where each row lies in the flattened `Rollout`.
    horizon: int = 0
    whole_steps: int = 1

    def arrays(self) -> dict[str, Any]:
        """The arrays by name, as `Batch(row, **arrays)` takes them."""
        return {name: getattr(self, name) for name in ("images", "window", "inside", "first", "places")}

    def for_part(self, part: Any) -> "Batch":
        """The batch with that agent's or objective's own horizon and mask of whole rows."""
        needed = steps_needed(part.views, self.row.frame_stack)
        return dataclasses.replace(self, horizon=part.horizon, whole_steps=needed)

    @property
    def views(self) -> dict[str, Array]:
        """The encoder's inputs by name: stacks of images, or states [B, S] where there are no pixels."""
        if self.row.has_images:
            return self.images
        return {view: self.at(view, "state") for view in self.row.views}

    def at(self, view: str, field: str) -> Array:
        """An observed field where that view lies: [B, ...], or [B, count, ...] for a span."""
        return tf.gather(self.window[field], self.row.offsets(view), axis=1)

    @property
    def steps(self) -> dict[str, Array]:
        """By field, the next T values [B, T, ...]. An observed field has T + 1. T is 1 where there is no horizon."""
        count = self.horizon or 1
        return {name: values[:, : count + self.row.fields[name].observed] for name, values in self.window.items()}

    @property
    def valid(self) -> Array:
        """bool [B, T]: that step lies within the episode."""
        return self.inside[:, : self.horizon or 1]

    @property
    def whole(self) -> Array:
        """bool [B]: `actions`, `rewards` and the part's own views all lie within the episode."""
        return self.inside[:, self.whole_steps - 1]

    @property
    def actions(self) -> Array:
        """[B, K, A]: a[t] … a[t+K−1]."""
        return self.window["action"][:, : self.row.frame_stack]

    @property
    def rewards(self) -> Array:
        """[B, K+1]: r[t] … r[t+K]."""
        return self.window["reward"][:, : self.row.frame_stack + 1]

    @property
    def future_actions(self) -> Array:
        """[B, T, A]: a[t] … a[t+T−1]."""
        return self.window["action"][:, : self.horizon]

    @property
    def future_rewards(self) -> Array:
        """[B, T]: r[t] … r[t+T−1]."""
        return self.window["reward"][:, : self.horizon]

    @property
    def last_action(self) -> Array:
        """[B, A]: the action that led to x1."""
        steps = tf.reduce_sum(tf.cast(self.inside[:, : self.row.n_step], tf.int32), axis=1)
        return tf.gather(self.window["action"], steps - 1, batch_dims=1)

    @property
    def n_step_reward(self) -> Array:
        """[B]: the discounted rewards between x0 and x1."""
        return self.n_step_sum(self.window["reward"])

    def n_step_sum(self, values: Array) -> Array:
        """[B]: the discounted sum between x0 and x1 of `values` [B, n_step or more], such as costs."""
        count = self.row.n_step
        weights = tf.math.cumprod(self.row.gamma * self.window["discount"][:, :count], axis=1, exclusive=True)
        return tf.reduce_sum(weights * values[:, :count], axis=1)

    @property
    def discount(self) -> Array:
        """[B]: what the value at x1 is multiplied by, besides one γ. It is 0 after a true terminal."""
        count = self.row.n_step
        gammas = tf.constant([1.0] + [self.row.gamma] * (count - 1))
        return tf.reduce_prod(tf.where(self.inside[:, :count], self.window["discount"][:, :count] * gammas, 1.0), 1)

    def replace(self, **fields: Array) -> "Batch":
        """The batch with other values for some fields, each shaped as in `steps`. The state follows its entries."""
        window = dict(self.window)
        for name, values in fields.items():
            window[name] = tf.concat([values, window[name][:, values.shape[1] :]], axis=1)
        if fields.keys() & set(self.row.state_fields):
            leading = window["state"].shape[:2]
            entries = [tf.reshape(window[name], [*leading, -1]) for name in self.row.state_fields]
            window["state"] = tf.concat(entries, axis=2)
        return dataclasses.replace(self, window=window)

    def select(self, rows: tf.Tensor) -> "Batch":
        """The batch of these rows."""
        return dataclasses.replace(self, **tf.nest.map_structure(lambda x: tf.gather(x, rows), self.arrays()))
