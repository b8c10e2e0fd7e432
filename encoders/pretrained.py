"""The first stages of a frozen ImageNet ResNet-18 under a learned projection, as in PIE-G (Yuan et al., 2022)."""

import functools
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from pisac.encoders import layers
from pisac.errors import InputError, describe, require

WEIGHTS_FILE = "model.safetensors"
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # Of ImageNet's colours.
_BLOCK_STRIDES = {"layer1.0": 1, "layer1.1": 1, "layer2.0": 2, "layer2.1": 1}
_CACHED_IMAGES = 1024  # Enough for the stacks of all environments that play at one time.

Weights = dict[str, np.ndarray]


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name"])
class ResNet18(network.Network):
    """uint8 images [B, H, W, K·3] -> frozen maps of each image -> dense, layer norm and tanh -> [B, output_dim].

    The dense layer gets the newest image's maps, and the differences between neighbours. The network also takes the
    images' embeddings [B, K·E] in place of the images, which is how the replay spares it the frozen part.

    Args:
        weights: A model in timm's format: its name on the Hugging Face Hub, or a folder with its model.safetensors.
    """

    def __init__(
        self,
        input_tensor_spec: tf.TensorSpec,
        output_dim: int = 50,
        weights: str = "timm/resnet18.a1_in1k",
        name: str = "ResNet18",
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        height, width, channels = input_tensor_spec.shape
        self._image_shape, self._frame_stack = (height, width, 3), channels // 3
        self._frozen_maps = functools.partial(frozen_maps, load_weights(weights))
        self.embedding_size = -(-height // 8) * -(-width // 8) * 128
        self.projection = [layers.dense(output_dim), layers.LayerNorm(output_dim, "tanh")]
        self._embed_bytes = functools.lru_cache(_CACHED_IMAGES)(self._embed_anew)
        self._traced = functools.cache(lambda: tf.function(self._frozen_maps, autograph=False))

    def embed(self, image: np.ndarray) -> np.ndarray:
        """The frozen maps [E] of one image [H, W, 3]. Recent ones are kept, so acting and the replay share a pass."""
        return self._embed_bytes(image.tobytes())

    def _embed_anew(self, image: bytes) -> np.ndarray:
        return self._traced()(np.frombuffer(image, np.uint8).reshape(1, *self._image_shape)).numpy().ravel()

    def __call__(self, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if inputs.dtype == tf.float32:  # tf-agents would refuse embeddings, which do not fit the input's spec.
            return self._project(inputs), ()
        return super().__call__(inputs, *arguments, **options)

    def call(self, images: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        maps = [self._frozen_maps(image) for image in tf.split(images, self._frame_stack, axis=3)]
        embeddings = tf.concat([tf.reshape(each, [-1, self.embedding_size]) for each in maps], axis=1)
        return self._project(embeddings), network_state

    def _project(self, embeddings: tf.Tensor) -> tf.Tensor:
        size = self.embedding_size
        differences = embeddings[:, size:] - embeddings[:, :-size]
        return layers.apply(self.projection, tf.concat([differences, embeddings[:, -size:]], axis=1))


def frozen_maps(weights: Weights, images: tf.Tensor) -> tf.Tensor:
    """uint8 images [N, H, W, 3] -> the output of ResNet-18's `layer2`, [N, H/8, W/8, 128]."""

    def convolve(x: tf.Tensor, name: str, stride: int = 1) -> tf.Tensor:
        kernel = weights[f"{name}/kernel"]
        return tf.nn.bias_add(tf.nn.conv2d(_padded(x, len(kernel) // 2), kernel, stride, "VALID"), weights[name])

    x = (tf.cast(images, tf.float32) / 255 - _MEAN) / _DEVIATION
    x = tf.nn.relu(convolve(x, "conv1", 2))
    x = tf.nn.max_pool2d(_padded(x, 1), 3, 2, "VALID")
    for block, stride in _BLOCK_STRIDES.items():
        residual = convolve(tf.nn.relu(convolve(x, f"{block}.conv1", stride)), f"{block}.conv2")
        if stride > 1:
            x = convolve(x, f"{block}.downsample.0", stride)
        x = tf.nn.relu(x + residual)
    return x


def _padded(x: tf.Tensor, pixels: int) -> tf.Tensor:
    """Pads all sides alike, as PyTorch does. At a stride of 2, TensorFlow's 'SAME' would not."""
    return tf.pad(x, [[0, 0], [pixels, pixels], [pixels, pixels], [0, 0]])


def load_weights(source: str) -> Weights:
    """Each convolution's bias by its name, and its kernel by `NAME/kernel`, with its batch norm folded in."""
    safetensors = require("safetensors", "pretrained")
    folder = Path(source).expanduser()
    path = folder / WEIGHTS_FILE if folder.is_dir() else _download(source)
    norms = {"conv1": "bn1", "layer2.0.downsample.0": "layer2.0.downsample.1"}
    norms |= {f"{block}.conv{number}": f"{block}.bn{number}" for block in _BLOCK_STRIDES for number in (1, 2)}
    weights = {}
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if "layer1.0.conv3.weight" in file.keys():  # noqa: SIM118  (the file is no mapping)
                raise InputError(f"ResNet18.weights={source!r} is a deeper ResNet. Name a ResNet-18.")
            for name, norm in norms.items():
                gamma, beta, mean, variance = (
                    file.get_tensor(f"{norm}.{part}") for part in ("weight", "bias", "running_mean", "running_var")
                )
                scale = gamma / np.sqrt(variance + 1e-5)
                weights[f"{name}/kernel"] = file.get_tensor(f"{name}.weight").transpose(2, 3, 1, 0) * scale
                weights[name] = beta - mean * scale
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"ResNet18.weights: {path} is no ResNet-18 in timm's format ({error}).") from None
    return {name: values.astype(np.float32) for name, values in weights.items()}


@functools.cache
def _download(name: str) -> Path:
    hub = require("huggingface_hub", "pretrained")
    try:
        return Path(hub.hf_hub_download(name, WEIGHTS_FILE))
    except Exception as error:  # The hub raises errors of its own, and those of its HTTP client.
        raise InputError(
            f"ResNet18.weights={name!r} is no folder, and the Hugging Face Hub did not give it ({describe(error)}). "
            f"Check the name and the network, or name a folder that holds {WEIGHTS_FILE}."
        ) from None
