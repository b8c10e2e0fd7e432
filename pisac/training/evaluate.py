"""Plays evaluation episodes side by side, so that the policy runs on a batch."""

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from pisac import seeds
from pisac.agents.policy import Policy
from pisac.config.settings import Settings
from pisac.envs.pixels import PixelEnvironment
from pisac.training.driver import Driver

_SIDE_BY_SIDE = 4  # Each environment holds an OpenGL context, which takes 80 MB in software.
_LONGEST_VIDEO = 1000  # Agent steps.

Pool = Callable[[int], PixelEnvironment]


def pool(make_environment: Callable[[], PixelEnvironment], resources: contextlib.ExitStack) -> Pool:
    """A function that gives environments by number. Each is made on first use, and closed with `resources`."""
    return functools.cache(lambda index: resources.enter_context(contextlib.closing(make_environment())))


def side_by_side(settings: Settings) -> int:
    return max(_SIDE_BY_SIDE, settings.num_envs)


def play(
    environments: Pool,
    policy: Policy,
    settings: Settings,
    frames: int,
    pause: Callable[[int], None] = lambda finished: None,
    film: Callable[[PixelEnvironment], np.ndarray] | None = None,
) -> tuple[list[dict[str, float]], list[np.ndarray]]:
    """Returns each episode's totals, and a video of the first: as the agent sees it, or as `film` draws it.

    An episode depends on the weights, the seed, `frames` and its number, and on nothing before it.
    """
    totals: list[dict[str, float]] = []
    video: list[np.ndarray] = []
    while numbers := range(len(totals), settings.num_eval_episodes)[: side_by_side(settings)]:
        driver = Driver([environments(index) for index in range(len(numbers))], policy)
        for index, number in enumerate(numbers):
            pause(len(totals))
            driver.start(index, seeds.derive(settings.seed, "evaluation episode", frames, number))
        generators = [seeds.generator(settings.seed, "evaluation noise", frames, number) for number in numbers]
        while playing := [index for index, step in enumerate(driver.latest) if not step["last"]]:
            pause(len(totals))
            if numbers[playing[0]] == 0 and len(video) < _LONGEST_VIDEO:
                video.append(film(driver.environments[0]) if film else driver.latest[0]["image"])
            driver.choose(generators, explore=not settings.greedy_eval_policy)
            for index in playing:
                driver.receive(index)
        totals += driver.totals
    return totals, video
