"""The losses, as pure functions of tensors. B is the batch, A the action's size and Z that of z."""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
_EXCLUDED = -1e9  # A logit that softmax turns into exactly 0.


def gaussian_log_density(x: tf.Tensor, loc: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """log N(x_i; loc_i, scale_i) of a diagonal Gaussian: [B, Z] -> [B]."""
    return -tf.reduce_sum(0.5 * tf.square((x - loc) / scale) + tf.math.log(scale) + _HALF_LOG_2PI, axis=-1)


def pairwise_log_density(x: tf.Tensor, loc: tf.Tensor, scale: tf.Tensor) -> tf.Tensor:
    """log N(x_i; loc_j, scale_j) at [i, j]: [B, Z] -> [B, B]. The square is expanded, so no B×B×Z tensor is made."""
    precision = 1 / tf.square(scale)
    left, right = tf.concat([tf.square(x), x], axis=1), tf.concat([-0.5 * precision, loc * precision], axis=1)
    if tf.config.list_logical_devices("GPU"):
        left, right = split_for_tf32(left, right)
    return tf.matmul(left, right, transpose_b=True) + gaussian_log_density(0.0, loc, scale)


def split_for_tf32(left: tf.Tensor, right: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Splits two factors into high and low bits, so that their product survives a GPU's rounding to 10 bits.

    An expanded square needs that, since its terms cancel.
    """

    def leading_bits(x: tf.Tensor) -> tf.Tensor:
        return tf.bitcast(tf.bitwise.bitwise_and(tf.bitcast(tf.stop_gradient(x), tf.int32), -(2**13)), tf.float32)

    high_left, high_right = leading_bits(left), leading_bits(right)
    return tf.concat([high_left, high_left, left - high_left], 1), tf.concat([high_right, right - high_right, right], 1)


def squashed_sample(
    mean: tf.Tensor, std: tf.Tensor, noise: tf.Tensor, minimum: tf.Tensor, maximum: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """An action [B, A] within the bounds, from tanh(mean + std·noise), and its log π [B]."""
    u = mean + std * noise
    half_range = (maximum - minimum) / 2
    log_tanh_slope = 2 * (math.log(2) - u - tf.nn.softplus(-2 * u))  # log(1 − tanh²u), without its cancellation
    log_densities = (
        -0.5 * tf.square(noise) - tf.math.log(std) - _HALF_LOG_2PI - log_tanh_slope - tf.math.log(half_range)
    )
    return (maximum + minimum) / 2 + half_range * tf.tanh(u), tf.reduce_sum(log_densities, axis=-1)


def soft_td_target(
    reward: tf.Tensor, discount: tf.Tensor, next_q: tf.Tensor, next_log_pi: tf.Tensor, alpha: tf.Tensor
) -> tf.Tensor:
    """r + discount·(Q′ − α·log π′), all [B]. The reward is already scaled, and the discount includes γ."""
    return reward + discount * (next_q - alpha * next_log_pi)


def pessimistic_value(values: Sequence[tf.Tensor], pessimism: float) -> tf.Tensor:
    """The mean of several critics' values, moved towards their minimum. A `pessimism` of 0.5 reaches it."""
    lowest = functools.reduce(tf.minimum, values)
    if pessimism == 0.5:
        return lowest
    return (1 - 2 * pessimism) / len(values) * tf.add_n(values) + 2 * pessimism * lowest


def clipped_noisy_action(mean: tf.Tensor, noise: tf.Tensor, minimum: tf.Tensor, maximum: tf.Tensor) -> tf.Tensor:
    """tanh(mean) + noise, clamped to ±1 with the gradient passed through, and scaled to the bounds: [B, A]."""
    action = tf.tanh(mean) + noise
    action += tf.stop_gradient(tf.clip_by_value(action, -1, 1) - action)
    return (maximum + minimum) / 2 + (maximum - minimum) / 2 * action


def actor_loss(q: tf.Tensor, log_pi: tf.Tensor, alpha: tf.Tensor) -> tf.Tensor:
    """SAC's loss for the actor: the mean of α·log π − Q."""
    return tf.reduce_mean(alpha * log_pi - q)


def temperature_loss(multiplier: tf.Tensor, log_pi: tf.Tensor, target_entropy: float) -> tf.Tensor:
    """SAC's loss for the temperature. `multiplier` is log α, or α."""
    return multiplier * tf.reduce_mean(-log_pi - target_entropy)


def huber(target: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
    """Half the squared error up to 1, and linear from there."""
    error = tf.abs(target - prediction)
    return tf.where(error < 1, tf.square(error) / 2, error - 0.5)


def masked_mean(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The mean of `values` where `rows`, of the same shape, is true."""
    return tf.reduce_sum(tf.where(rows, values, 0.0)) / tf.reduce_sum(tf.cast(rows, tf.float32))


def contrastive_log_softmax(logits: tf.Tensor, rows: tf.Tensor, extra_logit: float | None = None) -> tf.Tensor:
    """log softmax over j of `logits` [B, B], with the columns where `rows` [B] is false left out.

    `extra_logit` is one more candidate, which matches nothing.
    """
    logits = tf.where(rows[None, :], logits, _EXCLUDED)
    if extra_logit is None:
        return tf.nn.log_softmax(logits)
    return tf.nn.log_softmax(tf.pad(logits, [[0, 0], [0, 1]], constant_values=extra_logit))[:, :-1]


def predictive_information(log_softmax: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """Each row's InfoNCE bound in nats, [B]: its own future's log probability, plus log B over the rows that count."""
    return tf.linalg.diag_part(log_softmax) + tf.math.log(tf.reduce_sum(tf.cast(rows, tf.float32)))


def contrastive_accuracy(log_softmax: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """The share of rows that rank their own match first. A tie among n candidates counts 1/n."""
    best = tf.cast(log_softmax >= tf.reduce_max(log_softmax, axis=1, keepdims=True), tf.float32)
    return masked_mean(tf.linalg.diag_part(best) / tf.reduce_sum(best, axis=1), rows)


def similarity_image(log_softmax: tf.Tensor) -> tf.Tensor:
    """[B, B] -> [1, B, B, 1]: each candidate's probability over that of its row's best."""
    return tf.exp(log_softmax - tf.reduce_max(log_softmax, axis=1, keepdims=True))[None, :, :, None]


def pixel_error(target: tf.Tensor, prediction: tf.Tensor) -> tf.Tensor:
    """Squared error, averaged over channels and summed over pixels: [B, H, W, C] -> [B]."""
    return tf.reduce_sum(tf.math.squared_difference(target, prediction), axis=[1, 2, 3]) / target.shape[-1]


def cosine_distance(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """1 − cos of the angle between the last axes: 0 for one direction, 2 for opposite ones."""
    return 1 - tf.reduce_sum(tf.math.l2_normalize(x, -1) * tf.math.l2_normalize(y, -1), axis=-1)
