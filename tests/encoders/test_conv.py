import numpy as np
import pytest
import tensorflow as tf

from pisac.core import arithmetic
from pisac.encoders import FRNConv, ReluConv, SimpleDeconv, conv, layers, precision
from pisac.encoders.frn import normalize_and_rectify, normalize_and_rectify_by_products


def textbook_frn(x, gamma, beta, tau):
    return tf.maximum(gamma * x / tf.sqrt(tf.reduce_mean(x**2, [1, 2], keepdims=True) + 1e-6) + beta, tau)


def textbook_encoder(encoder, images, padding):
    x = tf.cast(images, tf.float32) / 255
    for layer in encoder.convs:
        x = tf.nn.conv2d(x, layer.kernel, layer.stride, padding.upper()) + layer.bias
        x = textbook_frn(x, layer.gamma, layer.beta, layer.tau)
    return encoder.norm(encoder.dense(tf.reshape(x, [len(images), -1])))


def value_and_gradients(function, inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        value = function()
        loss = tf.reduce_sum(value * tf.random.stateless_normal(value.shape, [1, 2]))
    return [value, *tape.gradient(loss, inputs)]


@pytest.mark.parametrize("frn", [normalize_and_rectify, normalize_and_rectify_by_products])
def test_the_written_gradient_of_frn_is_autodiffs(frn):
    inputs = [tf.random.stateless_normal(shape, [0, i]) for i, shape in enumerate([(3, 5, 4, 6), (6,), (6,)])]
    ours = value_and_gradients(lambda: frn(*inputs), inputs)
    for got, expected in zip(ours, value_and_gradients(lambda: textbook_frn(*inputs, 0.0), inputs)):
        np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("padding", "dtype", "chunked", "tolerance"),
    [("valid", tf.float32, True, 1e-4), ("same", tf.float32, False, 1e-4), ("valid", tf.bfloat16, True, 0.15)],
)
def test_the_fast_encoder_is_the_textbook_one(padding, dtype, chunked, tolerance, monkeypatch):
    monkeypatch.setattr(conv, "_CHUNK_BYTES", 4000)
    encoder = FRNConv(tf.TensorSpec((17, 13, 6), tf.uint8), 7, (8, 6, 4), (2, 1, 1), (3, 3, 2), padding)
    encoder.create_variables()
    for index, weight in enumerate(encoder.weights):
        weight.assign(0.3 * tf.random.stateless_normal(weight.shape, [3, index]) + float("gamma" in weight.name))
    images = np.random.default_rng(0).integers(0, 256, (6, 17, 13, 6), np.uint8)
    with precision.convolution_mode(dtype, chunked):
        ours = tf.function(lambda: value_and_gradients(lambda: encoder(tf.constant(images))[0], encoder.weights))()
    expected = value_and_gradients(lambda: textbook_encoder(encoder, images, padding), encoder.weights)
    errors = [np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in zip(ours, expected)]
    assert all(got.dtype == tf.float32 for got in ours)
    assert max(errors) < tolerance
    assert (max(errors) > 1e-3) == (dtype == tf.bfloat16)


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_bfloat16_rounds_results_and_never_the_sums_behind_them(onednn, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)  # With 0, even a CPU that has the instructions does without.
    generator = np.random.default_rng(0)
    rounded = [tf.cast(generator.random(shape), tf.bfloat16) for shape in ((64, 15, 15, 8), (3, 3, 8, 8), (8,))]

    @tf.function
    def results(dtype):
        operands = [tf.cast(operand, dtype) for operand in rounded]
        with tf.GradientTape() as tape:
            tape.watch(operands)
            y = precision.conv2d(*operands, 2, "VALID")
        return [y, *tape.gradient(y, operands)]

    for got, wanted in zip(results(tf.bfloat16), results(tf.float32)):
        assert got.dtype == tf.bfloat16
        np.testing.assert_allclose(tf.cast(got, tf.float32), wanted, rtol=2**-7)


@pytest.mark.parametrize("shape", [(84, 84, 9), (20, 31, 2)])
def test_the_decoder_gives_images_of_any_shape(shape):
    images = SimpleDeconv(shape)(tf.ones([2, 5])).numpy()
    assert images.shape == (2, *shape)
    assert 0 < images.min() <= images.max() < 1


