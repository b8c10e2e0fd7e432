"""HIRO (Nachum et al., 2018): a manager sets goals for a worker, and both learn off-policy with TD3."""

from typing import Any

import gin
import tensorflow as tf

from pisac import InputError
from pisac.agent import losses, variables
from pisac.agents import Agent, AgentContext, Group, Update, networks
from pisac.config.schedules import Steps
from pisac.config.values import Fraction, Positive, Size, Weight

_RANDOM_CANDIDATES = 8
_TARGET_NOISE = 0.1
_SATURATION_PENALTY = 1e-3  # Keeps an actor's tanh from sticking at its bounds.


class Level(tf.Module):
    """TD3's actor and two critics, for actions from −1 to 1."""

    def __init__(self, context: AgentContext, inputs: int, outputs: int) -> None:
        super().__init__()
        s = context.settings
        self.actor = networks.mlp(inputs, s.actor_fc_layers, outputs, last="zeros")
        self.critics, self.target_critics = networks.with_target(
            lambda: [networks.mlp(inputs + outputs, s.critic_joint_fc_layers, 1) for _ in range(2)]
        )

    def act(self, inputs: tf.Tensor, noise: tf.Tensor | float = 0.0) -> tf.Tensor:
        return tf.clip_by_value(tf.tanh(self.actor(inputs)) + noise, -1, 1)

    def next_value(self, inputs: tf.Tensor, normal: tf.Tensor) -> tf.Tensor:
        both = tf.concat([inputs, self.act(inputs, _TARGET_NOISE * normal)], axis=1)
        return tf.minimum(*(critic(both)[:, 0] for critic in self.target_critics))

    def critic_loss(self, inputs: tf.Tensor, action: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        both = tf.concat([inputs, action], axis=1)
        return tf.reduce_mean([losses.huber(target, critic(both)[:, 0]) for critic in self.critics])

    def actor_loss(self, inputs: tf.Tensor) -> tf.Tensor:
        unsquashed = self.actor(inputs)
        q = self.critics[0](tf.concat([inputs, tf.tanh(unsquashed)], axis=1))
        return _SATURATION_PENALTY * tf.reduce_mean(tf.square(unsquashed)) - tf.reduce_mean(q)


@gin.configurable(denylist=["context"])
class HIRO(Agent):
    """A goal is a change of position. The worker is paid for nearing it, and the manager gets the task's reward.

    The networks see the features and what is left of the goal. The position serves only to work that out.

    Args:
        position: The entry of the task's observation that goals are about.
        period: Agent steps between the manager's goals.
        goal_range: The largest goal along each axis, in the position's units.
        final_epsilon: The chance of a uniformly random goal falls from 1 to this. It is 1 until an episode has paid.
        epsilon_steps: Agent steps over which it falls, linearly, or a share of the budget such as '60%'.
        exploration: The deviation of the noise on goals and actions, as a share of half their range.
        worker_gamma: The worker's discount. The manager has `gamma` for each agent step.
    """

    acting = ("manager.actor", "worker.actor", "rewarded")

    def __init__(
        self,
        context: AgentContext,
        position: str = "achieved_goal",
        period: Size = 6,
        goal_range: Positive = 1.0,
        final_epsilon: Fraction = 0.1,
        epsilon_steps: Steps = "80%",
        exploration: Weight = 0.2,
        worker_gamma: Fraction = 0.8,
    ) -> None:
        super().__init__()
        s, field = context.settings, context.spaces.fields.get(position)
        if not (field and field.observed and len(field.shape) == 1):
            raise InputError(
                f"HIRO needs a position, and {s.task} observes no vector '{position}'. "
                "Set HIRO.position to an entry of a Dict observation."
            )
        self._settings, self._position, self._goal_dim = s, position, field.shape[0]
        self._period, self._range, self._worker_gamma = period, goal_range, worker_gamma
        self._final_epsilon, self._epsilon_steps = final_epsilon, max(1, s.count_steps(epsilon_steps))
        self._exploration = exploration
        spec = context.action_spec
        self._middle, self._half_range = (spec.maximum + spec.minimum) / 2, (spec.maximum - spec.minimum) / 2
        self.manager = Level(context, context.feature_dim, self._goal_dim)
        self.worker = Level(context, context.feature_dim + self._goal_dim, context.action_dim)
        self.rewarded = tf.Variable(0.0, trainable=False)  # 1 once a training episode has had a return other than 0.
        critics = ["manager.critics", "manager.target_critics", "worker.critics", "worker.target_critics"]
        self.groups = {
            "critic": Group(critics, s.critic_learning_rate, s.critic_lr_schedule, trained_by_loss=True),
            "actor": Group(["manager.actor", "worker.actor"], s.actor_learning_rate, s.actor_lr_schedule),
        }
        # Each view costs a pass of the encoder, so goals are relabelled from three of a period's actions.
        self._compared = {"x0": 0, "third": period // 3, "two_thirds": 2 * period // 3}
        self.views = {**self._compared, "period": period}
        self.horizon = max(period, s.n_step)
        self.observes, self.records = [position], {"subgoal": [self._goal_dim]}

    def initial_state(self, batch_size: int | tf.Tensor) -> dict[str, tf.Tensor]:
        return {"destination": tf.zeros([batch_size, self._goal_dim]), "age": tf.zeros([batch_size, 1])}

    def end_episode(self, totals: dict[str, float]) -> None:
        if totals["return"]:
            self.rewarded.assign(1.0)

    def policy(
        self, state: dict[str, tf.Tensor], inputs: dict[str, tf.Tensor], noise: Any, step: tf.Tensor, explore: bool
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor], dict[str, tf.Tensor]]:
        features, position = inputs["features"], inputs[self._position] / self._range
        goal = self.manager.act(features, self._exploration * noise("goal", [self._goal_dim]) if explore else 0.0)
        if explore:
            # With no reward to go by, the lower of two critics would hold the manager to the places that it knows.
            progress = self.rewarded * tf.minimum(tf.cast(step, tf.float32) / self._epsilon_steps, 1)
            at_random = noise("explore", [1], "uniform") < 1 + (self._final_epsilon - 1) * progress
            goal = tf.where(at_random, 2 * noise("random goal", [self._goal_dim], "uniform") - 1, goal)
        destination = tf.where(state["age"] == 0, position + goal, state["destination"])
        seen = tf.concat([features, destination - position], axis=1)
        action = self.worker.act(seen, self._exploration * noise("action") if explore else 0.0)
        age = tf.where(state["age"] + 1 < self._period, state["age"] + 1, 0.0)
        next_state = {"destination": destination, "age": age}
        return self._middle + self._half_range * action, next_state, {"subgoal": destination - position}

    def target(self, update: Update) -> dict[str, tf.Tensor]:
        """The targets of both levels' critics, and the goals that the manager's learn from."""
        s, batch = self._settings, update.batch
        steps, rows = batch.steps, batch.valid.shape[0]
        moved = (steps[self._position] - steps[self._position][:, :1]) / self._range  # [B, T + 1, G]
        left = steps["subgoal"][:, :1] - moved

        next_seen = tf.concat([update.target_features("x1"), left[:, s.n_step]], axis=1)
        next_value = self.worker.next_value(next_seen, update.noise("worker", steps["action"][:, 0].shape))
        # The distance gained has the same best policy as the paper's negative distance, and far smaller values to fit.
        distances = tf.norm(left[:, : s.n_step + 1], axis=2)
        gained = (distances[:, :-1] - distances[:, 1:]) * self._period
        worker_target = _discounted(gained, self._worker_gamma, batch.valid, 1.0, next_value)

        next_value = self.manager.next_value(
            update.target_features("period"), update.noise("manager", [rows, self._goal_dim])
        )
        rewards, discounts = (steps[name][:, : self._period] for name in ("reward", "discount"))
        manager_target = _discounted(s.reward_scale_factor * rewards, s.gamma, batch.valid, discounts, next_value)
        return {"worker": worker_target, "manager": manager_target, "goal": self.likeliest_goal(moved, update)}

    def likeliest_goal(self, moved: tf.Tensor, update: Update) -> tf.Tensor:
        """The goal [B, G] for which today's worker would best repeat the stored actions.

        The candidates are the stored goal, the change of position that came about, and random ones around that.
        """
        batch, achieved = update.batch, moved[:, self._period, None]
        around = achieved + 0.5 * update.noise("candidates", [moved.shape[0], _RANDOM_CANDIDATES, self._goal_dim])
        candidates = tf.clip_by_value(tf.concat([batch.steps["subgoal"][:, :1], achieved, around], axis=1), -1, 1)
        count, errors = candidates.shape[1], 0.0
        for view, t in self._compared.items():
            goals = tf.reshape(candidates - moved[:, t, None], [-1, self._goal_dim])
            actions = self.worker.act(tf.concat([tf.repeat(update.features(view), count, axis=0), goals], axis=1))
            misses = tf.reshape(actions, [moved.shape[0], count, -1]) - self._stored_action(update, t)[:, None]
            errors += tf.where(batch.valid[:, t, None], tf.reduce_sum(tf.square(misses), axis=2), 0.0)
        return tf.gather(candidates, tf.argmin(errors, axis=1), batch_dims=1)

    def loss(self, features: tf.Tensor, target: dict[str, tf.Tensor], update: Update) -> tf.Tensor:
        seen = tf.concat([features, update.batch.steps["subgoal"][:, 0]], axis=1)
        worker_loss = self.worker.critic_loss(seen, self._stored_action(update, 0), target["worker"])
        manager_loss = self.manager.critic_loss(features, target["goal"], target["manager"])
        update.log.metrics |= {
            "Losses/worker_critic_loss": worker_loss,
            "Losses/manager_critic_loss": manager_loss,
            "HIRO/manager_q": tf.reduce_mean(target["manager"]),
            "HIRO/worker_q": tf.reduce_mean(target["worker"]),
        }
        return worker_loss + manager_loss

    def improve(self, features: tf.Tensor, update: Update) -> None:
        seen = tf.concat([features, update.batch.steps["subgoal"][:, 0]], axis=1)
        update.log.metrics["Losses/actor_loss"] = update.minimize(
            "actor", lambda: self.worker.actor_loss(seen) + self.manager.actor_loss(features)
        )
        for level in (self.manager, self.worker):
            variables.soft_update(level.critics, level.target_critics, update.target_tau)

    def _stored_action(self, update: Update, t: int) -> tf.Tensor:
        return (update.batch.steps["action"][:, t] - self._middle) / self._half_range


def _discounted(
    rewards: tf.Tensor, gamma: float, valid: tf.Tensor, discounts: tf.Tensor | float, next_value: tf.Tensor
) -> tf.Tensor:
    """[B]: the discounted `rewards` [B, T] that lie within the episode, and the value after the last of them."""
    valid = valid[:, : rewards.shape[1]]
    factors = tf.where(valid, gamma * discounts, 1.0)
    weights = tf.math.cumprod(factors, axis=1, exclusive=True)
    return tf.reduce_sum(tf.where(valid, weights * rewards, 0.0), axis=1) + tf.reduce_prod(factors, axis=1) * next_value
