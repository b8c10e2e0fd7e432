"""SlateQ (Ie et al., 2019): a slate's value follows from one Q for each item and a model of the user's choice."""

import itertools
import math
from typing import Any

import gin
import tensorflow as tf

from pisac import InputError
from pisac.agent import losses, variables
from pisac.agents import Agent, AgentContext, Group, Update, networks
from pisac.config.values import Fraction

_MOST_SLATES = 20_000


class ItemNetwork(tf.Module):
    """The user's features [B, F] and N items [B, N, D] -> a number for each item and, last, for choosing none.

    An item's number is that of choosing none, plus the product of the user's and the item's embeddings.
    """

    def __init__(self, context: AgentContext, item_dim: int) -> None:
        super().__init__()
        hidden = context.settings.critic_joint_fc_layers
        self._item_dim, self._size = item_dim, 32
        self.on_user = networks.mlp(context.feature_dim, hidden, 1 + self._size)
        self.on_item = networks.mlp(item_dim, [64], self._size)

    def __call__(self, features: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        of_none, user = tf.split(self.on_user(features), [1, self._size], axis=1)
        embedded = tf.reshape(self.on_item(tf.reshape(items, [-1, self._item_dim])), [-1, items.shape[1], self._size])
        return of_none + tf.pad(tf.reduce_sum(embedded * user[:, None], axis=2), [[0, 0], [0, 1]])


@gin.configurable(denylist=["context"])
class SlateQ(Agent):
    """The user takes item i of a slate, or none, with a chance in proportion to a learned score s(i).

    Q(i) is the value once i is taken, so a slate is worth Σ s·Q / Σ s, with taking none as one more item. The task
    observes the candidates as 'items' [N, D], and says in `info['click']` [k] which place of the slate was taken.

    Args:
        epsilon: The chance of a random slate while collecting.
    """

    acting, action_kinds, observes = ("critic", "choice_model"), ("discrete", "multi-discrete"), ("items",)

    def __init__(self, context: AgentContext, epsilon: Fraction = 0.1) -> None:
        super().__init__()
        s = self._settings = context.settings
        fields, self._places = context.spaces.fields, context.spaces.choices
        self._epsilon, self._candidates = epsilon, context.action_dim // self._places
        shapes = {name: fields[name].shape for name in ("items", "click") if name in fields}
        if shapes.get("items", ())[:-1] != (self._candidates,) or shapes.get("click") != (self._places,):
            raise InputError(
                f"SlateQ needs an observed entry 'items' [{self._candidates}, D] and info['click'] [{self._places}], "
                f"and {s.task} has {shapes or 'neither'}. Add them in a wrapper."
            )
        if not 0 < math.comb(self._candidates, self._places) <= _MOST_SLATES:
            raise InputError(
                f"SlateQ tries every slate, and takes 1 to {_MOST_SLATES:,}. {self._places} of {self._candidates} "
                f"candidates make {math.comb(self._candidates, self._places):,}. Change one of the two."
            )
        self._slates = tf.constant(list(itertools.combinations(range(self._candidates), self._places)))
        # [N + 1, slates]: which items are on offer in each. Taking none always is.
        members = tf.reduce_sum(tf.one_hot(self._slates, self._candidates), axis=1)
        self._on_offer = tf.transpose(tf.pad(members, [[0, 0], [0, 1]], constant_values=1))
        item_dim = shapes["items"][1]
        with context.seeded("critics"):
            self.critic, self.target_critic = networks.with_target(lambda: ItemNetwork(context, item_dim))
            self.choice_model = ItemNetwork(context, item_dim)
        learned = ["critic", "target_critic", "choice_model"]
        self.groups = {"critic": Group(learned, s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True)}

    def slate_values(self, critic: ItemNetwork, features: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """The value of every slate, [B, slates]."""
        scores = tf.nn.softmax(self.choice_model(features, items)) + 1e-12
        return tf.matmul(scores * critic(features, items), self._on_offer) / tf.matmul(scores, self._on_offer)

    def policy(
        self, state: Any, inputs: dict[str, tf.Tensor], noise: Any, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, Any, dict]:
        values = self.slate_values(self.critic, inputs["features"], inputs["items"])
        if explore:
            at_random = noise("explore", [1], "uniform") < self._epsilon
            values = tf.where(at_random, noise("slate", [len(self._slates)], "uniform"), values)
        slate = tf.gather(self._slates, tf.argmax(values, axis=1))
        return tf.reshape(tf.one_hot(slate, self._candidates), [-1, self._places * self._candidates]), state, {}

    def target(self, update: Update) -> tf.Tensor:
        """Double Q-learning: the Q-network chooses the next slate, and its target values it."""
        s, batch = self._settings, update.batch
        next_features, next_items = update.target_features("x1"), batch.at("x1", "items")
        best = tf.argmax(self.slate_values(self.critic, next_features, next_items), axis=1)
        next_value = tf.gather(self.slate_values(self.target_critic, next_features, next_items), best, batch_dims=1)
        return s.reward_scale_factor * batch.n_step_reward + s.gamma * batch.discount * next_value

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        """The TD error of the item that was taken, and the choice model's cross-entropy."""
        batch = update.batch
        slate = tf.reshape(batch.actions[:, 0], [-1, self._places, self._candidates])
        shown = tf.matmul(slate, batch.at("x0", "items"))
        clicks = batch.steps["click"][:, 0]
        taken = tf.concat([clicks, 1 - tf.reduce_sum(clicks, axis=1, keepdims=True)], axis=1)
        q = tf.reduce_sum(taken * self.critic(features, shown), axis=1)
        log_chance = tf.reduce_sum(taken * tf.nn.log_softmax(self.choice_model(features, shown)), axis=1)
        critic_loss, choice_loss = tf.reduce_mean(losses.huber(target, q)), -tf.reduce_mean(log_chance)
        update.log.metrics |= {
            "Losses/critic_loss": critic_loss,
            "Losses/choice_loss": choice_loss,
            "SlateQ/q": tf.reduce_mean(q),
        }
        return critic_loss + choice_loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        variables.soft_update(self.critic, self.target_critic, update.target_tau)
