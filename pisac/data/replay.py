"""The replay: one ring of agent steps for each field, in which each image is stored once."""

from collections.abc import Callable

import numpy as np

from pisac.core.types import Episode, Field, Step

EMBEDDING = "image/embedding"


class Replay:
    """The latest `size` agent steps. Step t of the run lies in slot t % size.

    A slot holds an action, and the reward and the observation that followed it. The observation that an episode starts
    with lies beside the rings. Environments take turns: step t belongs to environment t % num_envs.
    One thread may read old steps while another adds new ones.
    """

    def __init__(self, size: int, fields: dict[str, Field], num_envs: int = 1, embed: Callable | None = None) -> None:
        """`embed` is an encoder's frozen part. Its result for each image is kept in a further ring, EMBEDDING."""
        assert size % num_envs == 0, "Each environment has slots of its own."
        self.size, self.fields, self.num_envs = size, fields, num_envs
        self.steps = 0  # The number of the next step.
        self.rings = {name: np.zeros((size, *field.shape), field.dtype) for name, field in fields.items()}
        self.embed = embed
        if embed:
            self.rings[EMBEDDING] = np.zeros((size, *embed(self.rings["image"][0]).shape), np.float32)
        self.first_observations: dict[int, Step] = {}  # By the number of the episode's first step.
        self._is_last = np.zeros(size, bool)
        self._episode_starts = np.zeros(size, np.int64)
        self._current_starts = [0] * num_envs

    def start_episode(self, first: Step, env_index: int = 0) -> None:
        """Keeps the observation from which that environment takes its next step."""
        start = self._current_starts[env_index] = self.steps + (env_index - self.steps) % self.num_envs
        observed = [name for name, field in self.fields.items() if field.observed]
        self.first_observations[start] = {name: np.copy(first[name]) for name in observed} | self._embedded(first)

    def add(self, step: Step) -> None:
        """Stores a value for each field. `step["last"]` says whether the step ended its episode."""
        slot, step = self.steps % self.size, step | self._embedded(step)
        self.first_observations.pop(self.steps - self.size, None)
        for name, ring in self.rings.items():
            ring[slot] = step[name]
        self._is_last[slot] = step["last"]
        self._episode_starts[slot] = self._current_starts[self.steps % self.num_envs]
        self.steps += 1

    def _embedded(self, step: Step) -> Step:
        return {EMBEDDING: self.embed(step["image"])} if self.embed else {}

    def add_episode(self, episode: Episode, finished: bool = True, first_step: int | None = None) -> None:
        """Stores an episode from the next step on. With `first_step`, the caller must set `steps` afterwards."""
        first_step = self.steps = self.steps if first_step is None else first_step
        observed = [name for name, field in self.fields.items() if field.observed]
        self.start_episode({name: episode[name][0] for name in observed}, first_step % self.num_envs)
        length = len(episode["action"])
        for t in range(length):
            self.steps = first_step + t * self.num_envs
            step = {name: episode[name][t + field.observed] for name, field in self.fields.items()}
            self.add(step | {"last": finished and t + 1 == length})

    def is_last(self, steps: np.ndarray) -> np.ndarray:
        return self._is_last[steps % self.size]

    def episode_starts(self, steps: np.ndarray) -> np.ndarray:
        """The first step of each step's episode."""
        return self._episode_starts[steps % self.size]

    def inside(self, steps: np.ndarray, length: int) -> np.ndarray:
        """bool [B, length]: which of the steps from each of `steps` [B] on are stored, and of the same episode."""
        numbers = steps[:, None] + self.num_envs * np.arange(length)
        last = self.is_last(numbers)
        return (np.cumsum(last, axis=1) - last == 0) & (numbers < self.steps)

    def outcomes(self, name: str, steps: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """[B, T, ...] of a field that has one value per action, with 0 where `inside` [B, T] is false."""
        numbers = steps[:, None] + self.num_envs * np.arange(inside.shape[1])
        values = self.rings[name][numbers % self.size]
        values[~inside] = 0
        return values

    def producers(self, steps: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The steps that led to the observations `offsets` [B, ...] after `steps` [B], and their episodes' starts.

        A step before its episode's start stands for the observation that the episode starts with.
        """
        steps = steps.reshape(-1, *[1] * (offsets.ndim - 1))
        return steps + self.num_envs * (offsets - 1), np.broadcast_to(self.episode_starts(steps), offsets.shape)

    def observed(self, name: str, steps: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """An observed field, `offsets` [B, ...] agent steps after `steps` [B].

        An offset may not pass the end of its episode. Before an episode's start, its first observation repeats.
        """
        producers, starts = self.producers(steps, offsets)
        values = self.rings[name][producers % self.size]
        for index in zip(*np.nonzero(producers < starts)):
            values[index] = self.first_observations[starts[index]][name]
        return values