@pytest.mark.parametrize("differences", [None, 3])
def test_the_relu_encoder_is_the_textbook_one(differences):
    encoder = ReluConv(tf.TensorSpec((9, 11, 9), tf.uint8), 7, (4, 5), (2, 1), False, differences, gain=4.0)
    images = np.random.default_rng(0).integers(0, 256, (2, 9, 11, 9), np.uint8)
    x = images.astype(np.float32) / 255 - 0.5
    x = 4 * (np.concatenate([x[..., 3:] - x[..., :6], x[..., 6:]], axis=-1) if differences else x)
    for layer, stride in zip(encoder.convs, (2, 1)):
        x = tf.nn.relu(tf.nn.conv2d(x, layer.kernel, stride, "VALID") + layer.bias)
    np.testing.assert_allclose(encoder(images)[0], tf.reshape(x, [2, -1]), atol=1e-4)


@pytest.mark.parametrize("onednn", ["0", "1"])
def test_the_relu_encoder_in_bfloat16_is_near_the_float32_one(onednn, monkeypatch):
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", onednn)
    encoder = ReluConv(tf.TensorSpec((17, 13, 9), tf.uint8), 7, (8, 6), (2, 1), differences=3, gain=4.0)
    encoder.create_variables()
    for index, weight in enumerate(encoder.weights):
        weight.assign(0.3 * tf.random.stateless_normal(weight.shape, [3, index]))
    images = tf.constant(np.random.default_rng(0).integers(0, 256, (16, 17, 13, 9), np.uint8))

    @tf.function(autograph=False)
    def results(dtype):
        with precision.convolution_mode(dtype, True):
            return value_and_gradients(lambda: encoder(images)[0], encoder.weights)

    pairs = list(zip(results(tf.bfloat16), results(tf.float32)))
    assert all(got.dtype == tf.float32 for got, _ in pairs)
    assert 1e-3 < max(np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs) < 0.15


def test_layer_norm_and_its_written_gradient_are_keras():
    x, keras = tf.random.stateless_normal([3, 5], [0, 0]), tf.keras.layers.LayerNormalization(epsilon=1e-5)
    ours, expected = (value_and_gradients(lambda f=f: f(x), [x]) for f in (layers.LayerNorm(5), keras))
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_a_bfloat16_bias_has_its_gradient_summed_in_float32_on_any_cpu():
    x, bias = tf.zeros([64, 7, 7, 2], tf.bfloat16), tf.zeros([2], tf.bfloat16)
    with tf.GradientTape() as tape:
        tape.watch(bias)
        y = precision.add_bias(x, bias)
    assert tape.gradient(y, bias).numpy().tolist() == [64 * 7 * 7] * 2


def test_the_gradients_of_many_chunks_are_summed_in_float32(monkeypatch):
    monkeypatch.setattr(conv, "_CHUNK_BYTES", 1)
    encoder = FRNConv(tf.TensorSpec((5, 5, 1), tf.uint8), 3, (2,), (1,), (3,))
    encoder.create_variables()
    image = np.random.default_rng(0).integers(0, 256, (1, 5, 5, 1), np.uint8)

    @tf.function
    def gradient(images):
        with precision.convolution_mode(tf.bfloat16, True), tf.GradientTape() as tape:
            first_features = encoder(images)[0][:, 0]
        return tape.gradient(first_features, encoder.convs[0].kernel)

    np.testing.assert_allclose(gradient(image.repeat(600, axis=0)), 600 * gradient(image), rtol=0.02, atol=1e-3)


def test_arithmetic_counts_each_product_and_gradient_that_is_used():
    kernel, weights = tf.Variable(tf.ones([3, 3, 2, 4])), tf.Variable(tf.ones([36, 7]))

    def step(images):
        with tf.GradientTape() as tape:
            outputs = tf.reshape(tf.nn.conv2d(images, kernel, 2, "VALID"), [5, 36]) @ weights
        tf.nn.conv2d(images, kernel, 1, "VALID")
        kernel.assign_sub(tape.gradient(outputs, kernel))
        return outputs

    graph = tf.function(step).get_concrete_function(tf.TensorSpec([5, 7, 7, 2])).graph
    convolution, product = 2 * (5 * 3 * 3 * 4) * (3 * 3 * 2), 2 * 5 * 36 * 7
    assert arithmetic.flops(graph) == 2 * convolution + 2 * product
