"""The update: the order in which the encoder, the agent and the objectives are trained. It holds no loss."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from pisac import seeds
from pisac.agent import variables
from pisac.agents import Agent, Update
from pisac.config.settings import Settings
from pisac.core import devices
from pisac.core.balance import GradientBalance
from pisac.core.graph import UpdateGraph
from pisac.core.optimizer import Adam
from pisac.core.schedules import scheduled
from pisac.core.types import Noise, UpdateLog
from pisac.data.batch import Batch, steps_needed
from pisac.data.rows import RowFormat
from pisac.encoders.precision import convolution_mode
from pisac.errors import InputError, warn
from pisac.objectives import Objective, Output


def seeded_noise(seed: int, step: tf.Variable) -> Noise:
    """Noise that depends on the seed, the gradient step and its name."""

    def noise(name: str, shape: Sequence[int], kind: str = "normal") -> tf.Tensor:
        key = tf.stack([tf.constant(seeds.derive(seed, "noise", name), tf.int64), step])
        return {"normal": tf.random.stateless_normal, "uniform": tf.random.stateless_uniform}[kind](shape, key)

    return noise


class Learner(tf.Module):
    """Holds every variable that training changes, and takes the gradient steps.

    A variable is named by its path of attributes from here, such as `agent/actor/hidden/0/kernel`.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        forward_encoder: network.Network,
        target_encoder: network.Network,
        agent: Agent,
        objectives: dict[str, tuple[Objective, float]],
        step: tf.Variable,
        row: RowFormat,
        agent_steps: Callable[[], tf.Tensor],  # Those collected before the next update.
        updates: int,  # In the whole run, for schedules.
        target_features: Callable[[tf.Tensor], tf.Tensor],
        precision: str,
        xla: bool,
        strategy: tf.distribute.Strategy | None,  # With several devices.
    ) -> None:
        super().__init__()
        self._settings, self.row, self.step = settings, row, step
        self.forward_encoder, self.target_encoder, self.agent = forward_encoder, target_encoder, agent
        self.objectives = {name: objective for name, (objective, _) in objectives.items()}
        self._weights = {name: weight for name, (_, weight) in objectives.items()}
        self._agent_steps, self._updates, self._target_features = agent_steps, updates, target_features
        self.precision, self.xla, self._strategy = precision, xla, strategy

        self._groups_of_loss = tuple(name for name, group in agent.groups.items() if group.trained_by_loss)
        self._encoder_learns = bool(variables.trainable(forward_encoder))
        self._target_serves_objectives = any(objective.reads_target_encoder for objective in self.objectives.values())
        # Agent steps within its episode that make a row whole for every objective.
        self.whole_steps = max((steps_needed(o.views, row.frame_stack) for o in self.objectives.values()), default=1)
        self.balance = None
        if settings.shared_encoder_pass and objectives and settings.agent_gradient_ratio is not None:
            self.balance = GradientBalance(settings.agent_gradient_ratio)
        self.noise = seeded_noise(settings.seed, step)
        self.graph = functools.cache(self._graph)
        self._make_optimizers()

    def _make_optimizers(self) -> None:
        """One Adam for each of the agent's groups, one for the objectives, and with the shared pass the encoder's.

        Without the shared pass, the encoder is among the variables of each loss that trains it.
        """
        s = self._settings
        for name in ("encoder", "objectives"):
            if name in self.agent.groups:
                raise InputError(f"{type(self.agent).__name__} has a group named '{name}'. Rename it.")
        of_encoder = variables.trainable(self.forward_encoder, "forward_encoder")
        encoder_ids = set(map(id, of_encoder.values()))
        of_objectives = variables.trainable(self.objectives, "objectives")
        of_objectives = {name: variable for name, variable in of_objectives.items() if id(variable) not in encoder_ids}
        of_groups = {name: variables.only_trainable(self.variables_of(name), self.agent) for name in self.agent.groups}
        if not s.shared_encoder_pass and s.use_critic_grad and self._groups_of_loss:
            of_groups[self._groups_of_loss[0]] |= of_encoder
        if not s.shared_encoder_pass and self.objectives:
            of_objectives |= of_encoder

        self.optimizers = {}
        for name, group in self.agent.groups.items():
            rate = scheduled(group.learning_rate, group.schedule, self._updates)
            self.optimizers[name] = Adam(of_groups[name], rate, s.gradient_clipping, s.adam_beta_2)
        feature_rate = scheduled(s.feature_lr, s.feature_lr_schedule, self._updates)
        self.optimizers["objectives"] = Adam(of_objectives, feature_rate, s.feature_grad_clip, s.adam_beta_2)
        if s.shared_encoder_pass:
            self.optimizers["encoder"] = Adam(of_encoder, feature_rate, s.feature_grad_clip, s.adam_beta_2)
        self.graph.cache_clear()

    def trace(self, with_agent: bool) -> UpdateGraph:
        """Builds the update now, so that a mistake in a part shows before the run starts."""
        kind = {"with_agent": with_agent, "with_objectives": bool(self.objectives)}
        trained = variables.trainable(self).keys()
        with variables.seeded(self._settings.seed, "first update"):
            graph = self.graph(**kind)
            graph.rehearse(variables.named(self))
        kept = set(map(id, variables.named(self).values()))
        read = graph.traced.trainable_variables if graph.traced else ()
        if stray := [variable.name for variable in read if id(variable) not in kept]:
            warn(f"The update reads {stray[0]}, which is in no part's attributes, and so is neither trained nor saved.")
        if variables.trainable(self).keys() != trained:  # Some layers make their weights when they are first called.
            self._make_optimizers()
        grouped = {id(variable) for group in self.agent.groups for variable in self.variables_of(group).values()}
        for name, variable in variables.trainable(self.agent).items():
            if id(variable) not in grouped:
                raise InputError(f"No optimiser would train {type(self.agent).__name__}'s {name}. Add it to `groups`.")
        if self.xla and not self.graph(**kind).compiles_with_xla():
            if self._settings.use_xla:
                raise InputError("This update does not compile with XLA. Set use_xla=False.")
            warn("The update does not compile with XLA, and runs without it.")
            self.xla = False
            self.graph.cache_clear()
        return graph

    def variables_of(self, group: str) -> variables.Variables:
        """All variables of one of the agent's groups, its targets' included."""
        return variables.of_attributes(self.agent, self.agent.groups[group].attributes, "agent")

    def acting_parts(self) -> list[str]:
        """The paths under which lie the variables that it takes to act."""
        return ["forward_encoder", *(f"agent/{name.replace('.', '/')}" for name in self.agent.acting)]

    def update(self, batch: Batch, done: int | None = None) -> UpdateLog:
        """One gradient step: of the objectives alone while pretraining, and of everything afterwards.

        A caller that passes the number of updates `done` so far saves a read from the device.
        """
        done = int(self.step) if done is None else done
        pretraining_updates = self._settings.pretraining_updates
        whole_rows = np.count_nonzero(np.asarray(batch.inside)[:, self.whole_steps - 1])
        with_objectives = bool(self.objectives) and whole_rows >= 2
        log = self.graph(with_agent=done >= pretraining_updates, with_objectives=with_objectives)(batch.arrays())
        if self.objectives:
            log.metrics = collections.ChainMap({"Objectives/skipped": float(not with_objectives)}, log.metrics)
        if done + 1 == pretraining_updates and not self._target_serves_objectives:
            variables.assign(variables.named(self.target_encoder), variables.named(self.forward_encoder))
        return log

    def _graph(self, *, with_agent: bool, with_objectives: bool) -> UpdateGraph:
        s = self._settings
        update = functools.partial(self._update, with_agent=with_agent, with_objectives=with_objectives)
        return UpdateGraph(update, self.row.spec(self.row.rows), compiled=s.use_tf_functions, xla=self.xla)

    def _update(self, arrays: dict[str, Any], with_agent: bool, with_objectives: bool) -> UpdateLog:
        s, log = self._settings, UpdateLog()
        batch = self.agent.relabel(Batch(self.row, **arrays).for_part(self.agent), self.noise)
        targets_follow = (self.step - s.pretraining_updates) % s.target_update_period == 0
        update = Update(
            batch=batch,
            noise=self.noise,
            step=self._agent_steps(),
            log=log,
            features=functools.partial(self.features, batch),
            target_features=lambda view: _with_state(self._target_features(batch.views[view]), batch, view),
            target_tau=tf.where(targets_follow, s.target_update_tau, 0.0),
            minimize=functools.partial(self._minimize, log=log),
            objectives=self.objectives,
        )
        chunked = s.use_tf_functions and not self.xla and not tf.config.list_logical_devices("GPU")
        with convolution_mode(tf.as_dtype(self.precision), chunked), devices.shared_among(self._strategy):
            train = self._train_together if s.shared_encoder_pass else self._train_in_turn
            outputs = train(update, with_agent, with_objectives)
            if self._target_serves_objectives and not with_agent:
                variables.soft_update(self.forward_encoder, self.target_encoder, update.target_tau)
            for name, objective in self.objectives.items():
                objective.after_update(outputs.get(name))
        for name, output in outputs.items():
            _add(log.metrics, {f"{name}/Loss": output.loss, **output.metrics}, name)
            _add(log.images, output.images, name)
            _add(log.histograms, output.histograms, name)
        self.step.assign_add(1)
        return log

    def _train_in_turn(self, update: Update, with_agent: bool, with_objectives: bool) -> dict[str, Output]:
        """The paper's order: the agent, and then the objectives on the encoder as the agent's loss left it."""
        outputs: dict[str, Output] = {}
        if with_agent:
            target = self.agent.target(update)
            with tf.GradientTape() as tape:
                features = self._encode(update, "x0")
                loss = self._agent_loss(features, target, update)
            self._descend(tape, loss, self._groups_of_loss, update.log)
            self._improve(features, update)
        if with_objectives:
            with tf.GradientTape() as tape:
                loss, outputs = self.objectives_loss(self._encode(update, "x0"), update.batch, self.noise)
            self._descend(tape, loss, ["objectives"], update.log)
        return outputs

    def _train_together(self, update: Update, with_agent: bool, with_objectives: bool) -> dict[str, Output]:
        """The shared pass: both losses from one pass of the encoder, forward and backward."""
        outputs: dict[str, Output] = {}
        optimizers, loss = ["encoder"], tf.constant(0.0)
        target = self.agent.target(update) if with_agent else None
        with tf.GradientTape() as tape:
            features = for_agent = for_objectives = self._encode(update, "x0")
            if self.balance and with_agent and with_objectives:
                for_agent, for_objectives = self.balance.fork(features)
            if with_agent:
                loss = self._agent_loss(for_agent, target, update)
                optimizers += self._groups_of_loss
            if with_objectives:
                objectives_loss, outputs = self.objectives_loss(for_objectives, update.batch, self.noise)
                loss += objectives_loss
                optimizers.append("objectives")
        if with_agent or with_objectives:
            self._descend(tape, loss, optimizers, update.log)
        if with_agent:
            self._improve(features, update)
        return outputs

    def features(self, batch: Batch, view: str) -> tf.Tensor:
        """A view's features as the agent gets them: the forward encoder's, followed by any state."""
        return _with_state(devices.encode(self.forward_encoder, batch.views[view]), batch, view)

    def _encode(self, update: Update, view: str) -> tf.Tensor:
        features = devices.encode(self.forward_encoder, update.batch.views[view], self._encoder_learns)
        update.log.histograms.setdefault("Encoder/features", features)
        return features

    def _agent_loss(self, features: tf.Tensor, target: tf.Tensor | None, update: Update) -> tf.Tensor:
        def for_agent(features: tf.Tensor, view: str) -> tf.Tensor:
            features = features if self._settings.use_critic_grad else tf.stop_gradient(features)
            return _with_state(features, update.batch, view)

        under_tape = dataclasses.replace(update, features=lambda view: for_agent(self._encode(update, view), view))
        return _scalar(self.agent.loss(for_agent(features, "x0"), target, under_tape), self.agent)

    def _improve(self, features: tf.Tensor, update: Update) -> None:
        """Lets the agent train its other groups, and moves the target encoder."""
        self.agent.improve(_with_state(tf.stop_gradient(features), update.batch, "x0"), update)
        variables.soft_update(self.forward_encoder, self.target_encoder, update.target_tau)

    def objectives_loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> tuple[tf.Tensor, dict[str, Output]]:
        """The weighted sum of the objectives' losses on x0's `features`, and each one's output by name."""

        def own_noise(objective: str) -> Noise:
            return lambda name, *shape, **kind: noise(f"{objective}/{name}", *shape, **kind)

        outputs, total = {}, 0
        for name, objective in self.objectives.items():
            outputs[name] = objective.loss(features, batch.for_part(objective), own_noise(name))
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
        """Takes one step of each of these optimisers on `loss`, and logs their gradient norms and rates."""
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


def _with_state(features: tf.Tensor, batch: Batch, view: str) -> tf.Tensor:
    return tf.concat([features, batch.at(view, "state")], axis=-1) if "state" in batch.window else features


def _scalar(loss: tf.Tensor, part: tf.Module) -> tf.Tensor:
    shape = tf.convert_to_tensor(loss).shape
    if shape.num_elements() not in (1, None):
        raise InputError(f"{type(part).__name__}'s loss has shape {shape}. It must be one number: take the mean.")
    return loss


def _add(logged: dict[str, tf.Tensor], more: dict[str, tf.Tensor], objective: str) -> None:
    """Adds an objective's summaries. A tag that is already taken gets the objective's name in front."""
    logged |= {f"{objective}/{tag}" if tag in logged else tag: value for tag, value in more.items()}
