"""Q-learning for a team: QMIX (Rashid et al., 2018), VDN (Sunehag et al., 2018), or independent learners."""

from typing import Any, Literal

import gin
import tensorflow as tf

from pisac.agent import losses, variables
from pisac.agents import Agent, AgentContext, Group, Update, networks
from pisac.config.schedules import Steps
from pisac.config.values import Fraction, Size


class Mixer(tf.Module):
    """Joins the players' values [B, P] into the team's [B, 1], which rises with each of them.

    It is a small network whose weights are made from the team's features, and are never negative.
    """

    def __init__(self, feature_dim: int, players: int, size: int) -> None:
        super().__init__()
        self._shape = [-1, players, size]
        self.first_weights = networks.mlp(feature_dim, [2 * size], players * size)
        self.first_bias = networks.mlp(feature_dim, [], size)
        self.second_weights = networks.mlp(feature_dim, [2 * size], size)
        self.second_bias = networks.mlp(feature_dim, [2 * size], 1)

    def __call__(self, values: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        # Weights that grew with the state would multiply into vast values at unfamiliar states, which targets spread.
        features = tf.clip_by_value(features, -1, 1)
        weights = tf.reshape(tf.abs(self.first_weights(features)), self._shape)
        hidden = tf.nn.elu(tf.reduce_sum(values[:, :, None] * weights, axis=1) + self.first_bias(features))
        mixed = tf.reduce_sum(hidden * tf.abs(self.second_weights(features)), axis=1, keepdims=True)
        return mixed + self.second_bias(features)


@gin.configurable(denylist=["context"])
class QMIX(Agent):
    """P players share one Q-network of `critic_joint_fc_layers`. Each chooses from its own observation and its number.

    Only the mixer sees what all of them observe, and it is not needed to act.

    Args:
        mixer: The team's value is a monotonic function of the players', or their sum. Or each learns on its own.
        mixer_size: Hidden units of the monotonic mixer.
        initial_epsilon: Each player's chance of a random legal move at the start.
        final_epsilon: What it falls to.
        epsilon_steps: Agent steps over which it falls, linearly, or a share of the budget such as '60%'.
    """

    acting, action_kinds = ("critic",), ("discrete", "multi-discrete")

    def __init__(
        self,
        context: AgentContext,
        mixer: Literal["qmix", "vdn", "independent"] = "qmix",
        mixer_size: Size = 32,
        initial_epsilon: Fraction = 1.0,
        final_epsilon: Fraction = 0.05,
        epsilon_steps: Steps = "30%",
    ) -> None:
        super().__init__()
        s = self._settings = context.settings
        spaces, self._kind = context.spaces, mixer
        self._players, self._moves = spaces.choices, context.action_dim // spaces.choices
        # The features are the encoder's and then the state. Either may have a part for each player.
        self._sizes = (context.feature_dim - spaces.state_size, spaces.state_size)
        self._is_split = (bool(spaces.players) and s.inputs == "state", bool(spaces.players))
        own_dim = self._own_inputs(tf.zeros([1, context.feature_dim])).shape[-1]
        with context.seeded("critics"):
            self.critic, self.target_critic = networks.with_target(
                lambda: networks.mlp(own_dim, s.critic_joint_fc_layers, self._moves)
            )
            self.mixers, self.target_mixers = networks.with_target(
                lambda: [Mixer(context.feature_dim, self._players, mixer_size)] if mixer == "qmix" else []
            )
        learned = ["critic", "target_critic", "mixers", "target_mixers"]
        self.groups = {"critic": Group(learned, s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True)}
        self.observes = ["legal"] if "legal" in spaces.fields else []
        self._initial_epsilon, self._final_epsilon = initial_epsilon, final_epsilon
        self._epsilon_steps = max(1, s.count_steps(epsilon_steps))

    def epsilon(self, step: tf.Tensor) -> tf.Tensor:
        progress = tf.minimum(tf.cast(step, tf.float32) / self._epsilon_steps, 1)
        return self._initial_epsilon + (self._final_epsilon - self._initial_epsilon) * progress

    def values(self, critic: tf.Module, features: tf.Tensor) -> tf.Tensor:
        """Each player's Q of each move, [B, P, moves]."""
        own = self._own_inputs(features)
        return tf.reshape(critic(tf.reshape(own, [-1, own.shape[-1]])), [-1, self._players, self._moves])

    def mix(self, mixers: list[Mixer], values: tf.Tensor, features: tf.Tensor) -> tf.Tensor:
        """What is trained on the team's reward, from the chosen moves' values [B, P]: [B, 1], or [B, P] unmixed."""
        if self._kind == "qmix":
            return mixers[0](values, features)
        return tf.reduce_sum(values, axis=1, keepdims=True) if self._kind == "vdn" else values

    def policy(
        self, state: Any, inputs: dict[str, tf.Tensor], noise: Any, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, Any, dict]:
        scores = self.values(self.critic, inputs["features"])
        if explore:
            at_random = noise("explore", [self._players, 1], "uniform") < self.epsilon(step)
            scores = tf.where(at_random, noise("moves", [self._players, self._moves], "uniform"), scores)
        return tf.reshape(self._best(scores, inputs.get("legal")), [-1, self._players * self._moves]), state, {}

    def target(self, update: Update) -> tf.Tensor:
        """Double Q-learning: the Q-network chooses among the legal moves, and the target networks value them."""
        s, batch, next_features = self._settings, update.batch, update.target_features("x1")
        best = self._best(self.values(self.critic, next_features), batch.at("x1", "legal") if self.observes else None)
        next_values = tf.reduce_sum(best * self.values(self.target_critic, next_features), axis=2)
        next_q = self.mix(self.target_mixers, next_values, next_features)
        return s.reward_scale_factor * batch.n_step_reward[:, None] + s.gamma * batch.discount[:, None] * next_q

    def loss(self, features: tf.Tensor, target: tf.Tensor, update: Update) -> tf.Tensor:
        moves = tf.reshape(update.batch.actions[:, 0], [-1, self._players, self._moves])
        q = self.mix(self.mixers, tf.reduce_sum(moves * self.values(self.critic, features), axis=2), features)
        loss = tf.reduce_mean(losses.huber(target, q))
        update.log.metrics |= {"Losses/critic_loss": loss, "QMIX/q": tf.reduce_mean(q)}
        return loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        update.log.metrics["QMIX/epsilon"] = self.epsilon(update.step)
        variables.soft_update(self.critic, self.target_critic, update.target_tau)
        variables.soft_update(self.mixers, self.target_mixers, update.target_tau)

    def _own_inputs(self, features: tf.Tensor) -> tf.Tensor:
        """[B, P, ·]: what each player may see of the team's features, and its number, one-hot."""
        rows, parts = tf.shape(features)[0], []
        for part, size, is_split in zip(tf.split(features, self._sizes, axis=1), self._sizes, self._is_split):
            if is_split:
                parts.append(tf.reshape(part, [rows, self._players, size // self._players]))
            else:
                parts.append(tf.tile(part[:, None], [1, self._players, 1]))
        return tf.concat([*parts, tf.tile(tf.eye(self._players)[None], [rows, 1, 1])], axis=2)

    def _best(self, scores: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
        """Each player's legal move with the highest score, one-hot [B, P, moves]."""
        if legal is not None:
            scores = tf.where(tf.reshape(legal, [-1, self._players, self._moves]) > 0, scores, scores.dtype.min)
        return tf.one_hot(tf.argmax(scores, axis=2), self._moves)
