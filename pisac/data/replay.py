"""The replay: a ring of agent steps in which each image is stored once."""

from typing import NamedTuple

import numpy as np

from pisac.storage.episodes import Episode


class Window(NamedTuple):
    """What follows each of B steps, for L steps. Past the end of the episode everything is 0."""

    actions: np.ndarray  # [B, L, A]
    rewards: np.ndarray  # [B, L]
    discounts: np.ndarray  # [B, L]
    length: np.ndarray  # [B], how many of the L steps belong to the episode: 1 to L.


class Replay:
    """Steps are numbered from the start of the run, and step t lies in slot t % size until t + size replaces it.

    A slot holds the image and state that *follow* its action. Those that an episode starts with lie beside the ring.
    Where the agent sees no images, or no states, they have size 0.
    One thread may read old steps while another adds new ones.
    """

    def __init__(self, size: int, image_shape: tuple[int, ...], action_dim: int, state_size: int = 0) -> None:
        self.size, self.image_shape, self.action_dim, self.state_size = size, image_shape, action_dim, state_size
        self.steps = 0  # The number of the next step.
        self._images = np.zeros((size, *image_shape), np.uint8)
        self._states = np.zeros((size, state_size), np.float32)
        self._actions = np.zeros((size, action_dim), np.float32)
        self._rewards = np.zeros(size, np.float32)
        self._discounts = np.zeros(size, np.float32)
        self._last = np.zeros(size, bool)
        self._starts = np.zeros(size, np.int64)  # The first step of the slot's episode.
        self._first: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # Its first image and state, by that step.
        self._start = 0

    def start_episode(self, image: np.ndarray, state: np.ndarray) -> None:
        self._start = self.steps
        self._first[self.steps] = image.copy(), state.copy()

    def add(
        self, action: np.ndarray, reward: float, discount: float, image: np.ndarray, state: np.ndarray, last: bool
    ) -> None:
        slot = self.steps % self.size
        self._first.pop(self.steps - self.size, None)
        self._images[slot], self._states[slot] = image, state
        self._actions[slot], self._starts[slot] = action, self._start
        self._rewards[slot], self._discounts[slot], self._last[slot] = reward, discount, last
        self.steps += 1

    def add_episode(self, episode: Episode, finished: bool = True) -> None:
        # A run that sees pixels alone may learn from episodes that have states too.
        images, actions, rewards, discounts, states = *episode[:4], episode.states[:, : self.state_size]
        self.start_episode(images[0], states[0])
        for t in range(episode.steps):
            last = finished and t + 1 == episode.steps
            self.add(actions[t], rewards[t], discounts[t], images[t + 1], states[t + 1], last)

    def window(self, steps: np.ndarray, length: int) -> Window:
        slots = (steps[:, None] + np.arange(length)) % self.size
        last = self._last[slots]
        inside = np.cumsum(last, axis=1) - last == 0
        return Window(
            np.where(inside[..., None], self._actions[slots], 0),
            np.where(inside, self._rewards[slots], 0),
            np.where(inside, self._discounts[slots], 0),
            inside.sum(axis=1),
        )

    def images(self, steps: np.ndarray, offsets: np.ndarray | int, count: int) -> np.ndarray:
        """The `count` images up to o[t + offset], oldest first: [B, count, H, W, C].

        An offset may not pass the end of its episode. Before an episode's start, its first image repeats.
        """
        return self._observed(self._images, 0, steps, offsets, count)

    def states(self, steps: np.ndarray, offsets: np.ndarray | int) -> np.ndarray:
        """The state of o[t + offset]: [B, S]."""
        return self._observed(self._states, 1, steps, offsets, 1)[:, 0]

    def _observed(
        self, ring: np.ndarray, field: int, steps: np.ndarray, offsets: np.ndarray | int, count: int
    ) -> np.ndarray:
        starts = self._starts[steps % self.size]
        producers = (steps + offsets)[:, None] + np.arange(-count, 0)
        observed = ring[producers % self.size]
        for row, position in zip(*np.nonzero(producers < starts[:, None])):
            observed[row, position] = self._first[starts[row]][field]
        return observed
