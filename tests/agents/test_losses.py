import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from pisac.agent import losses
from pisac.summaries.recorder import effective_rank

ALL = tf.constant([True, True, True])


def test_pairwise_densities_are_scipys():
    x, loc, scale = np.random.default_rng(0).uniform(0.3, 2, (3, 4, 5)).astype(np.float32)
    expected = stats.norm.logpdf(x[:, None], loc[None], scale[None]).sum(axis=-1)
    np.testing.assert_allclose(losses.pairwise_log_density(x, loc, scale), expected, rtol=1e-5)


def test_the_densities_are_tensorflow_probabilitys():
    x, loc, scale = np.random.default_rng(0).uniform(0.3, 2, (3, 4, 2)).astype(np.float32)
    gaussian = tfp.distributions.MultivariateNormalDiag(loc, scale)
    np.testing.assert_allclose(losses.gaussian_log_density(x, loc, scale), gaussian.log_prob(x), rtol=1e-5)
    np.testing.assert_allclose(losses.pairwise_log_density(x, loc, scale), gaussian.log_prob(x[:, None]), rtol=1e-5)
    low, high = np.float32([-1, 2]), np.float32([3, 2.5])
    action, log_pi = losses.squashed_sample(loc, scale, x - 1.5, low, high)
    squash = tfp.bijectors.Chain([tfp.bijectors.Sigmoid(low, high), tfp.bijectors.Scale(2.0)])  # tanh, to the bounds
    np.testing.assert_allclose(action, squash.forward(loc + scale * (x - 1.5)), rtol=1e-5)
    np.testing.assert_allclose(log_pi, squash(gaussian).log_prob(action.numpy()), atol=2e-3)


def test_a_squashed_sample_has_both_jacobians_and_survives_saturation():
    mean, bounds = tf.constant([[0.0], [40.0]]), (tf.constant([0.0]), tf.constant([4.0]))
    action, log_pi = losses.squashed_sample(mean, tf.ones([2, 1]), tf.zeros([2, 1]), *bounds)
    assert action.numpy().tolist() == [[2.0], [4.0]]
    centre = -0.5 * math.log(2 * math.pi) - math.log(2)
    np.testing.assert_allclose(log_pi, [centre, centre + 80 - math.log(4)], rtol=1e-6)


def test_predictive_information_runs_from_zero_to_log_b_over_the_whole_rows():
    def information(logits, rows):
        matches = losses.contrastive_log_softmax(logits, rows)
        return float(losses.masked_mean(losses.predictive_information(matches, rows), rows))

    assert information(tf.zeros([3, 3]), ALL) == pytest.approx(0, abs=1e-6)
    assert information(100 * tf.eye(3), ALL) == pytest.approx(math.log(3))
    assert information(100 * tf.eye(3), tf.constant([True, False, True])) == pytest.approx(math.log(2))


def test_a_collapsed_representation_has_chance_accuracy():
    assert float(losses.contrastive_accuracy(tf.zeros([3, 3]), ALL)) == pytest.approx(1 / 3)
    assert float(losses.contrastive_accuracy(tf.eye(3), ALL)) == 1


def test_pixel_error_averages_channels_and_sums_pixels():
    assert losses.pixel_error(tf.zeros([1, 2, 3, 9]), tf.fill([1, 2, 3, 9], 0.5)).numpy().tolist() == [6 * 0.25]


def test_effective_rank_counts_equally_used_directions():
    assert effective_rank(np.vstack([np.eye(3, 8), -np.eye(3, 8)])) == pytest.approx(3)
    assert effective_rank(np.ones((5, 8))) == 0


def test_split_factors_keep_their_product_and_its_gradient_under_tf32():
    def product(left, right):
        rounded = ((np.asarray(x).view(np.int32) + 2**12 & -(2**13)).view(np.float32) for x in (left, right))
        return np.inner(*(x.astype(np.float64) for x in rounded))

    left, right = tf.unstack(tf.random.stateless_normal([2, 6, 50], [0, 0]) * 100)
    exact = np.inner(np.float64(left), np.float64(right))
    errors = [np.abs(product(*pair) - exact).max() for pair in ((left, right), losses.split_for_tf32(left, right))]
    assert errors[1] < errors[0] / 200
    with tf.GradientTape() as tape:
        tape.watch([left, right])
        total = tf.reduce_sum(tf.multiply(*losses.split_for_tf32(left, right)))
    np.testing.assert_allclose(tape.gradient(total, [left, right]), [right, left], rtol=1e-6)
