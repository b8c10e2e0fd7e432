"""How the update is fed to devices. Two logical CPUs stand in for two cards."""

import pytest
from helpers import random_batch, tiny_config, tiny_model

from pisac.errors import InputError
from pisac.training import footprint


def test_two_devices_give_one_devices_losses_and_gradients():
    settings = ("shared_encoder_pass=True", "enc_ema_tau=None", "CEB.smooth_mode=None")
    one, two = (tiny_model(*settings, f"num_devices={count}") for count in (1, 2))
    for number in range(3):
        batch = random_batch(one, number, whole=[1, 1, 1, 1, 1, 0, 1, 0])
        assert dict(two.learner.update(batch).metrics) == pytest.approx(dict(one.learner.update(batch).metrics), 1e-3)
    operations = two.learner.graph(with_agent=True, with_objectives=True).traced.graph.get_operations()
    for kind in ("Conv2D", "Conv2DBackpropFilter"):
        assert {op.device[-5:] for op in operations if op.type == kind} == {"CPU:0", "CPU:1"}


@pytest.mark.parametrize(("count", "message"), [(3, "batch_size that it divides"), (4, "TensorFlow has 2")])
def test_devices_that_cannot_share_the_batch_are_refused(count, message):
    with pytest.raises(InputError, match=message):
        tiny_model(f"num_devices={count}", "learn_ceb=False")


@pytest.mark.parametrize(
    ("choice", "free", "expected"),
    [("auto", None, False), ("auto", 5e9, True), ("auto", 3e9, False), ("host", 5e9, False), ("device", 3.5e9, True)],
)
def test_the_replay_goes_on_a_card_that_has_room(choice, free, expected):
    with tiny_config(f"replay_device={choice}", "frame_shape=(84, 84, 3)") as config:
        needs = footprint.estimate(config.settings, 100_000)  # 2.1 GB, and 1 GB of libraries.
        assert footprint.replay_goes_on_device(config.settings, needs, free) == expected
        with pytest.raises(InputError, match="GB of GPU memory, and there are 0.5 GB"):
            footprint.replay_goes_on_device(config.settings, needs, 0.5e9)
