"""Turns a simulator into an environment of stacked images, and checks all that the simulator returns."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from tf_agents.environments import py_environment
from tf_agents.specs import array_spec
from tf_agents.trajectories import time_step as ts

from pisac import seeds
from pisac.core.types import Spaces, Step, observation
from pisac.envs.distractors import Distractor
from pisac.envs.simulator import Simulator, SimulatorFault
from pisac.errors import InputError, RunFailed, suggest, warn

MAX_FAULTS_IN_A_ROW = 5
VIDEO_SIZE = 320
_MOST_BLANK_IMAGES = 20
_LARGEST_STATE = 4096


class PixelEnvironment(py_environment.PyEnvironment):
    """Repeats each action, draws the last frame of the repeat, and stacks the latest images, oldest first.

    pisac plays it through `start`, `send` and `receive`, whose steps hold 'image', the stack as 'pixels', 'state',
    'reward', 'discount', 'first', 'last', 'fault' and the task's own fields. It is also a tf-agents environment.
    A time limit ends an episode with discount 1, and a true terminal with discount 0.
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
        self.simulator, self.frame_shape = simulator, frame_shape
        self.episode_steps = -(-episode_length // action_repeat)
        self.observes: Sequence[str] = ()  # The fields that tf-agents' observation holds too.
        self._frame_stack, self._action_repeat, self._episode_length = frame_stack, action_repeat, episode_length
        self._distractors, self._inputs = distractors, inputs
        self._images: collections.deque[np.ndarray] = collections.deque(maxlen=frame_stack)
        self._frames = self._faults_in_a_row = self._blank_images = 0
        self._state_keys = () if inputs == "pixels" else self._choose_state_keys(state_keys, seed)
        self.spaces = Spaces(
            action_minimum=simulator.minimum.astype(np.float32),
            action_maximum=simulator.maximum.astype(np.float32),
            state_size=self._read_state().size,
            choices=simulator.choices,
            fields=simulator.fields,
            state_fields=simulator.state_fields if self._state_keys else (),
        )
        self._zeros = {name: np.zeros(field.shape, field.dtype) for name, field in simulator.fields.items()}
        self.seed(seed)

    def _choose_state_keys(self, wanted: Sequence[str] | None, seed: int) -> Sequence[str]:
        self.simulator.reset(seed)
        state = self.simulator.state()
        for key in wanted or ():
            if key not in state:
                raise InputError(f"state_keys: this task has {', '.join(state)}, and no '{key}'. {suggest(key, state)}")
        keys = list(state) if wanted is None else wanted
        size = sum(state[key].size for key in keys)
        if not 0 < size <= _LARGEST_STATE:
            raise InputError(
                f"inputs={self._inputs!r} needs a state of 1 to {_LARGEST_STATE:,} numbers, and this task's own "
                f"observation gives {size:,}. Set inputs='pixels'."
            )
        return keys

    def start(self, seed: int | None = None) -> Step:
        """The first step of an episode that depends on `seed` alone. None takes the next one from the last seed."""
        if seed is not None:
            self.seed(seed)
        faults = 0
        while True:
            episode_seed = seeds.derive(self._seed, self._resets)
            self._resets += 1
            try:
                self.simulator.reset(episode_seed)
                break
            except SimulatorFault as fault:
                self._count(fault)
                faults += 1
        self._frames = 0
        for distractor in self._distractors:
            distractor.seed = episode_seed
        self._images.extend([self._draw()] * self._frame_stack)
        self._observed = self.simulator.observe() | {"state": self._read_state()}
        return self._checked({"reward": 0.0, "discount": 1.0, "first": True, "last": False, "fault": faults})

    def send(self, action: np.ndarray, draw: bool = True) -> None:
        """Sets the next action [A]. An environment in a worker starts on it at once."""
        self._sent = action, draw

    def receive(self) -> Step:
        """The step that the action led to. Rewards and costs add up over the repeat; other fields are its last's."""
        action, draw = self._sent
        if not np.isfinite(action).all():
            raise RunFailed(f"The policy gave the action {action}.")
        action = np.clip(action, self.simulator.minimum, self.simulator.maximum)
        step: Step = {"reward": 0.0, "discount": 1.0, "first": False, "last": False, "fault": 0}
        try:
            for _ in range(self._action_repeat):
                step = _joined(step, self.simulator.step(action))
                self._frames += 1
                if step["last"] or self._frames >= self._episode_length:
                    step["last"], self._faults_in_a_row = True, 0
                    break
            self._images.append(self._draw() if draw else self._images[-1])
            self._observed = self.simulator.observe() | {"state": self._read_state()}
        except SimulatorFault as fault:
            self._count(fault)
            self._images.append(self._images[-1])  # The broken state is not worth drawing.
            step |= {"last": True, "fault": 1}
        return self._checked(step)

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

    def close(self) -> None:
        self.simulator.close()

    def _count(self, fault: SimulatorFault) -> None:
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

    def _checked(self, step: Step) -> Step:
        """The whole step, with 0 for a field that the task left out this time."""
        step = self._zeros | step | self._observed
        where = f"at frame {self._frames} of an episode"
        for name in ("reward", "cost"):
            if not np.all(np.abs(step.get(name, 0)) <= np.finfo(np.float32).max):
                raise RunFailed(f"The environment gave a {name} of {step[name]} {where}.")
        if not 0 <= step["discount"] <= 1:
            raise RunFailed(f"The environment gave a discount of {step['discount']} {where}.")
        if not np.isfinite(step["state"]).all():
            raise RunFailed(f"The environment gave a state that is not finite {where}.")
        step |= {name: np.asarray(step[name], np.float32) for name in ("reward", "discount")}
        return step | {"image": self._images[-1], "pixels": np.concatenate(self._images, axis=-1)}

    # What tf-agents asks of an environment. To it, a discrete action is a number from 0.

    def seed(self, seed: int) -> None:
        """The episodes from the next reset on depend on `seed` alone."""
        self._seed, self._resets = seed, 0

    def observation_spec(self) -> Any:
        height, width, channels = self.frame_shape
        specs = {name: array_spec.ArraySpec(field.shape, field.dtype) for name, field in self.spaces.fields.items()}
        specs["pixels"] = array_spec.BoundedArraySpec((height, width, channels * self._frame_stack), np.uint8, 0, 255)
        specs["state"] = array_spec.ArraySpec((self.spaces.state_size,), np.float32)
        return observation({name: spec.replace(name=name) for name, spec in specs.items()}, self._inputs, self.observes)

    def action_spec(self) -> array_spec.BoundedArraySpec:
        return action_spec(self.spaces)

    def _reset(self) -> ts.TimeStep:
        return self._time_step(ts.StepType.FIRST, self.start())

    def _step(self, action: np.ndarray) -> ts.TimeStep:
        is_number = self.spaces.discrete and np.shape(action) == self.action_spec().shape
        self.send(self.spaces.one_hot(action) if is_number else action)
        step = self.receive()
        return self._time_step(ts.StepType.LAST if step["last"] else ts.StepType.MID, step)

    def _time_step(self, step_type: np.ndarray, step: Step) -> ts.TimeStep:
        return ts.TimeStep(step_type, step["reward"], step["discount"], observation(step, self._inputs, self.observes))


def action_spec(spaces: Spaces) -> array_spec.BoundedArraySpec:
    """The actions as tf-agents has them."""
    if spaces.discrete:
        shape = (spaces.choices,) if spaces.choices > 1 else ()
        return array_spec.BoundedArraySpec(shape, np.int32, 0, spaces.action_dim // spaces.choices - 1, "action")
    bounds = spaces.action_minimum, spaces.action_maximum
    return array_spec.BoundedArraySpec((spaces.action_dim,), np.float32, *bounds, "action")


def _joined(step: Step, frame: Step) -> Step:
    """A step after one more frame of its repeat."""
    joined = step | frame | {"discount": step["discount"] * frame["discount"]}
    for name in {"reward", "cost"} & step.keys() & frame.keys():
        joined[name] = step[name] + frame[name]
    if "success" in step.keys() & frame.keys():
        joined["success"] = np.maximum(step["success"], frame["success"])
    return joined
