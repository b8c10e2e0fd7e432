"""Turns a simulator into a tf-agents environment of stacked images, and checks all that the simulator returns."""

import collections
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from PIL import Image
from tf_agents.environments import py_environment
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step as ts

from pisac.core import seeds
from pisac.core.types import Spaces
from pisac.envs.distractors import Distractor
from pisac.errors import InputError, RunFailed, suggest, warn

MAX_FAULTS_IN_A_ROW = 5
VIDEO_SIZE = 320
_MOST_BLANK_IMAGES = 20
_LARGEST_STATE = 4096


class SimulatorFault(Exception):
    """The simulation became unstable. The episode is over, but the next one may be fine."""


class Simulator(Protocol):
    """One task, a frame at a time."""

    minimum: np.ndarray  # Finite action bounds, [A].
    maximum: np.ndarray
    discrete: bool  # Then an action is one-hot.

    def reset(self, seed: int) -> None:
        """Starts an episode that depends on `seed` alone."""

    def step(self, action: np.ndarray) -> tuple[float, float, bool]:
        """(reward, discount, whether the episode is over)."""

    def render(self, height: int, width: int, distractors: Sequence[Distractor]) -> np.ndarray:
        """uint8 [height, width, 3]."""

    def state(self) -> dict[str, np.ndarray]:
        """What an agent that needs no pixels would observe."""

    def close(self) -> None: ...


def observation(inputs: str, pixels: Any, state: Any) -> Any:
    """What an agent with these `inputs` observes. It serves for specs too."""
    return {"pixels": pixels, "state": state, "both": {"pixels": pixels, "state": state}}[inputs]


def action_spec(spaces: Spaces) -> array_spec.BoundedArraySpec:
    """To tf-agents, a discrete action is a number from 0."""
    if spaces.discrete:
        return array_spec.BoundedArraySpec((), np.int32, 0, spaces.action_dim - 1, "action")
    bounds = spaces.action_minimum, spaces.action_maximum
    return array_spec.BoundedArraySpec((spaces.action_dim,), np.float32, *bounds, "action")


def is_last(step: ts.TimeStep) -> bool:
    """`step.is_last()`, many times faster."""
    return int(step.step_type) == int(ts.StepType.LAST)


