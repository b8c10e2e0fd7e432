"""Gymnasium tasks from pixels."""

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import gin
import gymnasium
import numpy as np

from pisac.config.settings import LONGEST_EPISODE
from pisac.config.values import Count
from pisac.core.types import Field, Step
from pisac.envs import atari, distractors, gym_fields, gym_tasks, observations, renderer
from pisac.envs.distractors import Distractor
from pisac.envs.pixels import PixelEnvironment
from pisac.envs.simulator import Simulator
from pisac.errors import InputError

_MOST_ACTIONS = 4096


class GymSimulator(Simulator):
    """A Gymnasium task. Its image is made of the observation's `image_keys`, or without any by its `render()`."""

    def __init__(
        self, environment: Any, image_keys: Sequence[str], state_keys: Sequence[str], image_size: tuple[int, int]
    ) -> None:
        self._environment, self.image_keys, self._state_keys = environment, image_keys, state_keys
        self._image_size = image_size
        self._mujoco = gym_tasks.mujoco_renderer(environment)
        self.is_atari = atari.is_game(environment)
        space = environment.action_space
        if isinstance(space, gymnasium.spaces.Box):
            self.minimum, self.maximum = space.low.ravel(), space.high.ravel()
        else:
            options = np.ravel(_options(space))
            self.minimum, self.maximum, self.choices = np.zeros(options.sum()), np.ones(options.sum()), len(options)

    def find_fields(self, seed: int) -> None:
        """Takes one step to see what the task reports, since Gymnasium has no space for `info`."""
        self.reset(seed)
        observed = self.observe()
        self.fields = {name: Field(value.shape, value.dtype.name, observed=True) for name, value in observed.items()}
        self.step((self.minimum + self.maximum) / 2 + (observed.get("legal", 0) if self.choices else 0))
        self.fields |= {name: Field(value.shape) for name, value in gym_fields.of_info(self._info, observed).items()}
        state_fields = [gym_fields.name_of(key, "observation") for key in self._state_keys]
        self.state_fields = state_fields if set(state_fields) <= observed.keys() else ()
        self.reset(seed)

    def reset(self, seed: int) -> None:
        self._observation, self._info = self._environment.reset(seed=seed)

    def step(self, action: np.ndarray) -> Step:
        space = self._environment.action_space
        if self.choices:
            action = space.start + action.reshape(*space.shape, -1).argmax(axis=-1)
        own = action.reshape(space.shape).astype(space.dtype) if space.shape or not self.choices else int(action)
        self._observation, reward, terminated, truncated, self._info = self._environment.step(own)
        ends_return = terminated or (self.is_atari and self._info.get("life_lost"))
        step = {"reward": float(reward), "discount": float(not ends_return), "last": terminated or truncated}
        observed = [name for name, field in self.fields.items() if field.observed]
        for name, value in gym_fields.of_info(self._info, observed).items():
            # One that is no field, such as a success that comes only at the end, still counts in the logs.
            if name not in self.fields or value.shape == self.fields[name].shape:
                step[name] = value
        return step

    def observe(self) -> Step:
        fields = gym_fields.of_observation(self._environment.observation_space, self._observation, self._image_size)
        mask = fields.get("action_mask", self._info.get("action_mask"))
        if self.choices and (mask is not None or "legal" in self.fields):
            fields["legal"] = np.resize(np.float32(1 if mask is None else mask), self.minimum.shape)
        return fields

    def _entries(self) -> dict[str, tuple[Any, Any]]:
        return observations.entries(self._environment.observation_space, self._observation)

    def state(self) -> dict[str, np.ndarray]:
        entries = self._entries()
        return {key: gymnasium.spaces.flatten(*entries[key]) for key in self._state_keys}

    def render(self, height: int, width: int, distractors: Sequence[Distractor]) -> np.ndarray:
        keys = self.image_keys
        if not keys:
            with contextlib.suppress(NotImplementedError), self._own_context():
                if self._environment.render_mode and (image := self._environment.render()) is not None:
                    return observations.tile([observations.to_rgb(image, "The task's render()")], height, width)
            keys = [name for name, (space, _) in self._entries().items() if observations.is_image(space)][:1]
        if not keys:
            raise InputError(
                "The task has neither a render() that gives an image, nor an image in its observation. "
                "Add --config state to learn from its numbers."
            )
        entries = self._entries()
        pictures = [plane for key in keys for plane in observations.planes(entries[key][1], key, entries[key][0])]
        return observations.tile(pictures, height, width)

    def close(self) -> None:
        with self._own_context() as viewer:
            if viewer:
                viewer.con.free()  # Left to the garbage collector, it would free another environment's textures.
            self._environment.close()
        gym_tasks.draw_without_a_screen()  # Closing one task may stop pygame for all.

    @contextlib.contextmanager
    def _own_context(self) -> Iterator[Any]:
        """Makes the OpenGL context of Gymnasium's MuJoCo viewer current, which it does not do itself."""
        if viewer := self._mujoco and self._mujoco.viewer:
            viewer.make_context_current()
        try:
            yield viewer
        finally:
            if self._mujoco:
                renderer.release()


