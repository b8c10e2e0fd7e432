"""The update. `Learner._exact_update` is the paper's, step by step."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pisac import seeds
from pisac.agent import variables
from pisac.agent.graph import Report, UpdateGraph
from pisac.agent.optimizer import Adam
from pisac.data.dataset import Batch
from pisac.encoders.conv import convolution_mode
from pisac.objectives.interface import Noise, Objective, Output
from pisac.sac_agent import SacAgent

_RATE_TAGS = {"critic": "Critic", "actor": "Actor", "alpha": "Alpha", "objectives": "CEB"}


@dataclasses.dataclass(frozen=True)
class UpdateOptions:
    batch_spec: Batch
    pretraining_steps: int
    shared_encoder_pass: bool
    use_critic_grad: bool
    use_augmented_q: bool
    target_tau: float
    target_period: int
    precision: str
    compiled: bool
    xla: bool
    report_gradients: bool


def seeded_noise(seed: int, step: tf.Variable) -> Noise:
    def noise(name: str, shape: Sequence[int]) -> tf.Tensor:
        return tf.random.stateless_normal(
            shape, tf.stack([tf.constant(seeds.derive(seed, "noise", name), tf.int64), step])
        )

    return noise


class Learner(tf.Module):
    """Holds every variable that training changes, and changes them.

    `optimizers` has 'critic', 'actor', 'alpha' and 'objectives', and with the shared pass 'encoder'.
    """

    def __init__(
        self,
        forward_encoder: Any,
        target_encoder: Any,
        agent: SacAgent,
        objectives: dict[str, Objective],
        weights: dict[str, float],
        optimizers: dict[str, Adam],
        step: tf.Variable,
        seed: int,
        options: UpdateOptions,
    ) -> None:
        super().__init__()
        self.forward_encoder, self.target_encoder, self.agent = forward_encoder, target_encoder, agent
        self.objectives, self.optimizers, self.step, self.options = objectives, optimizers, step, options
        self.noise = seeded_noise(seed, step)
        self._weights = weights
        self._encoder_learns = bool(variables.trainable(forward_encoder))
        self.graph = functools.cache(self._graph)

    def update(self, batch: Batch) -> Report:
        """One gradient step: of the objectives alone while pretraining, and of everything afterwards."""
        step = int(self.step.numpy())
        sac = step >= self.options.pretraining_steps
        auxiliary = bool(self.objectives) and np.count_nonzero(batch.whole) >= 2
        report = self.graph(sac, auxiliary)(batch)
        if step + 1 == self.options.pretraining_steps:
            variables.assign(variables.named(self.target_encoder), variables.named(self.forward_encoder))
        return report

    def _exact_update(self, batch: Batch, sac: bool, auxiliary: bool, report: Report) -> dict[str, Output]:
        outputs: dict[str, Output] = {}
        if sac:
            target = self._td_target(batch)
            with tf.GradientTape() as tape:
                features = self._encode(batch.views["x0"], report)
                loss = self._critic_loss(features, target, batch, report)
            self._descend(tape, loss, ["critic"], report)  # 1. Critic.
            self._train_actor_and_temperature(features, batch, report)  # 2 and 3, on the feature from before 1.
            self._update_targets()  # 4.
        if auxiliary:
            with tf.GradientTape() as tape:
                loss, outputs = self.objectives_loss(self._encode(batch.views["x0"], report), batch, self.noise)
            self._descend(tape, loss, ["objectives"], report)  # 5. CEB, on the encoder as 1 left it.
        return outputs  # 6. The backward encoder follows in `after_update`.

    def _shared_update(self, batch: Batch, sac: bool, auxiliary: bool, report: Report) -> dict[str, Output]:
        """Steps 1 and 5 from one pass of x0, forward and backward."""
        outputs: dict[str, Output] = {}
        target = self._td_target(batch) if sac else None
        with tf.GradientTape() as tape:
            features = self._encode(batch.views["x0"], report)
            loss = self._critic_loss(features, target, batch, report) if sac else tf.constant(0.0)
            if auxiliary:
                objectives_loss, outputs = self.objectives_loss(features, batch, self.noise)
                loss += objectives_loss
        if sac or auxiliary:
            self._descend(tape, loss, ["encoder", *["critic"] * sac, *["objectives"] * auxiliary], report)
        if sac:
            self._train_actor_and_temperature(features, batch, report)
            self._update_targets()
        return outputs

    def _encode(self, images: tf.Tensor, report: Report) -> tf.Tensor:
        features, _ = self.forward_encoder(images, training=self._encoder_learns)
        report.histograms.setdefault("Encoder/features", features)
        return features

    def _td_target(self, batch: Batch) -> tf.Tensor:
        targets = []
        for crop in self._crops():
            images = batch.views[f"x1{crop}"]
            # The graph drops a pass whose feature is not used.
            online, slow = self.forward_encoder(images)[0], self.target_encoder(images)[0]
            for_actor = slow if self.options.shared_encoder_pass else online
            for_critics = slow if self.agent.use_target_obs else online
            noise = self._action_noise(f"next_action{crop}", batch)
            targets.append(self.agent.td_target(for_actor, for_critics, batch.n_step_reward, batch.discount, noise))
        return tf.add_n(targets) / len(targets)

    def _critic_loss(self, features: tf.Tensor, target: tf.Tensor, batch: Batch, report: Report) -> tf.Tensor:
        crops = [features, *(self._encode(batch.views[f"x0{crop}"], report) for crop in self._crops()[1:])]
        if not self.options.use_critic_grad:
            crops = [tf.stop_gradient(crop) for crop in crops]
        losses, values = zip(*(self.agent.critic_loss(crop, batch.actions[:, 0], target) for crop in crops))
        loss = report.metrics["Losses/critic_loss"] = tf.add_n(losses)
        errors = report.histograms["SAC/td_errors"] = target - values[0]
        report.metrics |= {"SAC/q": tf.reduce_mean(values[0]), "SAC/td_error": tf.reduce_mean(tf.abs(errors))}
        return loss

    def _train_actor_and_temperature(self, features: tf.Tensor, batch: Batch, report: Report) -> None:
        features = tf.stop_gradient(features)
        with _watching(self.optimizers["actor"]) as tape:
            actor_loss, metrics = self.agent.actor_loss(features, self._action_noise("actor", batch))
        self._descend(tape, actor_loss, ["actor"], report)
        with _watching(self.optimizers["alpha"]) as tape:
            alpha_loss = self.agent.temperature_loss(features, self._action_noise("alpha", batch))
        self._descend(tape, alpha_loss, ["alpha"], report)
        report.metrics |= {"Losses/actor_loss": actor_loss, "Losses/alpha_loss": alpha_loss, **metrics}
        report.metrics["SAC/alpha"] = tf.exp(self.agent.log_alpha)

    def _update_targets(self) -> None:
        due = (self.step - self.options.pretraining_steps) % self.options.target_period == 0
        tau = tf.where(due, self.options.target_tau, 0.0)
        variables.soft_update(self.agent.critics, self.agent.target_critics, tau)
        variables.soft_update(self.forward_encoder, self.target_encoder, tau)

    def objectives_loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> tuple[tf.Tensor, dict[str, Output]]:
        outputs = {name: objective.loss(features, batch, noise) for name, objective in self.objectives.items()}
        return sum(self._weights[name] * output.loss for name, output in outputs.items()), outputs

    def _descend(self, tape: tf.GradientTape, loss: tf.Tensor, optimizers: list[str], report: Report) -> None:
        gradients = tape.gradient(loss, {name: self.optimizers[name].targets() for name in optimizers})
        for name in optimizers:
            used = self.optimizers[name].apply(gradients[name], self.step)
            if used:
                report.metrics[f"GradientNorms/{name}"] = tf.linalg.global_norm([gradients[name][key] for key in used])
            if name in _RATE_TAGS:
                rate = self.optimizers[name].learning_rate(self.step)
                report.metrics[f"LearningRates/{_RATE_TAGS[name]} learning rate"] = rate
            if self.options.report_gradients:
                report.gradients |= {f"{name}/{key}": gradient for key, gradient in used.items()}

    def _crops(self) -> list[str]:
        return ["", "_again"] if self.options.use_augmented_q else [""]

    def _action_noise(self, name: str, batch: Batch) -> tf.Tensor:
        return self.noise(name, batch.actions[:, 0].shape)

    def _whole_update(self, batch: Batch, sac: bool, auxiliary: bool) -> Report:
        report, options = Report(), self.options
        chunked = options.compiled and not options.xla and not tf.config.list_logical_devices("GPU")
        with convolution_mode(tf.as_dtype(options.precision), chunked):
            update = self._shared_update if options.shared_encoder_pass else self._exact_update
            outputs = update(batch, sac, auxiliary, report)
            for name, objective in self.objectives.items():
                objective.after_update(outputs.get(name))
        for name, output in outputs.items():
            report.metrics |= {f"{name}/Loss": output.loss, **output.metrics}
            report.images |= output.images
            report.histograms |= output.histograms
        self.step.assign_add(1)
        return report

    def _graph(self, sac: bool, auxiliary: bool) -> UpdateGraph:
        update = functools.partial(self._whole_update, sac=sac, auxiliary=auxiliary)
        return UpdateGraph(update, self.options.batch_spec, self.options.compiled, self.options.xla)


def _watching(optimizer: Adam) -> tf.GradientTape:
    """A tape that spends nothing on the gradients of other variables."""
    tape = tf.GradientTape(watch_accessed_variables=False)
    with tape:
        tape.watch(optimizer.targets())
    return tape
