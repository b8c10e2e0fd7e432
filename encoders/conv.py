"""The convolutional encoder."""

from typing import Any, Literal

import gin
import tensorflow as tf
from tf_agents.networks import network

from pisac.config.values import Sizes
from pisac.encoders.frn import normalize_and_rectify, normalize_and_rectify_by_products
from pisac.encoders.precision import add_bias, bfloat16_is_native, conv2d, current_mode
from pisac.errors import InputError

# One layer's float32 output for a chunk of images: small enough to stay in the cache from one op to the next.
_CHUNK_BYTES = 2_000_000


class ConvFRN(tf.keras.layers.Layer):
    """The weights of one convolution and the FRN after it."""

    def __init__(self, size: int, channels: int, filters: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.kernel = self.add_weight("kernel", (size, size, channels, filters), initializer="glorot_uniform")
        self.bias = self.add_weight("bias", (filters,), initializer="zeros")
        self.gamma = self.add_weight("gamma", (filters,), initializer="ones")
        self.beta = self.add_weight("beta", (filters,), initializer="zeros")
        self.tau = self.add_weight("tau", (filters,), initializer="zeros")


@gin.configurable(module="pisac.encoders", denylist=["input_tensor_spec", "output_dim", "name"])
class FRNConv(network.Network):
    """uint8 images [B, H, W, C] -> convolutions with FRN -> dense -> layer norm -> features [B, output_dim].

    Args:
        filters: Channels of each convolution.
        strides: Stride of each.
        kernels: Kernel size of each.
        padding: Of all convolutions.
        output_tanh_activation: Ends with tanh.
    """

    def __init__(
        self,
        input_tensor_spec: tf.TensorSpec,
        output_dim: int = 50,
        filters: Sizes = (32, 32, 32, 32),
        strides: Sizes = (2, 1, 1, 1),
        kernels: Sizes = (3, 3, 3, 3),
        padding: Literal["valid", "same"] = "valid",
        output_tanh_activation: bool = False,
        name: str = "FRNConv",
    ) -> None:
        super().__init__(input_tensor_spec=input_tensor_spec, state_spec=(), name=name)
        if not len(filters) == len(strides) == len(kernels) > 0:
            raise InputError(
                f"FRNConv's filters {filters}, strides {strides} and kernels {kernels} need one entry per layer each."
            )
        self._padding = padding.upper()
        self._tanh = output_tanh_activation
        height, width, channels = input_tensor_spec.shape
        convs: list[ConvFRN] = []
        sizes = []
        for size, stride, count in zip(kernels, strides, filters):
            lost = size if padding == "valid" else 1
            height, width = (height - lost) // stride + 1, (width - lost) // stride + 1
            if min(height, width) < 1:
                raise InputError(
                    f"Images of {tuple(input_tensor_spec.shape[:2])} are too small for convolution {len(convs) + 1} of "
                    f"FRNConv (kernels {kernels}, strides {strides}). Enlarge frame_shape, or use fewer layers."
                )
            convs.append(ConvFRN(size, channels, count, stride))
            sizes.append(height * width * count)
            channels = count
        self.convs = convs
        self.activation_sizes = tuple(sizes)  # Values per image after each convolution.
        self.dense = tf.keras.layers.Dense(output_dim)
        self.norm = tf.keras.layers.LayerNormalization(epsilon=1e-5)

    def call(self, images: tf.Tensor, step_type: Any = None, network_state: Any = (), training: bool = False) -> Any:
        dtype, chunked = current_mode()
        layers = self._folded_weights()
        by_products = chunked and dtype == tf.bfloat16 and bfloat16_is_native()
        normalize = normalize_and_rectify_by_products if by_products else normalize_and_rectify

        def convolve(chunk: tf.Tensor) -> tf.Tensor:
            x = tf.cast(chunk, dtype)
            for conv, (kernel, bias, gamma, shift, tau) in zip(self.convs, layers):
                # Cast for each chunk, so that the chunks' gradients are summed in float32.
                x = conv2d(x, tf.cast(kernel, dtype), tf.cast(bias, dtype), conv.stride, self._padding)
                x = normalize(x, gamma, shift)
                if self._padding == "SAME" and conv is not self.convs[-1]:
                    x = add_bias(x, tf.cast(tau, dtype))
            return tf.reshape(tf.cast(x, tf.float32), [-1, self.activation_sizes[-1]]) + last_tau

        last = self.convs[-1]
        last_tau = tf.tile(last.tau, [self.activation_sizes[-1] // last.tau.shape[0]])
        batch = images.shape[0]
        rows = self._chunk_rows(batch) if chunked and batch else batch
        if rows == batch:
            maps = convolve(images)
        else:
            # Gathering whole rows of bytes is a plain copy; mapping over uint8 images themselves is ten times slower.
            chunks = tf.reshape(images, [batch // rows, -1])
            maps = tf.map_fn(
                lambda index: convolve(tf.reshape(tf.gather(chunks, index), [rows, *images.shape[1:]])),
                tf.range(batch // rows),
                fn_output_signature=tf.float32,
                parallel_iterations=tf.config.threading.get_inter_op_parallelism_threads() or None,
            )
        features = self.norm(self.dense(tf.reshape(maps, [-1, self.activation_sizes[-1]])))
        return tf.tanh(features) if self._tanh else features, network_state

    def _folded_weights(self) -> list[tuple[tf.Tensor, ...]]:
        """Per layer (kernel, bias, γ, β − τ, τ), with the 1/255 in the first kernel and each τ in the next bias.

        Zero padding would not carry τ, so with 'same' it stays out of the bias.
        """
        layers = []
        for before, conv in zip([None, *self.convs], self.convs):
            kernel, bias = conv.kernel, conv.bias
            if before is None:
                kernel = kernel / 255
            elif self._padding == "VALID":
                bias = bias + tf.reduce_sum(kernel * before.tau[:, None], axis=[0, 1, 2])
            folded = (kernel, bias, conv.gamma, conv.beta - conv.tau, conv.tau)
            layers.append(tuple(tf.convert_to_tensor(weight) for weight in folded))
        return layers

    def _chunk_rows(self, batch: int) -> int:
        most = max(1, _CHUNK_BYTES // (4 * max(self.activation_sizes)))
        return max(rows for rows in range(1, min(most, batch) + 1) if batch % rows == 0)
