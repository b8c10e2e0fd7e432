"""Which loss changes which variables, and the options that the oracle does not cover."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from helpers import random_batch, tiny_model, with_steps
from tf_agents.agents.sac import tanh_normal_projection_network
from tf_agents.networks import network

from pisac.agent import variables
from pisac.agents import SacAgent
from pisac.agents.recent import RecentTransitions
from pisac.data.batch import Batch

RATES = ("critic_learning_rate", "actor_learning_rate", "alpha_learning_rate", "feature_lr")
PARTS = (
    "forward_encoder target_encoder actor target_critics critics log_alpha backward_encoder forward_head backward_head "
    "pixel_decoder reward_decoder probe"
)
STILL = ("target_update_tau=0", "enc_ema_tau=0")
HEADS = {"forward_head", "backward_head"}


def eager_model(*assignments):
    return tiny_model("use_tf_functions=False", *assignments)


def weights(model):
    named = variables.named(model.learner)
    return variables.read({name: v for name, v in named.items() if "optimizer" not in name and name != "step"})


def changed_parts(model, whole=None):
    before = weights(model)
    model.learner.update(random_batch(model, whole=whole))
    changed = [name for name, value in weights(model).items() if not np.array_equal(value, before[name])]
    return {next(part for part in PARTS.split() if part in name.split("/")) for name in changed}


@pytest.mark.parametrize(
    ("rate", "extra", "expected"),
    [
        ("critic_learning_rate", [], {"critics", "forward_encoder"}),
        ("critic_learning_rate", ["use_critic_grad=False"], {"critics"}),
        ("actor_learning_rate", [], {"actor"}),
        ("alpha_learning_rate", ["SacAgent.initial_log_alpha=-1"], {"log_alpha"}),
        ("feature_lr", [], {"forward_encoder", *HEADS}),
        ("feature_lr", ["enc_ema_tau=None"], {"forward_encoder", "backward_encoder", *HEADS}),
        ("feature_lr", ["ceb_generative_ratio=0.5"], {"forward_encoder", "pixel_decoder", "reward_decoder", *HEADS}),
        (
            "feature_lr",
            ["ceb_generative_ratio=1", "ceb_generative_items=1"],
            {"forward_encoder", "pixel_decoder", *HEADS},
        ),
        ("feature_lr", ["e_head_ctor=None", "b_head_ctor=None", "image_aug_type=None"], {"forward_encoder"}),
        ("feature_lr", ["freeze_encoder=True", "enc_ema_tau=None"], HEADS),
        ("critic_learning_rate", ["shared_encoder_pass=True"], {"critics"}),
        ("feature_lr", ["shared_encoder_pass=True", "learn_ceb=False"], {"forward_encoder"}),
        ("feature_lr", ["shared_encoder_pass=True", "learn_ceb=False", "use_critic_grad=False"], set()),
    ],
)
def test_each_optimiser_changes_its_own_variables_and_no_target(rate, extra, expected):
    model = eager_model(*STILL, *(f"{other}=0" for other in RATES if other != rate), *extra)
    assert changed_parts(model) == expected


def test_the_probe_learns_and_sends_nothing_into_z():
    with_probe, without = eager_model("train_next_frame_decoder=True"), eager_model()
    assert "probe" in changed_parts(with_probe)
    changed_parts(without)
    for name, value in weights(without).items():
        np.testing.assert_array_equal(weights(with_probe)[name], value)


def test_a_frozen_encoder_stays_exactly_as_it_was():
    assert not any("encoder" in part for part in changed_parts(eager_model("freeze_encoder=True")))


def test_pretraining_leaves_sac_alone_and_ends_by_copying_the_target_encoder():
    model = eager_model("initial_feature_step=2")
    assert changed_parts(model) == {"forward_encoder", "backward_encoder", *HEADS}
    assert "target_encoder" in changed_parts(model)
    state = weights(model)
    np.testing.assert_array_equal(state["target_encoder/dense/kernel"], state["forward_encoder/dense/kernel"])
    assert "critics" in changed_parts(model)


def test_targets_follow_at_the_first_sac_update_and_then_every_period():
    model = eager_model("initial_feature_step=1", "target_update_period=3")
    assert ["target_critics" in changed_parts(model) for _ in range(6)] == [False, True, False, False, True, False]


def test_copies_start_equal_and_the_rest_apart():
    state = weights(eager_model("critic_kernel_init=@tf.keras.initializers.HeNormal()"))
    assert not np.array_equal(state["agent/critics/0/joint/1/kernel"], state["agent/critics/1/joint/1/kernel"])
    np.testing.assert_array_equal(
        state["agent/critics/1/joint/1/kernel"], state["agent/target_critics/1/joint/1/kernel"]
    )
    kernel, backward = "forward_encoder/convs/0/kernel", "objectives/CEB/backward_encoder/convs/0/kernel"
    np.testing.assert_array_equal(state[kernel], state[backward])
    learned = weights(eager_model("enc_ema_tau=None"))
    assert not np.array_equal(learned[kernel], learned[backward])


gin.external_configurable(tf.keras.initializers.HeNormal, module="tf.keras.initializers")


def test_the_shared_pass_feeds_the_encoder_the_sum_of_both_gradients():
    gradients = {}
    for shared in (False, True):
        model = eager_model(f"shared_encoder_pass={shared}", "critic_learning_rate=0", "summarize_grads_and_vars=True")
        gradients |= model.learner.update(random_batch(model)).gradients
    name = "forward_encoder/convs/0/kernel"
    expected = gradients[f"critic/{name}"] + gradients[f"objectives/{name}"]
    np.testing.assert_allclose(gradients[f"encoder/{name}"], expected, rtol=1e-4, atol=1e-5)


@gin.configurable
class HeadWithKerasBatchNorm(network.Network):
    def __init__(self, input_spec, output_dim, name):
        super().__init__(input_spec, (), name)
        self.dense, self.norm = tf.keras.layers.Dense(output_dim), tf.keras.layers.BatchNormalization()

    def call(self, inputs, step_type=None, network_state=(), training=False):
        loc = self.norm(self.dense(tf.concat(inputs, -1)), training=training)
        return (loc, tf.ones_like(loc)), network_state


@pytest.mark.parametrize(
    "extra",
    [
        ["ceb_generative_ratio=0.5", "train_next_frame_decoder=True", "CEB.smooth_mode=bc", "use_tf_functions=False"],
        ["e_head_ctor=@HeadWithKerasBatchNorm", "b_head_ctor=@HeadWithKerasBatchNorm"],
    ],
)
def test_padded_rows_count_for_nothing_in_ceb(extra):
    padded, small = (tiny_model("initial_feature_step=5", f"batch_size={size}", *extra) for size in (8, 5))
    batch = random_batch(padded, whole=[1, 1, 1, 1, 1, 0, 0, 0])
    noise = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)
    padded.learner.noise = small.learner.noise = lambda name, shape: noise[: shape[0]]
    expected = small.learner.update(Batch(batch.row, **tf.nest.map_structure(lambda x: x[:5], batch.arrays()))).metrics
    assert padded.learner.update(batch).metrics == pytest.approx(expected, rel=2e-3, abs=1e-4)


def test_a_batch_with_one_whole_row_trains_sac_and_skips_ceb():
    changed = changed_parts(eager_model(), whole=[1, 0, 0, 0, 0, 0, 0, 0])
    assert {"critics", "actor", "backward_encoder"} <= changed
    assert not HEADS & changed


def test_noise_differs_by_step_name_and_seed_and_repeats_otherwise():
    def draws(seed):
        learner = eager_model(f"random_seed={seed}").learner
        draw = tf.function(lambda: [learner.noise(name, [1])[0] for name in ("z", "actor")])
        first = draw()
        learner.step.assign_add(1)
        return [float(value) for value in first + draw()]

    assert draws(0) == draws(0)
    assert len({*draws(0), *draws(1)}) == 8


@gin.configurable
def projection_of_tf_agents(action_spec):
    return tanh_normal_projection_network.TanhNormalProjectionNetwork(action_spec)


def test_a_projection_network_of_tf_agents_can_be_the_actors_last_layer():
    assert "actor" in changed_parts(eager_model("normal_proj_net=@projection_of_tf_agents"))


def test_soft_updates_cover_untrainable_variables_and_touch_a_shared_one_once():
    source, target = tf.Module(), tf.Module()
    source.a = source.b = tf.Variable(1.0)
    target.a = target.b = tf.Variable(0.0)
    source.mean, target.mean = tf.Variable(2.0, trainable=False), tf.Variable(0.0, trainable=False)
    variables.soft_update(source, target, 0.25)
    assert (target.a.numpy(), target.mean.numpy()) == (0.25, 0.5)


def test_extra_updates_train_actor_and_critics_on_stored_features_and_leave_the_encoder_alone():
    plain, extra = (eager_model("shared_encoder_pass=True", f"SacAgent.extra_updates={count}") for count in (0, 2))
    for model in (plain, extra):
        model.learner.update(random_batch(model))
    counts = {name: int(optimizer.count) for name, optimizer in extra.learner.optimizers.items()}
    assert counts == {"critic": 3, "actor": 3, "alpha": 1, "objectives": 1, "encoder": 1}
    differing = [name for name, value in weights(plain).items() if not np.array_equal(value, weights(extra)[name])]
    assert {name.split("/")[1] for name in differing} == {"actor", "critics", "target_critics"}


def test_recent_transitions_are_drawn_whole_from_the_last_sixteen_batches():
    model = eager_model("conv_feature_dim=1")
    recent, batch = RecentTransitions(model.policy.parts.context), random_batch(model)
    for number in range(1, 21):
        column = np.full(8, number, np.float32)
        recent.add(column[:, None], with_steps(batch, reward=2 * column, discount=3 * column), -column[:, None])
        drawn = [recent.sample(model.learner.noise, str(stream)) for stream in range(30)]
        features, _, reward, discount, following = (np.concatenate(field).ravel() for field in zip(*drawn))
        assert set(features) == set(range(max(1, number - 15), number + 1))
        np.testing.assert_array_equal([reward, discount, following], [2 * features, 3 * features, -features])


def test_each_optimiser_follows_its_own_schedule_and_clips_its_own_gradients():
    factors = {"critic": 2, "actor": 3, "alpha": 4, "feature": 5}
    schedules = (f"{name}_lr_schedule='0:{factor}:0'" for name, factor in factors.items())
    clips = ("gradient_clipping=1e-3", "feature_grad_clip=1e-4", "summarize_grads_and_vars=True")
    model = eager_model("shared_encoder_pass=True", *schedules, *clips)
    gradients = model.learner.update(random_batch(model)).gradients
    expected = {
        "critic": (2, 1e-3),
        "actor": (3, 1e-3),
        "alpha": (4, 1e-3),
        "objectives": (5, 1e-4),
        "encoder": (5, 1e-4),
    }
    for name, optimizer in model.learner.optimizers.items():
        largest = max(np.linalg.norm(each) for key, each in gradients.items() if key.startswith(name))
        assert (float(optimizer.learning_rate(1)) / 3e-4, largest) == pytest.approx(expected[name], rel=1e-4)


def test_the_agents_share_of_the_encoders_gradient_is_the_ratio_times_the_objectives():
    def encoders_gradient(*assignments):
        model = eager_model("shared_encoder_pass=True", "summarize_grads_and_vars=True", *assignments)
        return model.learner.update(random_batch(model)).gradients["encoder/forward_encoder/dense/kernel"]

    of_objectives = encoders_gradient("use_critic_grad=False")
    np.testing.assert_allclose(encoders_gradient("agent_gradient_ratio=0"), of_objectives, atol=1e-6)
    small, large = (encoders_gradient(f"agent_gradient_ratio={ratio}") - of_objectives for ratio in (1, 3))
    assert np.abs(small).max() > 1e-3
    np.testing.assert_allclose(large, 3 * small, atol=1e-5)


@gin.configurable
class StateReader(SacAgent):
    def improve(self, features, update):
        seen = {"x0": features, "x1": update.features("x1"), "target x1": update.target_features("x1")}
        update.log.metrics.update({name: each[0, -1] for name, each in seen.items()})


def test_each_views_feature_is_followed_by_that_views_state():
    model = tiny_model(
        "agent_ctor=@StateReader", "inputs=both", "learn_ceb=False", "use_tf_functions=False", state_size=1
    )
    batch = with_steps(random_batch(model), state=[[5, 7]] * 8)
    metrics = model.learner.update(batch).metrics
    assert [metrics[name] for name in ("x0", "x1", "target x1")] == [5, 7, 7]


@pytest.mark.parametrize(("assignments", "beta_2"), [([], 0.999), (["adam_beta_2=0.9"], 0.9)])
def test_adams_decay_reaches_every_optimiser_and_its_bias_correction(assignments, beta_2):
    model = eager_model("shared_encoder_pass=True", *assignments)
    before = weights(model)
    model.learner.update(random_batch(model))
    for optimizer in model.learner.optimizers.values():
        name = max(optimizer.first, key=lambda name: np.abs(optimizer.first[name]).max())
        gradient = optimizer.first[name].numpy() / 0.1
        np.testing.assert_allclose(optimizer.second[name], (1 - beta_2) * gradient**2, rtol=1e-3)
        # Whatever the decay, the first step is as long as the rate.
        assert np.abs(optimizer.targets()[name] - before[name]).max() == pytest.approx(3e-4, rel=0.01)