class PixelEnvironment(py_environment.PyEnvironment):
    """Repeats each action, draws the last frame of the repeat, and stacks the latest images, oldest first.

    A time limit ends an episode with discount 1, and a true terminal with discount 0. With `inputs` of 'state' the
    observation is the simulator's own, and nothing is drawn. With 'both' it is a dict of 'pixels' and 'state'.
    """

    def __init__(
        self,
        simulator: Simulator,
        frame_shape: tuple[int, int, int],
        frame_stack: int,
        action_repeat: int,
        episode_length: int,
        distractors: Sequence[Distractor] = (),
        seed: int = 0,
        inputs: str = "pixels",
        state_keys: Sequence[str] | None = None,
    ) -> None:
        super().__init__(handle_auto_reset=True)
        self.simulator = simulator
        self.frame_shape = frame_shape
        self.episode_steps = -(-episode_length // action_repeat)
        self._action_repeat = action_repeat
        self._episode_length = episode_length
        self._distractors = distractors
        self._images: collections.deque[np.ndarray] = collections.deque(maxlen=frame_stack)
        self._frames = self._faults_in_a_row = self._blank_images = 0
        self.faults = 0
        self._inputs = inputs
        self._state_keys = () if inputs == "pixels" else self._choose_state_keys(state_keys, seed)
        self.state = self._read_state()
        stacked = (*frame_shape[:2], frame_shape[2] * frame_stack)
        self._observation_spec = observation(
            inputs,
            array_spec.BoundedArraySpec(stacked, np.uint8, 0, 255, "pixels"),
            array_spec.ArraySpec(self.state.shape, np.float32, "state"),
        )
        bounds = simulator.minimum.astype(np.float32), simulator.maximum.astype(np.float32)
        self.spaces = Spaces(*bounds, self.state.size, simulator.discrete)
        self.seed(seed)

    def _choose_state_keys(self, wanted: Sequence[str] | None, seed: int) -> Sequence[str]:
        self.simulator.reset(seed)
        state = self.simulator.state()
        for key in wanted or ():
            if key not in state:
                raise InputError(f"state_keys: this task has {', '.join(state)}, and no '{key}'. {suggest(key, state)}")
        keys = list(state) if wanted is None else wanted
        if not 0 < (size := sum(state[key].size for key in keys)) <= _LARGEST_STATE:
            raise InputError(
                f"inputs={self._inputs!r} needs a state of 1 to {_LARGEST_STATE:,} numbers, and this task's own "
                f"observation gives {size:,}. Set inputs='pixels'."
            )
        return keys

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> array_spec.BoundedArraySpec:
        return action_spec(self.spaces)

    def seed(self, seed: int) -> None:
        """The episodes from the next reset on depend on `seed` alone."""
        self._seed, self._resets = seed, 0

    @property
    def image(self) -> np.ndarray:
        """The newest image of the observation."""
        return self._images[-1]

    def render(self, mode: str = "rgb_array", size: tuple[int, int] | None = None) -> np.ndarray:
        """The scene in colour, at the frame's size or at any up to VIDEO_SIZE."""
        for distractor in self._distractors:
            distractor.frame = self._frames
        image = self.simulator.render(*(size or self.frame_shape[:2]), self._distractors)
        blank = (image[0] == image[0, 0]).all() and (image == image[0]).all()
        self._blank_images = self._blank_images + 1 if blank else 0
        if self._blank_images == _MOST_BLANK_IMAGES:
            warn("The environment draws blank images, which teach nothing. Check its camera and its render().")
        for distractor in self._distractors:
            edited = distractor.edit_image(image)
            if (np.shape(edited), getattr(edited, "dtype", None)) != (image.shape, np.uint8):
                raise InputError(f"{type(distractor).__name__}.edit_image must give uint8 of the shape that it gets.")
            image = edited
        return image

    def begin_step(self, action: np.ndarray) -> None:
        """Announces the next `step`, on which an environment in a worker starts at once."""

    def fast_forward(self, actions: np.ndarray) -> list[ts.TimeStep]:
        """Plays `actions` until the episode ends, drawing only the images that stay in the stack."""
        steps = []
        for remaining, action in zip(range(len(actions), 0, -1), actions):
            self._current_time_step = self._step(action, draw=remaining <= len(self._images))
            steps.append(self._current_time_step)
            if steps[-1].is_last():
                break
        return steps

    def close(self) -> None:
        self.simulator.close()

    def should_reset(self, current_time_step: ts.TimeStep) -> bool:
        return is_last(current_time_step)

    def _reset(self) -> ts.TimeStep:
        while True:
            seed = seeds.derive(self._seed, self._resets)
            self._resets += 1
            try:
                self.simulator.reset(seed)
                break
            except SimulatorFault as fault:
                self._count(fault)
        self._frames = 0
        for distractor in self._distractors:
            distractor.seed = seed
        self._images.extend([self._draw()] * (self._images.maxlen or 1))
        self.state = self._read_state()
        return self._time_step(ts.StepType.FIRST, 0.0, 1.0)

    def _step(self, action: np.ndarray, draw: bool = True) -> ts.TimeStep:
        if not np.isfinite(action).all():
            raise RunFailed(f"The policy gave the action {action}.")
        if self.spaces.discrete and np.ndim(action) == 0:
            action = np.eye(self.spaces.action_dim)[action]
        action = np.clip(action, self.simulator.minimum, self.simulator.maximum)
        total, discount, last = 0.0, 1.0, False
        try:
            for _ in range(self._action_repeat):
                reward, frame_discount, last = self.simulator.step(action)
                total, discount = total + reward, discount * frame_discount
                self._frames += 1
                if last := last or self._frames >= self._episode_length:
                    self._faults_in_a_row = 0
                    break
            self._images.append(self._draw() if draw else self.image)
            self.state = self._read_state()
        except SimulatorFault as fault:
            self._count(fault)
            self._images.append(self.image)  # The broken state is not worth drawing.
            last = True
        return self._time_step(ts.StepType.LAST if last else ts.StepType.MID, total, discount)

    def _count(self, fault: SimulatorFault) -> None:
        self.faults += 1
        self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise RunFailed(f"The physics became unstable in {self._faults_in_a_row} episodes in a row: {fault}")
        warn("The physics became unstable, which ends an episode as a time limit does. See Train/PhysicsFaults.")

    def _draw(self) -> np.ndarray:
        if self._inputs == "state":
            return np.zeros((0, 0, self.frame_shape[2]), np.uint8)
        image = self.render()
        # Pillow's weights are .299, .587 and .114.
        return np.asarray(Image.fromarray(image).convert("L"))[..., None] if self.frame_shape[2] == 1 else image

    def _read_state(self) -> np.ndarray:
        state = self.simulator.state() if self._state_keys else {}
        return np.concatenate([[], *(state[key] for key in self._state_keys)]).astype(np.float32)

    def _time_step(self, step_type: np.ndarray, reward: float, discount: float) -> ts.TimeStep:
        where = f"at frame {self._frames} of an episode"
        if not abs(reward) <= np.finfo(np.float32).max:
            raise RunFailed(f"The environment gave a reward of {reward} {where}.")
        if not 0 <= discount <= 1:
            raise RunFailed(f"The environment gave a discount of {discount} {where}.")
        if not np.isfinite(self.state).all():
            raise RunFailed(f"The environment gave a state that is not finite {where}.")
        observed = observation(self._inputs, np.concatenate(self._images, axis=-1), self.state)
        return ts.TimeStep(step_type, np.asarray(reward, np.float32), np.asarray(discount, np.float32), observed)
