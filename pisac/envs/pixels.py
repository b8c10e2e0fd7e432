"""Turns a simulator into a tf-agents environment of stacked images."""

import collections
from typing import Protocol

import numpy as np
from PIL import Image
from tf_agents.environments import py_environment
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step as ts

from pisac import seeds
from pisac.envs.distractors import Distractor
from pisac.errors import RunFailed

MAX_FAULTS_IN_A_ROW = 5
VIDEO_SIZE = 320


class SimulatorFault(Exception):
    """The simulation became unstable. The episode is over, but the next one may be fine."""


class Simulator(Protocol):
    """One task, a frame at a time."""

    minimum: np.ndarray  # Finite action bounds, [A].
    maximum: np.ndarray

    def reset(self, seed: int) -> None:
        """Starts an episode that depends on `seed` alone."""

    def step(self, action: np.ndarray) -> tuple[float, float, bool]:
        """(reward, discount, whether the episode is over)."""

    def render(self, height: int, width: int, distractor: Distractor) -> np.ndarray:
        """uint8 [height, width, 3]."""

    def state(self) -> dict[str, np.ndarray]:
        """What an agent that needs no pixels would observe."""

    def close(self) -> None: ...


class PixelEnvironment(py_environment.PyEnvironment):
    """Repeats each action, draws the last frame of the repeat, and stacks the latest images, oldest first.

    A time limit ends an episode with discount 1, and a true terminal with discount 0.
    """

    def __init__(
        self,
        simulator: Simulator,
        frame_shape: tuple[int, int, int],
        frame_stack: int,
        action_repeat: int,
        episode_length: int,
        distractor: str | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(handle_auto_reset=True)
        self.simulator = simulator
        self.frame_shape = frame_shape
        self.episode_steps = -(-episode_length // action_repeat)
        self._action_repeat = action_repeat
        self._episode_length = episode_length
        self._distractor = Distractor(distractor, seed)
        self._images: collections.deque[np.ndarray] = collections.deque(maxlen=frame_stack)
        self._frames = self._faults = 0
        stacked = (*frame_shape[:2], frame_shape[2] * frame_stack)
        self._observation_spec = array_spec.BoundedArraySpec(stacked, np.uint8, 0, 255, "pixels")
        self._action_spec = array_spec.BoundedArraySpec(
            simulator.minimum.shape, np.float32, simulator.minimum, simulator.maximum, "action"
        )
        self.seed(seed)

    def observation_spec(self) -> array_spec.BoundedArraySpec:
        return self._observation_spec

    def action_spec(self) -> array_spec.BoundedArraySpec:
        return self._action_spec

    def seed(self, seed: int) -> None:
        """The episodes from the next reset on depend on `seed` alone."""
        self._seed, self._resets = seed, 0

    @property
    def image(self) -> np.ndarray:
        """The newest image of the observation."""
        return self._images[-1]

    def render(self, mode: str = "rgb_array", size: tuple[int, int] | None = None) -> np.ndarray:
        """The scene in colour, at the frame's size or at any up to VIDEO_SIZE."""
        self._distractor.frame = self._frames
        return self._distractor.add_noise(self.simulator.render(*(size or self.frame_shape[:2]), self._distractor))

    def fast_forward(self, actions: np.ndarray) -> bool:
        """Plays `actions`, drawing only the images that stay in the stack. Returns whether they ended the episode."""
        for remaining, action in zip(range(len(actions), 0, -1), actions):
            self._current_time_step = self._step(action, draw=remaining <= len(self._images))
            if self._current_time_step.is_last():
                return True
        return False

    def close(self) -> None:
        self.simulator.close()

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
        self._distractor = Distractor(self._distractor.kind, seed)
        self._images.extend([self._draw()] * (self._images.maxlen or 1))
        return self._time_step(ts.StepType.FIRST, 0.0, 1.0)

    def _step(self, action: np.ndarray, draw: bool = True) -> ts.TimeStep:
        action = np.clip(action, self.simulator.minimum, self.simulator.maximum)
        total, discount, last = 0.0, 1.0, False
        try:
            for _ in range(self._action_repeat):
                reward, frame_discount, last = self.simulator.step(action)
                total, discount = total + reward, discount * frame_discount
                self._frames += 1
                if last := last or self._frames >= self._episode_length:
                    self._faults = 0
                    break
            self._images.append(self._draw() if draw else self.image)
        except SimulatorFault as fault:
            self._count(fault)
            self._images.append(self.image)  # The broken state is not worth drawing.
            last = True
        return self._time_step(ts.StepType.LAST if last else ts.StepType.MID, total, discount)

    def _count(self, fault: SimulatorFault) -> None:
        self._faults += 1
        if self._faults >= MAX_FAULTS_IN_A_ROW:
            raise RunFailed(f"The physics became unstable in {self._faults} episodes in a row: {fault}")

    def _draw(self) -> np.ndarray:
        image = self.render()
        # Pillow's weights are .299, .587 and .114.
        return np.asarray(Image.fromarray(image).convert("L"))[..., None] if self.frame_shape[2] == 1 else image

    def _time_step(self, step_type: np.ndarray, reward: float, discount: float) -> ts.TimeStep:
        observation = np.concatenate(self._images, axis=-1)
        return ts.TimeStep(step_type, np.asarray(reward, np.float32), np.asarray(discount, np.float32), observation)
