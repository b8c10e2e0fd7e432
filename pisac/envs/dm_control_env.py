"""Control Suite tasks, and users' own dm_control tasks, from pixels."""

from collections.abc import Sequence
from typing import Annotated, Any

import gin
import numpy as np
from absl import logging
from PIL import Image

from pisac import seeds
from pisac.config import tasks
from pisac.config.values import Count, Function, Rule, Whole
from pisac.core.types import Field, Step
from pisac.envs import distractors, renderer
from pisac.envs.distractors import Distractor
from pisac.envs.pixels import VIDEO_SIZE, PixelEnvironment
from pisac.envs.simulator import Simulator, SimulatorFault
from pisac.errors import InputError

_SUITE_EPISODE_FRAMES = 1000
_PLAIN = {"shadow": False, "reflection": False}
# What each render_quality changes in MuJoCo's `model.vis.quality`. A small image's cost is mostly vertices.
VISUAL_QUALITY = {
    "full": {},
    "plain": {"offsamples": 0, "shadowsize": 0},
    "coarse": {"offsamples": 0, "shadowsize": 0, "numslices": 10, "numstacks": 6, "numquads": 1},
}
_UNBOUNDED = 1e9  # dm_control gives an actuator without limits bounds of ±1e10.

# MuJoCo warns of this attribute of the suite's cheetah, which no user can change.
logging.get_absl_logger().addFilter(lambda record: "'settotalmass' is deprecated" not in record.getMessage())


class ControlSimulator(Simulator):
    """A dm_control environment, seen through one of its cameras. A frame past one of the `joint_limits` costs 1."""

    def __init__(
        self,
        environment: Any,
        camera_id: int | str,
        quality: str,
        supersample: int,
        size: tuple[int, int],
        joint_limits: dict[str, float],
    ) -> None:
        from dm_control.rl import control

        self._environment, self._physics_error = environment, control.PhysicsError
        self._camera_id, self._quality, self._supersample, self._size = camera_id, quality, supersample, size
        self._joint_limits, self.fields = joint_limits, {"cost": Field()} if joint_limits else {}
        self._physics: Any = None
        self._cameras: dict[tuple[int, int], Any] = {}
        spec = environment.action_spec()
        low, high = (np.broadcast_to(getattr(spec, name, np.inf), spec.shape) for name in ("minimum", "maximum"))
        unbounded = np.maximum(np.abs(low), np.abs(high)) >= _UNBOUNDED
        self.minimum, self.maximum = np.where(unbounded, -1.0, low), np.where(unbounded, 1.0, high)
        self._adopt_physics()

    def _adopt_physics(self) -> None:
        """Sets up drawing. A Composer task may bring new physics with each episode."""
        if self._physics is self._environment.physics:
            return
        self._physics, self._cameras = self._environment.physics, {}
        visual = self._physics.model.vis
        visual.global_.offheight = max(VIDEO_SIZE, self._size[0] * self._supersample)
        visual.global_.offwidth = max(VIDEO_SIZE, self._size[1] * self._supersample)
        for name, value in VISUAL_QUALITY[self._quality].items():
            setattr(visual.quality, name, value)

    def reset(self, seed: int) -> None:
        generator = getattr(self._environment, "random_state", None) or getattr(self._environment.task, "random", None)
        if generator is not None:
            generator.seed(seed)
        try:
            self._observation = self._environment.reset().observation
        except self._physics_error as error:
            raise SimulatorFault(error) from error
        self._adopt_physics()
        renderer.release()  # Some tasks upload their terrain in a reset.

    def step(self, action: np.ndarray) -> Step:
        try:
            step = self._environment.step(action)
        except self._physics_error as error:
            raise SimulatorFault(error) from error
        self._observation = step.observation
        outcome = {"reward": float(step.reward), "discount": float(step.discount), "last": step.last()}
        if self._joint_limits:
            positions = self._physics.named.data.qpos
            outcome["cost"] = float(any(abs(positions[name]).max() > most for name, most in self._joint_limits.items()))
        return outcome

    def state(self) -> dict[str, np.ndarray]:
        return {name: np.ravel(value).astype(np.float64) for name, value in self._observation.items()}

    def render(self, height: int, width: int, distractors: Sequence[Distractor]) -> np.ndarray:
        factor = self._supersample if (height, width) == self._size else 1
        self._distractors = distractors
        camera = self._camera(height * factor, width * factor)
        flags = None if self._quality == "full" else _PLAIN
        image = camera.render(render_flag_overrides=flags).copy()  # It reuses its buffer.
        for distractor in distractors:
            backdrop: Any = distractor.backdrop(*image.shape[:2])
            if backdrop is not None:
                if distractor.strength < 1:
                    blend = image + distractor.strength * (backdrop - image.astype(np.float32))
                    backdrop = np.rint(blend).astype(np.uint8)
                behind = self._sky_and_floor(camera).repeat(3, axis=1).reshape(image.shape)
                image = np.where(behind, backdrop, image)
        renderer.release()
        return image if factor == 1 else np.asarray(Image.fromarray(image).reduce(factor))

    def _sky_and_floor(self, camera: Any) -> np.ndarray:
        """A mask [H, W] of the sky and the floor, from a rendering in which each object has its number plus 1."""
        import mujoco

        colours = camera.render(render_flag_overrides=_PLAIN | {"segment": True, "idcolor": True, "skybox": False})
        numbers = colours[..., :2].view("<u2")[..., 0]
        behind = numbers == 0
        for geom in camera.scene.geoms:
            if geom.type == mujoco.mjtGeom.mjGEOM_PLANE:
                behind |= numbers == geom.segid + 1
        return behind

    def _camera(self, height: int, width: int) -> Any:
        """The camera of that size. Each is kept, since making one costs more than drawing with it."""
        from dm_control import mujoco

        if (height, width) not in self._cameras:
            camera_id = self._camera_id if self._physics.model.ncam else -1  # -1 is MuJoCo's free camera.
            self._cameras[height, width] = mujoco.Camera(
                self._physics, height, width, camera_id, scene_callback=self._edit_scene
            )
        return self._cameras[height, width]

    def _edit_scene(self, physics: Any, scene: Any) -> None:
        for distractor in self._distractors:
            distractor.edit_scene(scene, physics.model.stat.extent)

    def close(self) -> None:
        self._cameras.clear()
        self._physics.free()
        renderer.release()


