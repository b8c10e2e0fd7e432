"""The replay: a ring of agent steps in which each image is stored once."""

from typing import NamedTuple

import numpy as np

from pisac.storage.episodes import Episode


class Window(NamedTuple):
    """What follows each of B steps, for L steps. Past the end of the episode, or of the replay, everything is 0."""

    actions: np.ndarray  # [B, L, A]
    rewards: np.ndarray  # [B, L]
    discounts: np.ndarray  # [B, L]
    length: np.ndarray  # [B], how many of the L steps belong to the episode: 1 to L.


class Replay:
    """Steps are numbered from the start of the run, and step t lies in slot t % size until t + size replaces it.

    A slot holds the image and state that *follow* its action. Those that an episode starts with lie beside the ring.
    Where the agent sees no images, or no states, they have size 0.
    With several environments, or lanes, step t is lane t % lanes's, and the next of its episode is t + lanes.
    One thread may read old steps while another adds new ones.
    """

    def __init__(
        self, size: int, image_shape: tuple[int, ...], action_dim: int, state_size: int = 0, lanes: int = 1
    ) -> None:
        assert size % lanes == 0, "Each lane has slots of its own."
        self.lanes = lanes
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
        self._start = [0] * lanes  # Of each lane's current episode.

    def start_episode(self, image: np.ndarray, state: np.ndarray, lane: int = 0) -> None:
        """With that lane's next step."""
        self._start[lane] = self.steps + (lane - self.steps) % self.lanes
        self._first[self._start[lane]] = image.copy(), state.copy()

    def add(
        self, action: np.ndarray, reward: float, discount: float, image: np.ndarray, state: np.ndarray, last: bool
    ) -> None:
        slot = self.steps % self.size
        self._first.pop(self.steps - self.size, None)
        self._images[slot], self._states[slot] = image, state
        self._actions[slot], self._starts[slot] = action, self._start[self.steps % self.lanes]
        self._rewards[slot], self._discounts[slot], self._last[slot] = reward, discount, last
        self.steps += 1

    def add_episode(self, episode: Episode, finished: bool = True, first_step: int | None = None) -> None:
        """From the next step on, or else from `first_step`. Then the caller must set `steps` afterwards."""
        first_step = self.steps = self.steps if first_step is None else first_step
        # A run that sees only pixels, or only states, may learn from episodes that have both.
        images, actions, rewards, discounts, states = episode
        if not self._images.size:
            images = np.zeros((len(images), *self.image_shape), np.uint8)
        states = states[:, : self.state_size]
        self.start_episode(images[0], states[0], first_step % self.lanes)
        for t in range(episode.steps):
            self.steps, last = first_step + t * self.lanes, finished and t + 1 == episode.steps
            self.add(actions[t], rewards[t], discounts[t], images[t + 1], states[t + 1], last)

    def window(self, steps: np.ndarray, length: int) -> Window:
        numbers = steps[:, None] + self.lanes * np.arange(length)
        slots = numbers % self.size
        last = self._last[slots]
        inside = (np.cumsum(last, axis=1) - last == 0) & (numbers < self.steps)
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

    def ends_episode(self, steps: np.ndarray) -> np.ndarray:
        return self._last[steps % self.size]

    def producers(self, steps: np.ndarray, offsets: np.ndarray | int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The steps that led to those images [B, count], and their episodes' first steps [B].

        A step before its episode's first stands for the image that the episode starts with.
        """
        producers = (steps + self.lanes * offsets)[:, None] + self.lanes * np.arange(-count, 0)
        return producers, self._starts[steps % self.size]

    def stored_images(self, steps: np.ndarray) -> tuple[np.ndarray, dict[int, np.ndarray]]:
        """Those that the steps led to, and by step those of the episodes that start at one of them."""
        starts = steps[self._starts[steps % self.size] == steps].tolist()
        return self._images[steps % self.size], {step: self._first[step][0] for step in starts}

    def _observed(
        self, ring: np.ndarray, field: int, steps: np.ndarray, offsets: np.ndarray | int, count: int
    ) -> np.ndarray:
        producers, starts = self.producers(steps, offsets, count)
        observed = ring[producers % self.size]
        for row, position in zip(*np.nonzero(producers < starts[:, None])):
            observed[row, position] = self._first[starts[row]][field]
        return observed
