"""Steps the training environment and fills the replay."""

import numpy as np
import tensorflow as tf

from pisac.agents.policy import Policy
from pisac.core import seeds
from pisac.data.replay import Replay
from pisac.envs.pixels import PixelEnvironment, is_last
from pisac.errors import warn
from pisac.storage.episodes import Episode

_REDRAWN_LEVELS = 2  # Mean grey levels by which a renderer may differ when it draws one scene twice.
_LEAST_STILL_STEPS = 20


class Collector:
    def __init__(self, environment: PixelEnvironment, policy: Policy, replay: Replay, seed: int, random_steps: int):
        self._environment, self._policy, self._replay = environment, policy, replay
        self._seed, self._random_steps = seed, random_steps
        self.episodes = 0  # Finished ones.
        self._episode: dict[str, list] = {}  # The unfinished one, by field.

    def step(self) -> Episode | None:
        """Takes one agent step, and returns the episode if that ended it."""
        environment = self._environment
        if not self._episode:
            self._reset()
            self._episode = {field: [] for field in Episode._fields}
            self._episode |= {"images": [environment.image], "states": [environment.state]}
            self._replay.start_episode(environment.image, environment.state)
        action = self._choose_action()
        step = environment.step(action)
        last = is_last(step)
        self._replay.add(action, step.reward, step.discount, environment.image, environment.state, last)
        for values, value in zip(
            self._episode.values(), (environment.image, action, step.reward, step.discount, environment.state)
        ):
            values.append(value)
        return self._finish() if last else None

    def unfinished(self) -> Episode | None:
        return Episode(*map(np.stack, self._episode.values())) if self._episode else None

    def resume(self, episode: Episode) -> Episode | None:
        """Goes back into the middle of `episode`, by playing its actions again from the seeded reset.

        Restoring the physics alone would not do, because tasks also change the model. If the environment now plays it
        differently, the episode is closed where it was saved, and returned.
        """
        self._episode = {field: list(values) for field, values in episode._asdict().items()}
        self._reset()
        steps = self._environment.fast_forward(episode.actions)
        redrawn = np.abs(self._environment.image.astype(int) - episode.images[-1])
        same = (
            not steps[-1].is_last()
            and np.allclose([step.reward for step in steps], episode.rewards, 1e-3, 1e-4)
            and np.allclose(self._environment.state, episode.states[-1], 1e-3, 1e-4)
            and redrawn.sum() <= _REDRAWN_LEVELS * redrawn.size
        )
        self._replay.add_episode(episode, finished=not same)
        if same:
            return None
        warn(
            "The environment does not play the saved episode as it did, so this resume is not exact. That episode ends "
            "as at a time limit. An environment must draw all its randomness from the seed that it is reset with."
        )
        return self._finish()

    def _reset(self) -> None:
        self._environment.seed(seeds.derive(self._seed, "training episode", self.episodes))
        self._environment.reset()

    def _finish(self) -> Episode | None:
        episode = self.unfinished()
        assert episode
        at_random = episode.steps >= _LEAST_STILL_STEPS and self._replay.steps <= self._random_steps
        if at_random and episode.images.size and (episode.images == episode.images[0]).all():
            warn("The image did not change in a whole episode of random actions. Check the environment's camera.")
        self._episode = {}
        self.episodes += 1
        return episode

    def _choose_action(self) -> np.ndarray:
        spec, step = self._environment.action_spec(), self._replay.steps
        generator = seeds.generator(self._seed, "exploration", step)
        if step < self._random_steps:
            return generator.uniform(spec.minimum, spec.maximum, spec.shape).astype(np.float32)
        observations = tf.nest.map_structure(lambda x: x[None], self._environment.current_time_step().observation)
        return self._policy.act(observations, generator.standard_normal((1, *spec.shape)))[0]
