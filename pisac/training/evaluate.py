"""Plays evaluation episodes side by side, so that the policy runs on a batch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from pisac.agents.policy import Policy
from pisac.core import seeds
from pisac.envs.pixels import PixelEnvironment, is_last

_SIDE_BY_SIDE = 4  # Each environment holds an OpenGL context, which takes 80 MB in software.
_LONGEST_VIDEO = 1000  # Agent steps.


class Evaluation(NamedTuple):
    returns: list[float]
    lengths: list[int]  # In agent steps.
    video: list[np.ndarray]  # Of the first episode.

    def metrics(self) -> dict[str, float]:
        return {
            "AverageReturn": float(np.mean(self.returns)),
            "ReturnStddev": float(np.std(self.returns)),
            "AverageEpisodeLength": float(np.mean(self.lengths)),
        }


class Evaluator:
    """An episode depends on the weights, the seed, the frame count and its number, and on nothing before it."""

    def __init__(
        self, make_environment: Callable[[], PixelEnvironment], policy: Policy, greedy: bool, num_envs: int = 1
    ) -> None:
        self.side_by_side = max(_SIDE_BY_SIDE, num_envs)
        self._make_environment, self._policy, self._greedy = make_environment, policy, greedy
        self._environments: list[PixelEnvironment] = []
        self.finished = 0  # Episodes of the evaluation that is under way.

    def run(
        self,
        seed: int,
        frames: int,
        episodes: int,
        pause: Callable[[], None] = lambda: None,
        film: Callable[[PixelEnvironment], np.ndarray] = lambda environment: environment.image,
    ) -> Evaluation:
        while len(self._environments) < min(episodes, self.side_by_side):
            pause()
            self._environments.append(self._make_environment())
        result = Evaluation([0.0] * episodes, [0] * episodes, [])
        for first in range(0, episodes, self.side_by_side):
            self.finished = first
            group = dict(zip(range(first, episodes), self._environments))
            generators, steps = {}, {}
            for episode, environment in group.items():
                pause()
                environment.seed(seeds.derive(seed, "evaluation episode", frames, episode))
                steps[episode] = environment.reset()
                generators[episode] = seeds.generator(seed, "evaluation noise", frames, episode)
            while playing := [episode for episode, step in steps.items() if not is_last(step)]:
                pause()
                if 0 in playing and len(result.video) < _LONGEST_VIDEO:
                    result.video.append(film(group[0]))
                noise = np.stack(
                    [g.standard_normal(self._policy.acting.action_spec.shape) for g in generators.values()]
                )
                # Finished episodes stay in the batch, whose size would otherwise change the rounding.
                observations = tf.nest.map_structure(lambda *x: np.stack(x), *(s.observation for s in steps.values()))
                actions = self._policy.act(observations, noise * (not self._greedy))
                for episode in playing:
                    group[episode].begin_step(actions[episode - first])
                for episode in playing:
                    steps[episode] = group[episode].step(actions[episode - first])
                    result.returns[episode] += float(steps[episode].reward)
                    result.lengths[episode] += 1
        return result

    def close(self) -> None:
        while self._environments:
            self._environments.pop().close()
