"""Makes a run's encoders, and starts them from another run's."""

import functools
import hashlib
from collections.abc import Callable

import tensorflow as tf
from tf_agents.networks import network

from pisac.agent import variables
from pisac.config.settings import Settings
from pisac.core.types import Spaces
from pisac.encoders import MLP
from pisac.errors import InputError
from pisac.storage import checkpoints, snapshots
from pisac.storage.run_dir import RunDir
from pisac.training import footprint


class Encoders:
    """Makes the forward encoder at once, and others on request."""

    def __init__(self, settings: Settings, spaces: Spaces, replay_steps: int | None) -> None:
        self._settings, self._replay_steps = settings, replay_steps
        height, width, channels = settings.image_shape
        self.input_spec = tf.TensorSpec((height, width, channels * settings.frame_stack), tf.uint8, "pixels")
        if settings.inputs == "state":
            self.input_spec = tf.TensorSpec([spaces.state_size], name="state")
        self._state_encoder = functools.partial(MLP, players=spaces.players or 1)
        self.sizes = (0, 0)  # The forward encoder's values per image, and its weights, where it tells them.
        self.feature_dim = 0
        self._made: list[network.Network] = []
        self.forward = self.make(learned=True)

    def make(self, ctor: Callable | None = None, learned: bool = False) -> network.Network:
        s, name = self._settings, f"encoder{len(self._made)}"
        ctor = self._state_encoder if s.inputs == "state" else ctor or s.e_ctor
        with variables.seeded(s.seed, name), variables.untrainable(s.freeze_encoder or not learned):
            encoder = ctor(self.input_spec, output_dim=s.conv_feature_dim if s.has_encoder else 0, name=name)
            if hasattr(encoder, "embed") and s.frame_shape[2] != 3:
                raise InputError(f"{type(encoder).__name__} needs colour images. Make frame_shape end in 3.")
            if not self._made and (activations := getattr(encoder, "activation_sizes", None)):
                self.sizes = sum(activations), activations[-1] * s.conv_feature_dim
                if self._replay_steps is not None:
                    footprint.check(footprint.estimate(s, self._replay_steps, *self.sizes))
            output = encoder.create_variables(self.input_spec)
        shape = tuple(getattr(output, "shape", ()))
        if len(shape) != 1 or (self._made and shape != (self.feature_dim,)):
            size = self.feature_dim or s.conv_feature_dim
            raise InputError(f"An encoder must return (features [B, output_dim={size}], state), not {output}.")
        self.feature_dim = shape[0]
        if not learned:
            source = variables.named(self.forward)
            if problem := variables.mismatch(variables.named(encoder), source):
                raise InputError(
                    f"An encoder that follows the forward one by soft updates must have its shape, but {problem}. "
                    "Make b_ctor the same as e_ctor, or set enc_ema_tau=None."
                )
            variables.assign(variables.named(encoder), source)
        self._made.append(encoder)
        return encoder

    def start_from(self, run: str) -> str:
        """Gives all encoders the weights of that run's forward encoder, and returns a hash of those."""
        try:
            weights = checkpoints.under("forward_encoder/", snapshots.read(RunDir(run))[1])
        except InputError as error:
            raise InputError(f"init_encoder_from: {error}") from None
        for encoder in self._made:
            if problem := variables.mismatch(variables.named(encoder), weights):
                raise InputError(
                    f"init_encoder_from={run!r} has another encoder: {problem}. "
                    "Use its frame_shape, frame_stack, conv_feature_dim and encoder settings."
                )
            variables.assign(variables.named(encoder), weights)
        return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()
