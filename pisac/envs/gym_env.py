"""Gymnasium tasks from pixels."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import gin
import numpy as np
from PIL import Image

from pisac.config.values import Count
from pisac.envs import distractors, renderer
from pisac.envs.distractors import Distractor
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError, describe, suggest, users_line

_MOST_ACTIONS = 4096


def to_rgb(image: Any) -> np.ndarray:
    """uint8 [H, W, 3] from grey, RGB or RGBA, channels first or last, integers or floats from 0 to 1."""
    image = np.asarray(image)
    shape = image.shape
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim == 3 and image.shape[2] not in (1, 3, 4):
        image = np.moveaxis(image, 0, 2)
    if image.ndim != 3 or image.shape[2] not in (1, 3, 4):
        raise InputError(f"The environment's render() gave shape {shape}. It must give an image, such as (H, W, 3).")
    if image.dtype != np.uint8:
        top = 1 if image.dtype.kind == "f" else 255
        if not (image.min() >= 0 and image.max() <= top):
            raise InputError(f"The environment's render() gave {image.dtype} values outside 0 to {top}. Give uint8.")
        image = np.rint(image * (255 / top)).astype(np.uint8)
    return np.repeat(image, 3, axis=2) if image.shape[2] == 1 else image[..., :3]


def _image_in(observation: Any) -> np.ndarray:
    """The observation, or the first of its entries that is an image."""
    for entry in observation.values() if isinstance(observation, dict) else [observation]:
        if np.ndim(entry) in (2, 3) and sorted(np.shape(entry))[-2] > 4:
            return entry
    raise InputError("The environment has neither a render() that gives an image, nor an image as its observation.")


class GymSimulator:
    def __init__(self, environment: Any) -> None:
        self._environment = environment
        self._mujoco = getattr(environment.unwrapped, "mujoco_renderer", None)
        space = environment.action_space
        self.discrete = hasattr(space, "n")
        self.minimum = np.zeros(space.n) if self.discrete else space.low.ravel()
        self.maximum = np.ones(space.n) if self.discrete else space.high.ravel()

    def reset(self, seed: int) -> None:
        self._observation, _ = self._environment.reset(seed=seed)

    def step(self, action: np.ndarray) -> tuple[float, float, bool]:
        space = self._environment.action_space
        own = int(space.start + action.argmax()) if self.discrete else action.reshape(space.shape).astype(space.dtype)
        self._observation, reward, terminated, truncated, _ = self._environment.step(own)
        return float(reward), 0.0 if terminated else 1.0, bool(terminated or truncated)

    def state(self) -> dict[str, np.ndarray]:
        import gymnasium

        return {"observation": gymnasium.spaces.flatten(self._environment.observation_space, self._observation)}

    def render(self, height: int, width: int, distractors: Sequence[Distractor]) -> np.ndarray:
        image = None
        with contextlib.suppress(NotImplementedError), self._own_context():
            image = self._environment.render() if self._environment.render_mode else None
        picture = Image.fromarray(to_rgb(_image_in(self._observation) if image is None else image))
        return np.asarray(picture.resize((width, height), Image.Resampling.BOX))

    def close(self) -> None:
        with self._own_context() as viewer:
            if viewer:
                viewer.con.free()  # Left to the garbage collector, it would free another environment's textures.
            self._environment.close()

    @contextlib.contextmanager
    def _own_context(self) -> Iterator[Any]:
        """Gymnasium's MuJoCo viewer draws into whichever OpenGL context is current."""
        if viewer := self._mujoco and self._mujoco.viewer:
            viewer.make_context_current()
        try:
            yield viewer
        finally:
            if self._mujoco:
                renderer.release()


def _make(environment_id: str, options: dict[str, Any]) -> Any:
    import gymnasium

    # Gymnasium's own checker would reject the float and channel-first images that `to_rgb` converts.
    options = {"disable_env_checker": True} | options
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode")
            return gymnasium.make(environment_id, **{"render_mode": "rgb_array"} | options)
    except (TypeError, gymnasium.error.Error) as error:
        if "render_mode" not in str(error):
            raise
        return gymnasium.make(environment_id, **options)  # It may still have images as its observations.


@gin.configurable(module="pisac.gym_env", allowlist=["episode_length", "environment_kwargs"])
def load(
    environment_id: str,
    frame_shape: tuple[int, int, int] = (84, 84, 3),
    frame_stack: int = 3,
    action_repeat: int = 4,
    distractor: Any = None,
    seed: int = 0,
    episode_length: Count = 1000,
    environment_kwargs: dict | None = None,
    inputs: str = "pixels",
    distractor_strength: float = 1.0,
) -> PixelEnvironment:
    """A Gymnasium task as a tf-agents environment. A `frame_shape` that ends in 1 gives grayscale.

    Args:
        episode_length: The most frames in an episode. The task's own limit also holds.
        environment_kwargs: For `gymnasium.make`.
    """
    for variable, value in (
        ("SDL_VIDEODRIVER", "dummy"),
        ("SDL_AUDIODRIVER", "dummy"),
        ("PYGAME_HIDE_SUPPORT_PROMPT", "1"),
    ):
        os.environ.setdefault(variable, value)
    import gymnasium

    from pisac.envs import atari

    name = f"gym:{environment_id}"
    if frame_shape[2] not in (1, 3):
        raise InputError(f"frame_shape={frame_shape} must end in 1 (grayscale) or 3 (colour).")
    looks = distractors.make(distractor, distractor_strength)
    if unfit := distractors.need_a_scene(looks):
        raise InputError(f"The distractor '{unfit[0]}' needs a dm_control scene. {name} can take 'noise'.")
    renderer.limit_threads(plain=False)
    with contextlib.suppress(InputError):  # Most tasks need no OpenGL, but MuJoCo must learn of it before it loads.
        renderer.choose()
    try:
        make = atari.make if atari.is_game(environment_id) else _make
        environment = make(environment_id, environment_kwargs or {})
    except gymnasium.error.UnregisteredEnv:
        raise InputError(
            f"Gymnasium has no task '{environment_id}'. {suggest(environment_id, gymnasium.registry)}"
        ) from None
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(f"Cannot make {name}: {describe(error)}{users_line(error)}") from error
    space = environment.action_space
    continuous = isinstance(space, gymnasium.spaces.Box) and space.dtype.kind == "f"
    if not (continuous or isinstance(space, gymnasium.spaces.Discrete) and space.n <= _MOST_ACTIONS):
        raise InputError(
            f"{name}'s actions are {space}. Make them a Box of floats, or Discrete({_MOST_ACTIONS}) at most."
        )
    if continuous and not space.is_bounded():
        raise InputError(f"{name} has unbounded actions, {space}. Give its action_space finite bounds.")
    simulator = GymSimulator(environment)
    simulator.reset(seed)
    if inputs != "state":
        if hasattr(environment.unwrapped, "mujoco_renderer"):
            renderer.choose()
        simulator.render(*frame_shape[:2], ())
    frames = min(episode_length, environment.spec.max_episode_steps or episode_length)
    return PixelEnvironment(simulator, frame_shape, frame_stack, action_repeat, frames, looks, seed, inputs)
