"""The Conditional Entropy Bottleneck (Fischer, 2020) between the past x and the future y."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import gin
import tensorflow as tf

from pisac.agent import losses, variables
from pisac.config.values import Negative, Positive, Weight
from pisac.core import devices
from pisac.core.optimizer import Adam
from pisac.core.schedules import scheduled
from pisac.core.types import Noise
from pisac.data.batch import Batch
from pisac.encoders import layers
from pisac.encoders.decoders import SimpleDeconv, reward_decoder
from pisac.errors import InputError
from pisac.objectives.interface import Context, Objective, Output

Gaussian = tuple[tf.Tensor, tf.Tensor]  # loc and scale, each [B, Z]
_PROBE_LEARNING_RATE = 1e-3
_PICTURED_ROWS = 4


@gin.configurable(module="pisac.ceb_task", denylist=["context"])
class CEB(Objective):
    """Keeps in z ~ e(z|x) what predicts the future, I(Y;Z), and drops the rest, I(X;Z|Y).

    Args:
        loss_weight: Multiplies the terms of y0.
        forward_smoothing_weight: Multiplies the terms of y1, the future one step later.
        smooth_mode: 'b' adds y1's residual information, 'bc' its predictive information too, None neither.
        temperature: Divides the contrastive logits.
        ood_log_density: One more logit, for a future that is not in the batch.
        use_target_encoder: The target encoder is the backward one. If `n_step` is K, x1 is y0, which saves a pass.
    """

    def __init__(
        self,
        context: Context,
        loss_weight: Weight = 1.0,
        forward_smoothing_weight: Weight = 0.6,
        smooth_mode: Literal["b", "bc"] | None = "b",
        temperature: Positive = 1.0,
        ood_log_density: Negative | None = None,
        use_target_encoder: bool = False,
    ) -> None:
        super().__init__()
        self._context = context
        s = self._settings = context.settings
        self._weight, self._smoothing_weight, self._smooth_mode = loss_weight, forward_smoothing_weight, smooth_mode
        self._temperature = temperature
        self._extra_logit = None if ood_log_density is None else ood_log_density / temperature
        self._beta = scheduled(s.ceb_beta, s.ceb_beta_schedule, context.updates)
        self.views = {"y0": s.frame_stack, "y1": s.frame_stack + 1} if smooth_mode else {"y0": s.frame_stack}
        if (s.e_head_ctor is None) != (s.b_head_ctor is None) and context.feature_dim != s.ceb_feature_dim:
            raise InputError(
                f"With one head of None, conv_feature_dim ({context.feature_dim}) must equal ceb_feature_dim "
                f"({s.ceb_feature_dim})."
            )
        no_pixels = s.inputs == "state" or hasattr(context.forward_encoder, "embed")
        if no_pixels and (s.ceb_generative_ratio or s.train_next_frame_decoder):
            raise InputError(
                "CEB's decoders draw images, and a batch has none with inputs='state' or a pretrained encoder. "
                "Set ceb_generative_ratio=0 and train_next_frame_decoder=False."
            )
        actions = s.frame_stack * context.action_dim if s.ceb_action_condition else 0
        rewards = s.frame_stack if s.ceb_backward_encode_rewards else 0
        self.reads_target_encoder = use_target_encoder
        if not use_target_encoder:
            self.backward_encoder = context.make_encoder(s.b_ctor, learned=s.enc_ema_tau is None)
        self.future_is_x1 = use_target_encoder and not smooth_mode and s.n_step == s.frame_stack
        if self.future_is_x1:
            self.views = {}
        self.forward_head = _make_head(s.e_head_ctor, context.feature_dim, actions, s.ceb_feature_dim, "forward_head")
        self.backward_head = _make_head(s.b_head_ctor, context.feature_dim, rewards, s.ceb_feature_dim, "backward_head")
        z = tf.zeros([1, s.ceb_feature_dim if s.e_head_ctor else context.feature_dim])
        if s.ceb_generative_ratio:
            self.pixel_decoder = _built(SimpleDeconv(context.observation_shape), z)
            if s.ceb_generative_items != 1:
                self.reward_decoder = reward_decoder(z.shape[1], s.frame_stack)
        if s.train_next_frame_decoder:
            self.probe = _built(SimpleDeconv(context.observation_shape), z)
            self.probe_optimizer = Adam(variables.trainable(self.probe), scheduled(_PROBE_LEARNING_RATE))

    def future(self, batch: Batch) -> tf.Tensor:
        """y0's images."""
        return batch.views["x1" if self.future_is_x1 else "y0"]

    def forward(self, features: tf.Tensor, batch: Batch) -> Gaussian:
        """e(z|x0)."""
        actions = tf.reshape(batch.actions, [features.shape[0], -1])
        inputs = [features, actions] if self._settings.ceb_action_condition else [features]
        return _call_head(self.forward_head, inputs, batch.whole)

    def backward(self, view: str, batch: Batch) -> Gaussian:
        """b(z|y0) or b(z|y1)."""
        if self.reads_target_encoder:
            features = self._context.target_features(self.future(batch) if view == "y0" else batch.views[view])
        else:
            learns = bool(variables.trainable(self.backward_encoder))
            features = devices.encode(self.backward_encoder, batch.views[view], learns)
        rewards = batch.rewards[:, :-1] if view == "y0" else batch.rewards[:, 1:]
        inputs = [features, rewards] if self._settings.ceb_backward_encode_rewards else [features]
        return _call_head(self.backward_head, inputs, batch.whole)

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

        beta, generative_ratio = self._beta(self._context.step), self._settings.ceb_generative_ratio
        residual, predictive, logits, matches = informations("y0")
        output = Output(
            loss=self._weight * (beta * residual - (1 - generative_ratio) * predictive),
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
        if generative_ratio:
            output.loss += self._weight * generative_ratio * self._decoding_error(z, batch, output)
        if self._smooth_mode:
            residual, predictive, _, _ = informations("y1")
            output.metrics |= {"CEB/Ixz_y_1": residual, "CEB/Iyz_1": predictive}
            output.loss += self._smoothing_weight * beta * residual
            if self._smooth_mode == "bc":
                output.loss -= self._smoothing_weight * predictive
        return output

    def _decoding_error(self, z: tf.Tensor, batch: Batch, output: Output) -> tf.Tensor:
        future, prediction = tf.cast(self.future(batch), tf.float32) / 255, self.pixel_decoder(z)
        error = output.metrics["CEB/Hyz0_pixels"] = losses.masked_mean(
            losses.pixel_error(future, prediction), batch.whole
        )
        if self._settings.ceb_generative_items != 1:
            squares = tf.square(layers.apply(self.reward_decoder.stack, z) - batch.rewards[:, :-1])
            output.metrics["CEB/Hyz0_rewards"] = losses.masked_mean(tf.reduce_mean(squares, axis=1), batch.whole)
            error += output.metrics["CEB/Hyz0_rewards"]
        output.metrics["CEB/Hyz0"] = error
        output.images |= _comparison("CEB/y0", "CEB/y0_pred", future, prediction)
        return error

    def after_update(self, output: Output | None) -> None:
        if not self.reads_target_encoder and self._settings.enc_ema_tau is not None:
            variables.soft_update(self._context.forward_encoder, self.backward_encoder, self._settings.enc_ema_tau)
        if self._settings.train_next_frame_decoder and output is not None:
            self._train_probe(output)

    def _train_probe(self, output: Output) -> None:
        z, batch = output.extras
        future = tf.cast(self.future(batch), tf.float32) / 255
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