def camera_of(domain_name: str) -> int:
    return 2 if domain_name == "quadruped" else 0


_FROM_TRAIN_EVAL = "domain_name task_name frame_shape frame_stack action_repeat render_quality distractor seed inputs"


@gin.configurable(module="pisac.dm_control_env", denylist=[*_FROM_TRAIN_EVAL.split(), "distractor_strength"])
def load(
    domain_name: str,
    task_name: str,
    frame_shape: tuple[int, int, int] = (84, 84, 3),
    frame_stack: int = 3,
    action_repeat: int = 4,
    render_quality: str = "full",
    distractor: Any = None,
    seed: int = 0,
    grayscale: bool = False,
    episode_length: Count = _SUITE_EPISODE_FRAMES,
    supersample: Annotated[int, Rule("from 1 to 8", lambda value: 1 <= value <= 8)] = 1,
    task_kwargs: dict | None = None,
    environment_kwargs: dict | None = None,
    visualize_reward: bool = False,
    env_load_fn: Function | None = None,
    camera_id: Whole | str | None = None,
    state_keys: tuple[str, ...] | None = None,
    inputs: str = "pixels",
    distractor_strength: float = 1.0,
    joint_limits: dict | None = None,
) -> PixelEnvironment:
    """A dm_control task as a tf-agents environment. Actuators without limits get bounds of ±1.

    Args:
        grayscale: One channel per image. `frame_shape` must end in 1.
        episode_length: The most frames in an episode.
        supersample: Draws this many times larger and averages down, so that small images keep thin objects.
        task_kwargs: For the task's constructor.
        environment_kwargs: For dm_control's `Environment`.
        visualize_reward: Colours objects by the reward.
        env_load_fn: Called like `dm_control.suite.load`, which None stands for.
        camera_id: A camera's number or name. None is the first, and the quadruped's third.
        state_keys: The entries of the task's observation that `inputs` of 'state' or 'both' take. None takes all.
        joint_limits: By joint, such as `{'slider': 0.75}`, how far from 0 it may be. A frame past that costs 1.
    """
    if frame_shape[2] != (1 if grayscale else 3):
        raise InputError(
            f"frame_shape={frame_shape} does not fit dm_control_env.load.grayscale={grayscale}. "
            "Grayscale images have 1 channel, and colour images 3."
        )
    if "random" in (task_kwargs or {}):
        raise InputError("task_kwargs may not hold 'random': each episode is seeded from random_seed. Set that.")
    if env_load_fn is None and f"{domain_name}-{task_name}" not in tasks.SUITE_TASKS:
        raise tasks.unknown_task(f"{domain_name}-{task_name}")
    renderer.limit_threads(render_quality != "full")
    renderer.choose()
    from dm_control import suite

    task_defaults: dict[str, Any] = {"random": seeds.derive(seed, "model")}
    if env_load_fn is None and episode_length > _SUITE_EPISODE_FRAMES:
        task_defaults["time_limit"] = float("inf")
    environment = (env_load_fn or suite.load)(
        domain_name,
        task_name,
        task_kwargs=task_defaults | (task_kwargs or {}),
        environment_kwargs=environment_kwargs,
        visualize_reward=visualize_reward,
    )
    model = environment.physics.model
    cameras = [model.id2name(number, "camera") for number in range(model.ncam)]
    if camera_id not in (None, *range(len(cameras)), *cameras):
        raise InputError(f"camera_id={camera_id!r} is none of this task's cameras: {dict(enumerate(cameras))}.")
    joints = [model.id2name(number, "joint") for number in range(model.njnt)]
    for joint, limit in (joint_limits or {}).items():
        if joint not in joints or not isinstance(limit, int | float):
            raise InputError(
                f"joint_limits needs a number for some of this task's joints, {joints}, not {joint_limits}."
            )
    camera = camera_of(domain_name) if camera_id is None else camera_id
    simulator = ControlSimulator(environment, camera, render_quality, supersample, frame_shape[:2], joint_limits or {})
    looks = distractors.make(distractor, distractor_strength)
    return PixelEnvironment(
        simulator, frame_shape, frame_stack, action_repeat, episode_length, looks, seed, inputs, state_keys
    )
