"""Encoders that users build from Keras models."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_batch, tiny_model, train
from tf_agents.networks import network

from pisac.agent import variables
from pisac.errors import InputError

BACKBONES = ("e_ctor=@KerasEncoder", "b_ctor=@KerasEncoder")


def make_backbone(shape):
    layers = tf.keras.layers
    return tf.keras.Sequential([layers.Input(shape), layers.Conv2D(2, 5, 4), layers.BatchNormalization()])


@gin.configurable
class KerasEncoder(network.Network):
    def __init__(self, input_spec, output_dim, name, frozen=False, weights=None, dropout=0.0):
        super().__init__(input_spec, (), name)
        self.backbone = make_backbone(input_spec.shape)
        if weights:
            self.backbone.load_weights(weights)
        self.backbone.trainable = not frozen
        self.dropout, self.last = tf.keras.layers.Dropout(dropout), tf.keras.layers.Dense(output_dim)

    def call(self, images, step_type=None, network_state=(), training=False):
        maps = self.backbone(tf.cast(images, tf.float32) / 255, training=training)
        return self.last(self.dropout(tf.keras.layers.Flatten()(maps), training=training)), network_state


@pytest.mark.parametrize("shared", [False, True])
def test_a_frozen_backbone_keeps_the_weights_of_its_file_in_every_encoder(shared, tmp_path):
    pretrained = make_backbone((16, 16, 9))
    pretrained.set_weights([np.full_like(weight, 0.5) for weight in pretrained.get_weights()])
    pretrained.save_weights(tmp_path / "weights.h5")
    options = ("KerasEncoder.frozen=True", f"KerasEncoder.weights={tmp_path / 'weights.h5'}", "enc_ema_tau=None")
    model = tiny_model(*BACKBONES, *options, f"shared_encoder_pass={shared}", "use_tf_functions=False")
    last_before = model.learner.forward_encoder.last.kernel.numpy()
    model.learner.update(random_batch(model))
    backbones = [weight for name, weight in variables.named(model.learner).items() if "/backbone/" in name]
    assert len(backbones) == 3 * 6 and all((weight.numpy() == 0.5).all() for weight in backbones)
    assert not np.array_equal(model.learner.forward_encoder.last.kernel, last_before)


def test_dropout_is_refused_at_the_start_since_no_resume_could_repeat_it(tmp_path):
    with pytest.raises(InputError, match="draws from TensorFlow's own generator, as dropout does"):
        train(tmp_path / "run", *BACKBONES, "KerasEncoder.dropout=0.1", "learn_ceb=False")
    assert not (tmp_path / "run").exists()