def _options(space: Any) -> Any:
    """How many options each choice of a discrete space has. None for another kind of space."""
    if isinstance(space, gymnasium.spaces.MultiDiscrete):
        return space.nvec
    return space.n if isinstance(space, gymnasium.spaces.Discrete) else None


def _check_actions(name: str, space: Any) -> None:
    options = _options(space)
    if isinstance(space, gymnasium.spaces.Box) and space.dtype.kind == "f":
        if not space.is_bounded():
            raise InputError(f"{name} has unbounded actions, {space}. Give its action_space finite bounds.")
    elif options is None or np.ptp(options) or np.sum(options) > _MOST_ACTIONS:
        raise InputError(
            f"{name}'s actions are {space}. Make them a Box of floats, Discrete({_MOST_ACTIONS}) at most, or a "
            "MultiDiscrete whose choices are equally many."
        )


_FROM_TRAIN_EVAL = "environment_id family frame_shape frame_stack action_repeat distractor seed inputs"


@gin.configurable(module="pisac.gym_env", denylist=[*_FROM_TRAIN_EVAL.split(), "distractor_strength"])
def load(
    environment_id: str,
    frame_shape: tuple[int, int, int] = (84, 84, 3),
    frame_stack: int = 3,
    action_repeat: int = 4,
    distractor: Any = None,
    seed: int = 0,
    episode_length: Count | None = None,
    environment_kwargs: dict | None = None,
    inputs: str = "pixels",
    distractor_strength: float = 1.0,
    observation_keys: tuple[str, ...] | None = None,
    always_render: bool = False,
    num_actions: Count | None = None,
    atari_100k: bool = False,
    camera: dict | None = None,
    family: str = "gym",
) -> PixelEnvironment:
    """A Gymnasium task as a tf-agents environment. A `frame_shape` that ends in 1 gives grayscale.

    Args:
        episode_length: The most frames in an episode. None is the task's own limit, or 108,000 if it states none.
        environment_kwargs: For `gymnasium.make`, or for a PettingZoo module's constructor.
        observation_keys: The entries of a Dict or Tuple observation that the agent gets. None is all.
        always_render: Shows the agent `render()`, even if the task observes images. Those then count as numbers.
        num_actions: Keeps only the first so many of a Discrete space's actions.
        atari_100k: On Atari, no action sticks, a lost life has discount 0, and FIRE is pressed after 1,000 idle frames.
        camera: Moves a MuJoCo task's free camera, by its `distance`, `elevation`, `azimuth` and `lookat`.
    """
    name = f"{family}:{environment_id}"
    if frame_shape[2] not in (1, 3):
        raise InputError(f"frame_shape={frame_shape} must end in 1 (grayscale) or 3 (colour).")
    looks = distractors.make(distractor, distractor_strength)
    if unfit := distractors.need_a_scene(looks):
        raise InputError(f"The distractor '{unfit[0]}' needs a dm_control scene. {name} can take 'noise'.")
    renderer.limit_threads(plain=False)
    with contextlib.suppress(InputError):  # Most tasks need no OpenGL, but MuJoCo must learn of it before it loads.
        renderer.choose()
    environment = gym_tasks.make(family, environment_id, environment_kwargs or {}, atari_100k)
    if str(environment.spec.entry_point).startswith("minigrid") and inputs != "state" and not always_render:
        # Its own 'image' is a grid of codes. This draws the same view.
        environment = importlib.import_module("minigrid.wrappers").RGBImgPartialObsWrapper(environment)
    if camera:
        viewer = gym_tasks.mujoco_renderer(environment)
        if not viewer or camera.keys() - {"distance", "elevation", "azimuth", "lookat"}:
            raise InputError(f"camera={camera} needs a MuJoCo task, and takes distance, elevation, azimuth and lookat.")
        viewer.default_cam_config = (viewer.default_cam_config or {}) | camera
    space = environment.action_space
    if num_actions:
        if num_actions > getattr(space, "n", 0):
            raise InputError(f"num_actions={num_actions} needs as many Discrete actions, and {name} has {space}.")
        environment.action_space = gymnasium.spaces.Discrete(num_actions, start=space.start)
    _check_actions(name, environment.action_space)
    keys = observations.choose(environment.observation_space, observation_keys, inputs, always_render)
    simulator = GymSimulator(environment, *keys, frame_shape[:2])
    simulator.find_fields(seed)
    if inputs != "state":
        if gym_tasks.mujoco_renderer(environment):
            renderer.choose()
        simulator.render(*frame_shape[:2], ())
    limits = [limit for limit in (episode_length, environment.spec.max_episode_steps) if limit]
    frames = min(limits, default=LONGEST_EPISODE)
    return PixelEnvironment(simulator, frame_shape, frame_stack, action_repeat, frames, looks, seed, inputs)
