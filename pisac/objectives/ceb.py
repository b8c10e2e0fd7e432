"""The Conditional Entropy Bottleneck (Fischer, 2020) between the past x and the future y."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from pisac.agent import losses, variables
from pisac.agent.optimizer import Adam
from pisac.agent.schedules import Scheduled, scheduled
from pisac.config.values import Negative, Positive, Weight
from pisac.data.dataset import Batch
from pisac.encoders.decoders import RewardDecoder, SimpleDeconv
from pisac.objectives.interface import Context, Noise, Objective, Output

Gaussian = tuple[tf.Tensor, tf.Tensor]  # loc and scale, each [B, Z]
_PROBE_LEARNING_RATE = 1e-3
_PICTURED_ROWS = 4


@dataclasses.dataclass(frozen=True)
class CEBOptions:
    """CEB's share of `train_eval`'s settings."""

    backward_encoder: Callable
    forward_head: Callable | None
    backward_head: Callable | None
    z_dim: int
    sees_actions: bool
    sees_rewards: bool
    beta: Scheduled
    generative_ratio: float
    decodes_rewards: bool
    backward_tau: float | None
    probe: bool


@gin.configurable(module="pisac.ceb_task", denylist=["context", "options"])
class CEB(Objective):
    """Keeps in z ~ e(z|x) what predicts the future, I(Y;Z), and drops the rest, I(X;Z|Y).

    Args:
        loss_weight: Multiplies the terms of y0.
        forward_smoothing_weight: Multiplies the terms of y1, the future one step later.
        smooth_mode: 'b' adds y1's residual information, 'bc' its predictive information too, None neither.
        temperature: Divides the contrastive logits.
        ood_log_density: One more logit, for a future that is not in the batch.
    """

    def __init__(
        self,
        context: Context,
        options: CEBOptions,
        loss_weight: Weight = 1.0,
        forward_smoothing_weight: Weight = 0.6,
        smooth_mode: Literal["b", "bc"] | None = "b",
        temperature: Positive = 1.0,
        ood_log_density: Negative | None = None,
    ) -> None:
        super().__init__()
        self._context, self._options = context, options
        self._weight, self._smoothing_weight, self._smooth_mode = loss_weight, forward_smoothing_weight, smooth_mode
        self._temperature = temperature
        self._extra_logit = None if ood_log_density is None else ood_log_density / temperature
        actions = context.frame_stack * context.action_dim if options.sees_actions else 0
        rewards = context.frame_stack if options.sees_rewards else 0
        self.backward_encoder = context.make_encoder(options.backward_encoder, learned=options.backward_tau is None)
        self.forward_head = _make_head(
            options.forward_head, context.feature_dim, actions, options.z_dim, "forward_head"
        )
        self.backward_head = _make_head(
            options.backward_head, context.feature_dim, rewards, options.z_dim, "backward_head"
        )
        z = tf.zeros([1, options.z_dim if options.forward_head else context.feature_dim])
        if options.generative_ratio:
            self.pixel_decoder = _built(SimpleDeconv(context.observation_shape), z)
            if options.decodes_rewards:
                self.reward_decoder = _built(RewardDecoder(z.shape[1], context.frame_stack), z)
        if options.probe:
            self.probe = _built(SimpleDeconv(context.observation_shape), z)
            self.probe_optimizer = Adam(variables.trainable(self.probe), scheduled(_PROBE_LEARNING_RATE, None))

    @property
    def views(self) -> dict[str, int]:
        return {"y0": self._context.frame_stack, "y1": self._context.frame_stack + 1}

    def forward(self, features: tf.Tensor, batch: Batch) -> Gaussian:
        """e(z|x0)."""
        actions = tf.reshape(batch.actions, [features.shape[0], -1])
        return _call_head(self.forward_head, [features, actions][: 1 + self._options.sees_actions], batch.whole)

    def backward(self, view: str, batch: Batch) -> Gaussian:
        """b(z|y0) or b(z|y1)."""
        features, _ = self.backward_encoder(
            batch.views[view], training=bool(variables.trainable(self.backward_encoder))
        )
        rewards = batch.rewards[:, :-1] if view == "y0" else batch.rewards[:, 1:]
        return _call_head(self.backward_head, [features, rewards][: 1 + self._options.sees_rewards], batch.whole)

    def loss(self, features: tf.Tensor, batch: Batch, noise: Noise) -> Output:
        def mean(values: tf.Tensor) -> tf.Tensor:
            return losses.masked_mean(values, batch.whole)

        loc, scale = self.forward(features, batch)
        z = loc + scale * noise("z", loc.shape)
        log_forward = mean(losses.gaussian_log_density(z, loc, scale))

        def informations(view: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
            backward = self.backward(view, batch)
            residual = log_forward - mean(losses.gaussian_log_density(z, *backward))
            logits = losses.pairwise_log_density(z, *backward) / self._temperature
            matches = losses.contrastive_log_softmax(logits, batch.whole, self._extra_logit)
            return residual, mean(losses.predictive_information(matches, batch.whole)), logits, matches

        beta = self._options.beta(self._context.step)
        residual, predictive, logits, matches = informations("y0")
        output = Output(
            loss=self._weight * (beta * residual - (1 - self._options.generative_ratio) * predictive),
            metrics={
                "CEB/Beta": beta,
                "CEB/Iyz": predictive,
                "CEB/Ixz_y": residual,
                "CEB/Hz_x": -log_forward,
                "CEB/Hz_y": residual - log_forward,
                "CEB/accuracy": losses.contrastive_accuracy(matches, batch.whole),
            },
            images={"ceb/similarity": losses.similarity_image(matches)},
            histograms={"CEB/z": z, "CEB/logits": logits},
            extras=(z, batch),
        )
        if self._options.generative_ratio:
            output.loss += self._weight * self._options.generative_ratio * self._decoding_error(z, batch, output)
        if self._smooth_mode:
            residual, predictive, _, _ = informations("y1")
            output.metrics |= {"CEB/Ixz_y_1": residual, "CEB/Iyz_1": predictive}
            output.loss += self._smoothing_weight * beta * residual
            if self._smooth_mode == "bc":
                output.loss -= self._smoothing_weight * predictive
        return output

    def _decoding_error(self, z: tf.Tensor, batch: Batch, output: Output) -> tf.Tensor:
        future, prediction = tf.cast(batch.views["y0"], tf.float32) / 255, self.pixel_decoder(z)
        error = output.metrics["CEB/Hyz0_pixels"] = losses.masked_mean(
            losses.pixel_error(future, prediction), batch.whole
        )
        if self._options.decodes_rewards:
            squares = tf.square(self.reward_decoder(z) - batch.rewards[:, :-1])
            output.metrics["CEB/Hyz0_rewards"] = losses.masked_mean(tf.reduce_mean(squares, axis=1), batch.whole)
            error += output.metrics["CEB/Hyz0_rewards"]
        output.metrics["CEB/Hyz0"] = error
        output.images |= _comparison("CEB/y0", "CEB/y0_pred", future, prediction)
        return error

    def after_update(self, output: Output | None) -> None:
        if self._options.backward_tau is not None:
            variables.soft_update(self._context.forward_encoder, self.backward_encoder, self._options.backward_tau)
        if self._options.probe and output is not None:
            self._train_probe(output)

    def _train_probe(self, output: Output) -> None:
        z, batch = output.extras
        future = tf.cast(batch.views["y0"], tf.float32) / 255
        with tf.GradientTape() as tape:
            prediction = self.probe(tf.stop_gradient(z))
            loss = losses.masked_mean(tf.reduce_mean(tf.square(future - prediction), axis=[1, 2, 3]), batch.whole)
        self.probe_optimizer.apply(tape.gradient(loss, self.probe_optimizer.targets()), self._context.step)
        output.metrics["PixelDecoder/loss"] = loss
        output.images |= _comparison("PixelDecoder/y0", "PixelDecoder/recon_y0", future, prediction)


def _built(layer: Any, example: tf.Tensor) -> Any:
    layer(example)
    return layer


def _make_head(ctor: Callable | None, feature_dim: int, extra_dim: int, z_dim: int, name: str) -> Any:
    if ctor is None:
        return None
    feature = tf.TensorSpec([feature_dim])
    head = ctor([feature, tf.TensorSpec([extra_dim])] if extra_dim else feature, output_dim=z_dim, name=name)
    head.create_variables()
    return head


def _call_head(head: Any, inputs: list[tf.Tensor], whole: tf.Tensor) -> Gaussian:
    """Rows that are not whole must not reach a head's batch statistics."""
    if head is None:
        return inputs[0], tf.ones_like(inputs[0])
    arguments = inputs if len(inputs) > 1 else inputs[0]
    if "rows" in inspect.signature(head.call).parameters:
        return head(arguments, training=True, rows=whole)[0]
    # A head that takes no mask sees only the whole rows. The others get a standard normal, which nothing reads.
    rows = tf.where(whole)
    (loc, scale), _ = head(tf.nest.map_structure(lambda x: tf.gather_nd(x, rows), arguments), training=True)
    zeros = tf.zeros([whole.shape[0], loc.shape[-1]])
    scale = tf.broadcast_to(scale, tf.shape(loc))
    return tf.tensor_scatter_nd_update(zeros, rows, loc), tf.tensor_scatter_nd_update(zeros + 1, rows, scale)


def _comparison(target_tag: str, prediction_tag: str, target: tf.Tensor, prediction: tf.Tensor) -> dict[str, tf.Tensor]:
    target, prediction = target[:_PICTURED_ROWS], prediction[:_PICTURED_ROWS]
    return {target_tag: target, prediction_tag: prediction, f"{prediction_tag}_diff": tf.abs(target - prediction)}
