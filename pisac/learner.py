"""The update: when the encoders, the agent and the objectives each take their turn. It knows none of their losses."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from pisac.agents import Agent, Update
from pisac.config.settings import Settings
from pisac.core import devices, seeds, variables
from pisac.core.balance import GradientBalance
from pisac.core.graph import UpdateGraph
from pisac.core.optimizer import Adam
from pisac.core.schedules import scheduled
from pisac.core.types import Batch, Delivery, Noise, UpdateLog
from pisac.encoders.precision import convolution_mode
from pisac.errors import InputError, warn
from pisac.objectives import Objective, Output

_OWN_OPTIMIZERS = ("encoder", "objectives")


@dataclasses.dataclass(frozen=True)
class UpdateOptions:
    """What the update depends on besides the settings."""

    batch_spec: Batch
    agent_steps: Callable[[], tf.Tensor]  # Those collected before the update that is next.
    updates: int  # In the whole run, for schedules.
    target_features: Callable[[tf.Tensor], tf.Tensor]
    precision: str
    xla: bool
    strategy: tf.distribute.Strategy | None = None  # With several devices.


def seeded_noise(seed: int, step: tf.Variable) -> Noise:
    def noise(name: str, shape: Sequence[int]) -> tf.Tensor:
        return tf.random.stateless_normal(
            shape, tf.stack([tf.constant(seeds.derive(seed, "noise", name), tf.int64), step])
        )

    return noise


class Learner(tf.Module):
    """Holds every variable that training changes, and changes them. Their names are their paths from here."""

    def __init__(
        self,
        settings: Settings,
        forward_encoder: network.Network,
        target_encoder: network.Network,
        agent: Agent,
        objectives: dict[str, tuple[Objective, float]],
        step: tf.Variable,
        options: UpdateOptions,
    ) -> None:
        super().__init__()
        self._settings, self.options = settings, options
        self.forward_encoder, self.target_encoder, self.agent, self.step = forward_encoder, target_encoder, agent, step
        self.objectives = {name: objective for name, (objective, _) in objectives.items()}
        self._weights = {name: weight for name, (_, weight) in objectives.items()}
        self._groups_of_loss = tuple(name for name, group in agent.groups.items() if group.trained_by_loss)
        self._encoder_learns = bool(variables.trainable(forward_encoder))
        self._target_serves_objectives = any(objective.reads_target_encoder for objective in self.objectives.values())
        ratio = settings.agent_gradient_ratio if settings.shared_encoder_pass and objectives else None
        self.balance = None if ratio is None else GradientBalance(ratio)
        self.noise = seeded_noise(settings.seed, step)
        self.graph = functools.cache(self._graph)
        self._make_optimizers()

    def _make_optimizers(self) -> None:
        """One Adam for each of the agent's groups, one for the objectives, and with the shared pass the encoder's."""
        s, updates = self._settings, self.options.updates
        if taken := set(self.agent.groups) & set(_OWN_OPTIMIZERS):
            raise InputError(f"{type(self.agent).__name__} has a group named '{min(taken)}'. Rename it.")
        of_encoder = variables.trainable(self.forward_encoder, "forward_encoder")
        of_objectives = {
            name: variable
            for name, variable in variables.trainable(self.objectives, "objectives").items()
            if not any(variable is other for other in of_encoder.values())
        }
        trained = {name: variables.only_trainable(self.variables_of(name), self.agent) for name in self.agent.groups}
        if not s.shared_encoder_pass:
            for name in self._groups_of_loss[:1] if s.use_critic_grad else ():
                trained[name] |= of_encoder
            of_objectives |= of_encoder if self.objectives else {}
        self.optimizers = {
            name: Adam(trained[name], scheduled(group.learning_rate, group.schedule, updates), s.gradient_clipping)
            for name, group in self.agent.groups.items()
        }
        feature_rate = scheduled(s.feature_lr, s.feature_lr_schedule, updates)
        self.optimizers["objectives"] = Adam(of_objectives, feature_rate, s.feature_grad_clip)
        if s.shared_encoder_pass:
            self.optimizers["encoder"] = Adam(of_encoder, feature_rate, s.feature_grad_clip)
        self.graph.cache_clear()

    def trace(self, with_agent: bool) -> list[str]:
        """Builds the update now, so that a mistake in a part shows before the run starts. Gives its metrics' tags."""
        kind, trained = (with_agent, bool(self.objectives)), variables.trainable(self).keys()
        with variables.seeded(self._settings.seed, "first update"):
            graph = self.graph(*kind)
            graph.rehearse(variables.named(self))
        kept = set(map(id, variables.named(self).values()))
        if stray := [variable.name for variable in graph.trainable_variables() if id(variable) not in kept]:
            warn(f"The update reads {stray[0]}, which is in no part's attributes, and so is neither trained nor saved.")
        if variables.trainable(self).keys() != trained:  # Some layers make their weights when they are first called.
            self._make_optimizers()
        grouped = {id(variable) for group in self.agent.groups for variable in self.variables_of(group).values()}
        if left := [name for name, variable in variables.trainable(self.agent).items() if id(variable) not in grouped]:
            raise InputError(f"No optimiser would train {type(self.agent).__name__}'s {left[0]}. Add it to `groups`.")
        if self.options.xla and not self.graph(*kind).compiles_with_xla():
            if self._settings.use_xla:
                raise InputError("This update does not compile with XLA. Set use_xla=False.")
            warn("The update does not compile with XLA, and runs without it.")
            self.options = dataclasses.replace(self.options, xla=False)
            self.graph.cache_clear()
        return graph.metric_names

    def variables_of(self, group: str) -> variables.Variables:
        """All variables of one of the agent's groups, its targets' included."""
        return variables.of_attributes(self.agent, self.agent.groups[group].attributes, "agent")

    def snapshot_parts(self) -> tuple[str, ...]:
        """The paths under which lies all that it takes to act and to inspect."""
        return "forward_encoder", *(f"agent/{name}" for name in self.agent.acting), "objectives"

    def update(self, batch: Batch) -> UpdateLog:
        """One gradient step: of the objectives alone while pretraining, and of everything afterwards."""
        return self.updates([Delivery(batch)], int(self.step.numpy()))[0][1]

    def updates(self, deliveries: Sequence[Delivery], done: int) -> list[tuple[Batch, UpdateLog]]:
        """The steps that follow the `done` earlier ones, in as few calls as can be, with no read from the device."""
        pretraining_steps, results = self._settings.pretraining_updates, []

        def kind(numbered: tuple[int, Delivery]) -> tuple[bool, bool]:
            step, delivery = numbered
            return step >= pretraining_steps, bool(self.objectives and np.count_nonzero(delivery.batch.whole) >= 2)

        for (with_agent, with_objectives), alike in itertools.groupby(enumerate(deliveries, done), kind):
            skipped = {"Objectives/skipped": float(not with_objectives)} if self.objectives else {}
            for batch, log in self.graph(with_agent, with_objectives)([delivery for _, delivery in alike]):
                log.metrics = collections.ChainMap(skipped, log.metrics)
                results.append((batch, log))
            if done + len(results) == pretraining_steps and not self._target_serves_objectives:
                variables.assign(variables.named(self.target_encoder), variables.named(self.forward_encoder))
        return results

    def _exact_update(self, batch: Batch, update: Update, with_agent: bool, with_objectives: bool) -> dict[str, Output]:
        """The paper's order: the agent, and then the objectives on the encoder as the agent's loss left it."""
        log, outputs = update.log, dict[str, Output]()
        if with_agent:
            target = self.agent.target(update)
            with tf.GradientTape() as tape:
                features = self._encode(batch, "x0", log)
                loss = self._agent_loss(features, target, update)
            self._descend(tape, loss, self._groups_of_loss, log)
            self._improve(features, update)
        if with_objectives:
            with tf.GradientTape() as tape:
                loss, outputs = self.objectives_loss(self._encode(batch, "x0", log), batch, self.noise)
            self._descend(tape, loss, ["objectives"], log)
        return outputs

    def _shared_update(
        self, batch: Batch, update: Update, with_agent: bool, with_objectives: bool
    ) -> dict[str, Output]:
        """Both losses from one pass of x0, forward and backward."""
        log, outputs = update.log, dict[str, Output]()
        optimizers, loss = ["encoder"], tf.constant(0.0)
        target = self.agent.target(update) if with_agent else None
        with tf.GradientTape() as tape:
            features = for_agent = for_objectives = self._encode(batch, "x0", log)
            if self.balance and with_agent and with_objectives:
                for_agent, for_objectives = self.balance.fork(features)
            if with_agent:
                loss = self._agent_loss(for_agent, target, update)
                optimizers += self._groups_of_loss
            if with_objectives:
                objectives_loss, outputs = self.objectives_loss(for_objectives, batch, self.noise)
                loss += objectives_loss
                optimizers.append("objectives")
        if with_agent or with_objectives:
            self._descend(tape, loss, optimizers, log)
        if with_agent:
            self._improve(features, update)
        return outputs

    def features(self, batch: Batch, view: str) -> tf.Tensor:
        """As the agent gets them."""
        return _with_state(devices.encode(self.forward_encoder, batch.views[view]), batch, view)

    def _encode(self, batch: Batch, view: str, log: UpdateLog) -> tf.Tensor:
        features = devices.encode(self.forward_encoder, batch.views[view], self._encoder_learns)
        log.histograms.setdefault("Encoder/features", features)
        return features

    def _agent_loss(self, features: tf.Tensor, target: tf.Tensor | None, update: Update) -> tf.Tensor:
        def for_agent(features: tf.Tensor, view: str) -> tf.Tensor:
            features = features if self._settings.use_critic_grad else tf.stop_gradient(features)
            return _with_state(features, update.batch, view)

        under_tape = dataclasses.replace(
            update, features=lambda view: for_agent(self._encode(update.batch, view, update.log), view)
        )
        return _scalar(self.agent.loss(for_agent(features, "x0"), target, under_tape), self.agent)

    def _improve(self, features: tf.Tensor, update: Update) -> None:
        self.agent.improve(_with_state(tf.stop_gradient(features), update.batch, "x0"), update)
        variables.soft_update(self.forward_encoder, self.target_encoder, update.target_tau)

    def objectives_loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> tuple[tf.Tensor, dict[str, Output]]:
        def own_noise(name: str) -> Noise:
            # CEB's streams are named as run format 1 has them.
            return noise if name == "CEB" else lambda stream, shape: noise(f"{name}/{stream}", shape)

        outputs, total = {}, 0
        for name, objective in self.objectives.items():
            outputs[name] = objective.loss(features, batch.up_to(objective.horizon), own_noise(name))
            total += self._weights[name] * _scalar(outputs[name].loss, objective)
        return total, outputs

    def _minimize(self, group: str, make_loss: Callable[[], tf.Tensor], log: UpdateLog) -> tf.Tensor:
        # The tape spends nothing on the gradients of other variables.
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self.optimizers[group].targets())
            loss = make_loss()
        self._descend(tape, loss, [group], log)
        return loss

    def _descend(self, tape: tf.GradientTape, loss: tf.Tensor, optimizers: Sequence[str], log: UpdateLog) -> None:
        gradients = tape.gradient(loss, {name: self.optimizers[name].targets() for name in optimizers})
        for name in optimizers:
            used = self.optimizers[name].apply(gradients[name], self.step)
            if used:
                log.metrics[f"GradientNorms/{name}"] = tf.linalg.global_norm([gradients[name][key] for key in used])
            if name != "encoder":  # Which has the objectives' rate.
                label = "CEB" if name == "objectives" and "CEB" in self.objectives else name.capitalize()
                log.metrics[f"LearningRates/{label} learning rate"] = self.optimizers[name].learning_rate(self.step)
            if self._settings.summarize_grads_and_vars:
                log.gradients |= {f"{name}/{key}": gradient for key, gradient in used.items()}

    def _begin_update(self, batch: Batch) -> Update:
        s, log = self._settings, UpdateLog()
        # TensorFlow orders the terms of a sum by their ops' names, so ops outside a scope would change the rounding.
        with tf.name_scope("schedule"):
            targets_follow = (self.step - s.pretraining_updates) % s.target_update_period == 0
            agent_steps = self.options.agent_steps()
        return Update(
            batch.up_to(self.agent.horizon),
            self.noise,
            agent_steps,
            log,
            features=functools.partial(self.features, batch),
            target_features=lambda view: _with_state(self.options.target_features(batch.views[view]), batch, view),
            target_tau=tf.where(targets_follow, s.target_update_tau, 0.0),
            minimize=functools.partial(self._minimize, log=log),
        )

    def _whole_update(self, batch: Batch, with_agent: bool, with_objectives: bool) -> UpdateLog:
        s, update = self._settings, self._begin_update(batch)
        chunked = s.use_tf_functions and not self.options.xla and not tf.config.list_logical_devices("GPU")
        with (
            convolution_mode(tf.as_dtype(self.options.precision), chunked),
            devices.shared_among(self.options.strategy),
        ):
            order = self._shared_update if s.shared_encoder_pass else self._exact_update
            outputs = order(batch, update, with_agent, with_objectives)
            if self._target_serves_objectives and not with_agent:
                variables.soft_update(self.forward_encoder, self.target_encoder, update.target_tau)
            for name, objective in self.objectives.items():
                objective.after_update(outputs.get(name))
        for name, output in outputs.items():
            _add(update.log.metrics, {f"{name}/Loss": output.loss, **output.metrics}, name)
            _add(update.log.images, output.images, name)
            _add(update.log.histograms, output.histograms, name)
        self.step.assign_add(1)
        return update.log

    def _graph(self, with_agent: bool, with_objectives: bool) -> UpdateGraph:
        update = functools.partial(self._whole_update, with_agent=with_agent, with_objectives=with_objectives)
        return UpdateGraph(update, self.options.batch_spec, self._settings.use_tf_functions, self.options.xla)


def _with_state(features: tf.Tensor, batch: Batch, view: str) -> tf.Tensor:
    return tf.concat([features, batch.states[view]], axis=1) if batch.states else features


def _scalar(loss: tf.Tensor, part: tf.Module) -> tf.Tensor:
    if (shape := tf.convert_to_tensor(loss).shape).num_elements() not in (1, None):
        raise InputError(f"{type(part).__name__}'s loss has shape {shape}. It must be one number: take the mean.")
    return loss


def _add(logged: dict[str, tf.Tensor], more: dict[str, tf.Tensor], objective: str) -> None:
    """A tag that is taken goes under its objective's name, so that nothing is logged over."""
    logged |= {f"{objective}/{tag}" if tag in logged else tag: value for tag, value in more.items()}
