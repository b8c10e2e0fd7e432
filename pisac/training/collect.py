"""Steps the training environment and fills the replay."""

from typing import Any

import numpy as np

from pisac import seeds
from pisac.agent.policy import PixelPolicy
from pisac.data.replay import Replay
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import RunFailed
from pisac.storage.episodes import Episode


class Collector:
    def __init__(
        self, environment: PixelEnvironment, policy: PixelPolicy, replay: Replay, seed: int, random_steps: int
    ):
        self._environment, self._policy, self._replay = environment, policy, replay
        self._seed, self._random_steps = seed, random_steps
        self.episodes = 0  # Finished ones.
        self._images: list[np.ndarray] = []  # Of the unfinished episode, as are the steps.
        self._steps: list[tuple[Any, Any, Any]] = []

    def step(self) -> Episode | None:
        """Takes one agent step, and returns the episode if that ended it."""
        if not self._images:
            self._reset()
            self._images.append(self._environment.image)
            self._replay.start_episode(self._environment.image)
        action = self._choose_action()
        step = self._environment.step(action)
        if not np.isfinite(step.reward):
            raise RunFailed(f"The environment gave a reward of {step.reward} at agent step {self._replay.steps + 1}.")
        last = bool(step.is_last())
        self._replay.add(action, step.reward, step.discount, self._environment.image, last)
        self._images.append(self._environment.image)
        self._steps.append((action, step.reward, step.discount))
        return self._finish() if last else None

    def unfinished(self) -> Episode | None:
        return Episode(np.stack(self._images), *map(np.stack, zip(*self._steps))) if self._steps else None

    def resume(self, episode: Episode) -> Episode | None:
        """Goes back into the middle of `episode`, by playing its actions again from the seeded reset.

        Restoring the physics alone would not do, because tasks also change the model. If the environment has been
        edited and now ends sooner, the episode is closed where it was saved, and returned.
        """
        self._images, self._steps = list(episode.images), list(zip(episode.actions, episode.rewards, episode.discounts))
        self._reset()
        ended = self._environment.fast_forward(episode.actions)
        self._replay.add_episode(episode, finished=ended)
        return self._finish() if ended else None

    def _reset(self) -> None:
        self._environment.seed(seeds.derive(self._seed, "training episode", self.episodes))
        self._environment.reset()

    def _finish(self) -> Episode | None:
        episode = self.unfinished()
        self._images, self._steps = [], []
        self.episodes += 1
        return episode

    def _choose_action(self) -> np.ndarray:
        spec, step = self._environment.action_spec(), self._replay.steps
        generator = seeds.generator(self._seed, "exploration", step)
        if step < self._random_steps:
            return generator.uniform(spec.minimum, spec.maximum, spec.shape).astype(np.float32)
        observation = self._environment.current_time_step().observation
        return self._policy.act(observation[None], generator.standard_normal((1, *spec.shape)))[0]
