"""Memory for an off-policy agent: a GRU, trained as in R2D2 (Kapturowski et al., 2019)."""

import dataclasses
from typing import Any

import gin
import tensorflow as tf

from pisac.agents.interface import Agent, AgentContext, Group, Update
from pisac.config.values import Size, Weight, Whole
from pisac.core.types import Noise, Step
from pisac.data.batch import Batch
from pisac.encoders import layers
from pisac.errors import InputError


@gin.configurable(module="pisac.agents", denylist=["context"])
class Recurrent(Agent):
    """Wraps `agent_ctor`'s agent, which gets each feature followed by the memory and is otherwise unchanged.

    The memory is the GRU's state and the feature's latest change. It is stored with each step, and a sequence starts
    from the stored one. The inner agent's loss trains the GRU, at the critic's rate.

    Args:
        size: Units in the GRU.
        length: Steps in a sequence. A batch holds `batch_size` / `length` sequences.
        burn_in: The first steps of a sequence, which only bring the stored memory up to date.
        prediction_weight: Of a further loss, on predicting the reward and the feature's next change from the memory.
    """

    def __init__(
        self,
        context: AgentContext,
        size: Size = 64,
        length: Size = 16,
        burn_in: Whole = 2,
        prediction_weight: Weight = 0.0,
    ) -> None:
        super().__init__()
        s = self._settings = context.settings
        self._size, self._feature_dim, self.sequence_length = size, context.feature_dim, length
        # The last n_step steps of a sequence serve only to bootstrap from.
        self._trained_rows = tuple(row for row in range(s.batch_size) if burn_in <= row % length < length - s.n_step)
        if not self._trained_rows:
            raise InputError(f"Recurrent.length={length} must exceed burn_in + n_step, {burn_in + s.n_step}. Raise it.")
        inner_dim = 2 * context.feature_dim + size
        inner_context = dataclasses.replace(context, feature_dim=inner_dim, batch_size=len(self._trained_rows))
        inner = self.inner = s.agent_ctor(inner_context)
        has_state = tf.nest.flatten(inner.initial_state(1)) or set(inner.records) - {"previous_action"}
        if inner.on_policy or has_state or set(inner.views) - {"x0", "x1"}:
            raise InputError(
                f"Recurrent needs an off-policy agent with no state of its own, that reads only x0 and x1, and "
                f"{type(inner).__name__} as it is set here is none. Use plain SAC, DQN or DrQ-v2."
            )
        with context.seeded("memory"):
            self.gru = tf.keras.layers.GRUCell(size)
            self.gru.build([None, 2 * context.feature_dim + context.action_dim])
            self._prediction_weight, self.predictor = prediction_weight, None
            if prediction_weight:
                stack = [*layers.relu_layers([128]), layers.dense(1 + context.feature_dim)]
                self.predictor = layers.built(stack, inner_dim + context.action_dim)

        self.action_kinds, self.horizon = inner.action_kinds, max(s.n_step, inner.horizon)
        self.acting = ["gru", *(f"inner.{name}" for name in inner.acting)]
        self.observes = [*inner.observes, "previous_action"]
        self.records = {"memory": [context.feature_dim + size], "previous_action": [context.action_dim]}
        groups = {
            name: dataclasses.replace(group, attributes=[f"inner.{attribute}" for attribute in group.attributes])
            for name, group in inner.groups.items()
        }
        own = ["gru", "predictor"] if prediction_weight else ["gru"]
        self.groups = groups | {"memory": Group(own, s.critic_learning_rate, s.critic_lr_schedule, True)}

    def initial_state(self, batch_size: int | tf.Tensor) -> tf.Tensor:
        """The previous feature and the GRU's state, side by side."""
        return tf.zeros([batch_size, self._feature_dim + self._size])

    def remember(
        self, state: tf.Tensor, features: tf.Tensor, previous_action: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """One step: the features for the inner agent, and the next state."""
        previous_features, hidden = tf.split(state, [self._feature_dim, self._size], axis=1)
        change = features - previous_features
        hidden, _ = self.gru(tf.concat([features, change, previous_action], axis=1), hidden)
        return tf.concat([features, change, hidden], axis=1), tf.concat([features, hidden], axis=1)

    def policy(
        self, state: tf.Tensor, inputs: Step, noise: Noise, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, tf.Tensor, Step]:
        features, next_state = self.remember(state, inputs["features"], inputs["previous_action"])
        action, _, _ = self.inner.policy((), inputs | {"features": features}, noise, step, explore)
        return action, next_state, {"memory": state, "previous_action": inputs["previous_action"]}

    def end_episode(self, totals: dict[str, float]) -> None:
        self.inner.end_episode(totals)

    def relabel(self, batch: Batch, noise: Noise) -> Batch:
        return self.inner.relabel(batch, noise)

    def target(self, update: Update) -> tf.Tensor:
        """x1's features. Only a row that reaches its episode's end needs them, since no row starts from there."""
        return update.target_features("x1")

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        """The inner agent's loss on the rows that lie after the burn-in."""
        batch, rows, n_step = update.batch, tf.constant(self._trained_rows), self._settings.n_step
        with_memory, states = self._unroll(features, batch)
        transitions = batch.select(rows).for_part(self.inner)
        last_rows = rows + tf.reduce_sum(tf.cast(transitions.inside[:, :n_step], tf.int32), axis=1) - 1
        at_end, _ = self.remember(
            tf.gather(states, last_rows), tf.gather(target, rows), tf.gather(batch.actions[:, 0], last_rows)
        )
        ends = tf.gather(batch.first, last_rows + 1)[:, None]
        views = {
            "x0": tf.gather(with_memory, rows),
            "x1": tf.stop_gradient(tf.where(ends, at_end, tf.gather(with_memory, last_rows + 1))),
        }
        # As in DrQ-v2, only the critics have targets.
        inner_update = update.kept["inner"] = dataclasses.replace(
            update,
            batch=transitions,
            features=views.__getitem__,
            target_features=lambda view: tf.stop_gradient(views[view]),
        )
        inner_target = self.inner.target(inner_update)
        if inner_target is not None:
            inner_target = tf.nest.map_structure(tf.stop_gradient, inner_target)
        loss = self.inner.loss(views["x0"], inner_target, inner_update)
        if not self._prediction_weight:
            return loss
        changes = tf.stop_gradient(tf.gather(features, rows + 1) - tf.gather(features, rows))
        error = update.log.metrics["Recurrent/prediction_loss"] = self._prediction_error(
            views["x0"], changes, transitions
        )
        return loss + self._prediction_weight * error

    def _prediction_error(self, with_memory: tf.Tensor, changes: tf.Tensor, batch: Batch) -> tf.Tensor:
        """The squared error of the reward, plus that of the feature's change as a share of its mean square."""
        assert self.predictor
        predicted = self.predictor(tf.concat([with_memory, batch.actions[:, 0]], axis=1))
        errors = tf.reduce_mean(tf.square(predicted[:, 1:] - changes), axis=1) / (tf.reduce_mean(changes**2) + 1e-6)
        errors = tf.where(batch.inside[:, 1], errors, 0.0)  # After an episode's last step, the next row is another's.
        return tf.reduce_mean(errors + tf.square(predicted[:, 0] - batch.rewards[:, 0]))

    def improve(self, features: tf.Tensor, update: Update) -> None:
        inner_update = update.kept["inner"]
        self.inner.improve(inner_update.target_features("x0"), inner_update)

    def _unroll(self, features: tf.Tensor, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        """What `remember` gives for each row. The state starts anew where an episode does."""

        def by_time(rows: Any) -> list[tf.Tensor]:
            return tf.unstack(tf.reshape(rows, [-1, self.sequence_length, *rows.shape[1:]]), axis=1)

        def by_row(steps: list[tf.Tensor]) -> tf.Tensor:
            return tf.reshape(tf.stack(steps, axis=1), [features.shape[0], -1])

        state, action = (by_time(batch.steps[name][:, 0])[0] for name in ("memory", "previous_action"))
        outputs, states = [], []
        steps = zip(by_time(batch.first[:, None]), by_time(features), by_time(batch.actions[:, 0]))
        for first, step_features, next_action in steps:
            output, state = self.remember(tf.where(first, 0.0, state), step_features, tf.where(first, 0.0, action))
            action = next_action
            outputs.append(output)
            states.append(state)
        return by_row(outputs), by_row(states)
