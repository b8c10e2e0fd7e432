"""The shared pass against a statement of it that uses the networks' weights, and none of the update's code."""

import re

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from helpers import TWO_LAYERS, random_batch, tiny_model

from pisac.agent import variables

tfd = tfp.distributions
GAMMA, BETA, TAU, BACKWARD_TAU, CRITIC_WEIGHT = 0.9, 0.3, 0.25, 0.4, 0.2
SETTINGS = (
    f"shared_encoder_pass=True gamma={GAMMA} ceb_beta={BETA} target_update_tau={TAU} enc_ema_tau={BACKWARD_TAU} "
    f"SacAgent.critic_loss_weight={CRITIC_WEIGHT} CEB.smooth_mode=None summarize_grads_and_vars=True "
    "critic_learning_rate=0.05 feature_lr=0.05"
)


def network(w, layers, x):
    for layer in layers:
        x = x @ w[f"{layer}/kernel"] + w[f"{layer}/bias"]
        x = x if layer == layers[-1] else tf.nn.relu(x)
    return x


def values(w, critics, features, actions):
    both = tf.concat([features, actions], 1)
    return tf.stack([network(w, [f"agent/{critics}/{i}/joint/{n}" for n in range(3)], both)[:, 0] for i in range(2)])


def sample(w, features, noise):
    layers = ["agent/actor/hidden/0", "agent/actor/hidden/1", "agent/actor/projection/dense"]
    mean, log_std = tf.split(network(w, layers, features), 2, 1)
    unsquashed = mean + tf.exp(log_std) * noise
    log_pi = tfd.Normal(mean, tf.exp(log_std)).log_prob(unsquashed)
    return tf.tanh(unsquashed), tf.reduce_sum(log_pi - tfp.bijectors.Tanh().forward_log_det_jacobian(unsquashed), 1)


def test_one_update_with_targets_that_differ_from_their_sources():
    model = tiny_model(*TWO_LAYERS, *SETTINGS.split())
    learner, batch = model.learner, random_batch(model)
    w = {name: v for name, v in variables.named(learner).items() if not name.startswith(("optimizers", "step"))}
    for index, variable in enumerate(w.values()):
        variable.assign_add(0.1 * tf.random.stateless_normal(variable.shape, [7, index]))
    noise = {name: learner.noise(name, [8, size]) for name, size in (("next_action", 2), ("actor", 2), ("CEB/z", 5))}
    ceb, alpha = learner.objectives["CEB"], tf.exp(w["agent/log_alpha"])

    slow = learner.target_encoder(batch.views["x1"])[0]
    action, log_pi = sample(w, slow, noise["next_action"])
    soft_value = tf.reduce_min(values(w, "target_critics", slow, action), 0) - alpha * log_pi
    target = batch.rewards[:, 0] + GAMMA * batch.window["discount"][:, 0] * soft_value
    with tf.GradientTape() as tape:
        features = learner.forward_encoder(batch.views["x0"])[0]
        errors = values(w, "critics", features, batch.actions[:, 0]) - target
        critic_loss = CRITIC_WEIGHT * tf.reduce_sum(tf.reduce_mean(errors**2, 1))
        forward = tfd.MultivariateNormalDiag(*ceb.forward_head([features, batch.actions.reshape(8, -1)])[0])
        future = ceb.backward_encoder(batch.views["y0"])[0]
        backward = tfd.MultivariateNormalDiag(*ceb.backward_head([future, batch.rewards[:, :3]])[0])
        z = forward.mean() + forward.stddev() * noise["CEB/z"]
        predictive = tf.linalg.diag_part(tf.nn.log_softmax(backward.log_prob(z[:, None]))) + np.log(8)
        ceb_loss = tf.reduce_mean(BETA * (forward.log_prob(z) - backward.log_prob(z)) - predictive)
        total = critic_loss + ceb_loss
    trained = {name: v for name, v in w.items() if not re.search("actor|alpha|target_|backward_encoder", name)}
    gradients, before = tape.gradient(total, trained), variables.read(w)

    report = learner.update(batch)
    after, close = variables.read(w), {"rtol": 1e-3, "atol": 1e-4}
    np.testing.assert_allclose(report.metrics["Losses/critic_loss"], critic_loss, **close)
    np.testing.assert_allclose(report.metrics["CEB/Loss"], ceb_loss, **close)
    optimizers = {"forward_encoder": "encoder", "agent": "critic", "objectives": "objectives"}
    for name, gradient in gradients.items():
        np.testing.assert_allclose(report.gradients[f"{optimizers[name.split('/')[0]]}/{name}"], gradient, **close)
    # The actor as it was, on the feature from before the step, against the critics from after it.
    action, log_pi = sample(before, features, noise["actor"])
    actor_loss = tf.reduce_mean(alpha * log_pi - tf.reduce_min(values(after, "critics", features, action), 0))
    np.testing.assert_allclose(report.metrics["Losses/actor_loss"], actor_loss, **close)
    for follower, source, tau in (
        ("target_encoder/dense/kernel", "forward_encoder/dense/kernel", TAU),
        ("agent/target_critics/1/joint/0/kernel", "agent/critics/1/joint/0/kernel", TAU),
        ("objectives/CEB/backward_encoder/dense/kernel", "forward_encoder/dense/kernel", BACKWARD_TAU),
    ):
        np.testing.assert_allclose(after[follower], (1 - tau) * before[follower] + tau * after[source], atol=1e-6)
