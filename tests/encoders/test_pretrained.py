"""The frozen ResNet-18. Its real weights take a download, so only the slow test has those."""

import numpy as np
import pytest
from helpers import FIXTURES, QUICK_CONFIG, outputs, train
from tf_agents.trajectories import time_step

import pisac
from pisac.encoders import ResNet18, pretrained
from pisac.errors import InputError


@pytest.mark.slow
def test_the_maps_are_timms_own():
    """The fixture is `layer2`'s output for a random image, by timm 1.0.27 and PyTorch 2.13 in evaluation mode."""
    timm = np.load(FIXTURES / "timm_resnet18.npz")
    maps = pretrained.frozen_maps(pretrained.load_weights("timm/resnet18.a1_in1k"), timm["image"][None])
    np.testing.assert_allclose(maps[0], timm["maps"], rtol=0, atol=1e-4)


def test_a_run_embeds_no_image_twice_resumes_exactly_and_opens_on_pixels(resnet_weights, tmp_path, monkeypatch):
    embedded, embed = [], ResNet18._embed_anew
    monkeypatch.setattr(ResNet18, "_embed_anew", lambda self, image: embedded.append(image) or embed(self, image))
    settings = (f"ResNet18.weights={str(resnet_weights)!r}", "initial_feature_step=0")
    configs = (QUICK_CONFIG, "pretrained")
    whole = train(tmp_path / "whole", *settings, "num_frames=400", configs=configs)
    assert 0 < len(embedded) == len(set(embedded)) <= 21  # The bar has 20 places, and there is one blank image.
    for frames in (300, 400):
        parts = train(tmp_path / "parts", *settings, f"num_frames={frames}", configs=configs)
    assert [outputs(parts)[log] for log in ("train", "eval")] == [outputs(whole)[log] for log in ("train", "eval")]
    assert list(whole.glob("images/*_ceb_x0.png"))

    policy, step = pisac.load_policy(whole), {"reward": np.float32(0), "first": True}
    pixels = np.random.default_rng(0).integers(0, 256, (20, 20, 9), np.uint8)
    from_embeddings, _ = policy.act([step | {"pixels": pixels}], (), [np.random.default_rng(0)], explore=False)
    np.testing.assert_allclose(policy.action(time_step.restart(pixels)).action, from_embeddings["action"][0], atol=1e-4)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("image_aug_type=random_shifting", "none can be augmented"),
        ("train_next_frame_decoder=True", "decoders draw images"),
        ("frame_shape=(20, 20, 1)", "needs colour images"),
        (f"ResNet18.weights={str(FIXTURES)!r}", "no ResNet-18 in timm's format"),
    ],
)
def test_what_needs_pixels_in_the_batch_or_other_weights_is_refused(setting, message, resnet_weights, tmp_path):
    with pytest.raises(InputError, match=message):
        train(
            tmp_path / "run", f"ResNet18.weights={str(resnet_weights)!r}", setting, configs=(QUICK_CONFIG, "pretrained")
        )
