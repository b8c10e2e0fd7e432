"""Measurements of a frozen encoder, on episodes that it has not trained on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from scipy import ndimage

from pisac.agents.policy import Policy
from pisac.config.settings import Settings
from pisac.core import losses, seeds
from pisac.core.types import Batch
from pisac.data import rows
from pisac.data.replay import Replay
from pisac.envs.pixels import PixelEnvironment
from pisac.objectives import CEB

_LEAST_EPISODES, _LEAST_STEPS, _MOST_EPISODES, _MOST_EPISODE_STEPS = 12, 1500, 96, 250
_DISTRACTED_STEPS = 60
_RIDGE = 1e-3
_CHUNK = 64
_SALIENCY_CELLS = 16

Encode = Callable[[np.ndarray], np.ndarray]


class Rollouts(NamedTuple):
    """N agent steps. Row t of each array belongs to the observation that step t led to."""

    replay: Replay
    frame_stack: int
    targets: dict[str, np.ndarray]  # [N, ·]: the simulator's state by name, and the reward.
    held_out: np.ndarray  # bool [N]: whole episodes.

    def observations(self, steps: np.ndarray) -> np.ndarray:
        return rows.stack(self.replay.images(steps, 1, self.frame_stack))


def roll_out(
    environment: PixelEnvironment, policy: Policy, settings: Settings, show: Callable[[int, int], None]
) -> Rollouts:
    """Episodes of the policy and of random actions in turn. A good policy alone would visit few states."""
    spaces, seed = environment.spaces, settings.seed
    length = min(environment.episode_steps, _DISTRACTED_STEPS if settings.distractor else _MOST_EPISODE_STEPS)
    episodes = int(np.clip(-(-_LEAST_STEPS // length), _LEAST_EPISODES, _MOST_EPISODES))
    if settings.distractor:  # Each episode has one look, and a probe must see more looks than it can memorise.
        episodes = _MOST_EPISODES
    replay = Replay(episodes * length + 1, environment.frame_shape, spaces.action_dim, environment.state.size)
    states, held_out = [], []
    for episode in range(episodes):
        show(episode + 1, episodes)
        generator = seeds.generator(seed, "inspection noise", episode)
        environment.seed(seeds.derive(seed, "inspection episode", episode))
        step = environment.reset()
        replay.start_episode(environment.image, environment.state)
        for index in range(length):
            if episode % 2:
                action = spaces.random_action(generator)
            else:
                observations = tf.nest.map_structure(lambda x: x[None], step.observation)
                action = policy.act(observations, generator.standard_normal((1, spaces.action_dim)))[0]
            step = environment.step(action)
            last = bool(step.is_last()) or index == length - 1
            replay.add(action, step.reward, step.discount, environment.image, environment.state, last)
            states.append(environment.simulator.state() | {"reward": np.ravel(step.reward)})
            held_out.append(episode % 6 >= 4)
            if step.is_last():
                break
    targets = {name: np.array([state[name] for state in states], np.float64) for name in states[0]}
    return Rollouts(replay, settings.frame_stack, targets, np.array(held_out))


def encoding(encoder: Any) -> Encode:
    return lambda images: np.concatenate([encoder(images[i : i + _CHUNK])[0] for i in range(0, len(images), _CHUNK)])


def features_of(encode: Encode, rollouts: Rollouts) -> np.ndarray:
    steps = np.arange(rollouts.replay.steps)
    return np.concatenate(
        [encode(rollouts.observations(part)) for part in np.array_split(steps, -(-len(steps) // _CHUNK))]
    )


def linear_probe(features: np.ndarray, target: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """R² on the held-out rows of a ridge regression from the others, by dimension. A constant one has NaN."""
    training = ~held_out
    x = (features - features[training].mean(axis=0, dtype=np.float64)) / (features[training].std(axis=0) + 1e-8)
    y = target - target[training].mean(axis=0)
    # By singular values, which also serves features that outnumber the rows.
    left, singular, right = np.linalg.svd(x[training], full_matrices=False)
    shrunk = singular / (singular**2 + _RIDGE * training.sum())
    errors = (x[held_out] @ right.T * shrunk) @ (left.T @ y[training]) - y[held_out]
    variance = y[held_out].var(axis=0)
    return 1 - np.mean(errors**2, axis=0) / np.where(variance > 1e-16, variance, np.nan)


def probe_all(features: np.ndarray, rollouts: Rollouts) -> dict[str, list[float]]:
    """By target, the R² of each dimension."""
    scores = iter(linear_probe(features, np.hstack(list(rollouts.targets.values())), rollouts.held_out).tolist())
    return {name: [next(scores) for _ in range(values.shape[1])] for name, values in rollouts.targets.items()}


def mean_score(by_dimension: list[float]) -> float:
    return float(np.nanmean(by_dimension) if np.isfinite(by_dimension).any() else np.nan)


def principal_plane(features: np.ndarray) -> np.ndarray:
    """[N, F] -> [N, 2], along the two directions of most variance."""
    centred = np.pad(features - features.mean(axis=0), [(0, 0), (0, 1)])
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T


def future_ranking(ceb: CEB, features: np.ndarray, batch: Batch) -> np.ndarray:
    """[B, B]: for each past, the batch's futures from the likeliest down, with z at its mean."""
    batch = tf.nest.map_structure(tf.constant, batch)
    z, _ = ceb.forward(tf.constant(features), batch)
    return np.argsort(-losses.pairwise_log_density(z, *ceb.backward("y0", batch)).numpy(), axis=1, kind="stable")


def saliency(encode: Encode, observation: np.ndarray) -> np.ndarray:
    """How far the feature moves when one spot of all stacked images is blurred (Greydanus et al., 2018): [H, W].

    It takes no gradient, so it works for any encoder of uint8 images.
    """
    height, width = observation.shape[:2]
    radius = max(height, width) / _SALIENCY_CELLS
    blurred = ndimage.gaussian_filter(observation.astype(np.float32), (2 * radius, 2 * radius, 0))
    y, x = np.mgrid[:height, :width]
    centres = [
        ((row + 0.5) * height / _SALIENCY_CELLS, (column + 0.5) * width / _SALIENCY_CELLS)
        for row, column in np.ndindex(_SALIENCY_CELLS, _SALIENCY_CELLS)
    ]
    masks = np.array([np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / (2 * radius**2)) for cy, cx in centres], np.float32)
    changed = np.rint(observation + masks[..., None] * (blurred - observation)).astype(np.uint8)
    distances = np.sum((encode(changed) - encode(observation[None])) ** 2, axis=1).reshape(_SALIENCY_CELLS, -1)
    return ndimage.zoom(
        distances, (height / _SALIENCY_CELLS, width / _SALIENCY_CELLS), order=1, grid_mode=True, mode="nearest"
    )
