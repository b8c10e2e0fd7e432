"""Measurements of a frozen encoder, on episodes that it has not trained on."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import ndimage

from pisac import seeds
from pisac.agent import losses
from pisac.config.settings import Settings
from pisac.data import rows
from pisac.data.batch import Batch
from pisac.data.replay import Replay
from pisac.envs.pixels import PixelEnvironment
from pisac.objectives import CEB
from pisac.training.build import Model, replay_fields
from pisac.training.driver import Driver

_LEAST_EPISODES, _LEAST_STEPS, _MOST_EPISODES, _MOST_EPISODE_STEPS = 12, 1500, 96, 250
_DISTRACTED_STEPS = 60
_RIDGE = 1e-3
_CHUNK = 64
_SALIENCY_CELLS = 16

Encode = Callable[[np.ndarray], np.ndarray]


def observations(replay: Replay, steps: np.ndarray, frame_stack: int) -> np.ndarray:
    """The stacks [N, H, W, K·C] that these steps led to."""
    offsets = np.broadcast_to(np.arange(2 - frame_stack, 2), (len(steps), frame_stack))
    return rows.stack(replay.observed("image", steps, offsets))


def roll_out(
    environment: PixelEnvironment, model: Model, s: Settings, show: Callable[[int, int], None]
) -> tuple[Replay, dict[str, np.ndarray], np.ndarray]:
    """Plays episodes of the policy and of random actions in turn, since a good policy alone would visit few states.

    Where episodes end early, more are played: a probe with few rows for each feature overfits, and scores below 0.
    Returns the N steps, the probes' targets [N, ·] after each step by name, and which steps are held out.
    """
    length = min(environment.episode_steps, _DISTRACTED_STEPS if s.distractor else _MOST_EPISODE_STEPS)
    episodes = int(np.clip(-(-_LEAST_STEPS // length), _LEAST_EPISODES, _MOST_EPISODES))
    if s.distractor:  # Each episode has one look, and a probe must see more looks than it can memorise.
        episodes = _MOST_EPISODES
    replay = Replay(
        max(episodes * length, _LEAST_STEPS + length) + 1, replay_fields(s, model.spaces, model.learner.agent)
    )
    driver, states, held_out = Driver([environment], model.policy), [], []
    for episode in range(_MOST_EPISODES):
        if episode >= episodes and replay.steps >= _LEAST_STEPS:
            break
        show(episode + 1, max(episode + 1, episodes))
        generator = seeds.generator(s.seed, "inspection noise", episode)
        replay.start_episode(driver.start(0, seeds.derive(s.seed, "inspection episode", episode)))
        for index in range(length):
            driver.choose([generator], explore=True, at_random=episode % 2 == 1)
            step = driver.receive(0)
            replay.add(step | {"last": step["last"] or index == length - 1})
            states.append(environment.simulator.state() | {"reward": np.ravel(step["reward"])})
            held_out.append(episode % 6 >= 4)
            if step["last"]:
                break
    targets = {name: np.array([state[name] for state in states], np.float64) for name in states[0]}
    return replay, targets, np.array(held_out)


def encoding(encoder: Any) -> Encode:
    return lambda images: np.concatenate([encoder(images[i : i + _CHUNK])[0] for i in range(0, len(images), _CHUNK)])


def features_of(encode: Encode, replay: Replay, frame_stack: int) -> np.ndarray:
    parts = np.array_split(np.arange(replay.steps), -(-replay.steps // _CHUNK))
    return np.concatenate([encode(observations(replay, steps, frame_stack)) for steps in parts])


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


def probe_all(features: np.ndarray, targets: dict[str, np.ndarray], held_out: np.ndarray) -> dict[str, list[float]]:
    """The R² of each dimension of each target."""
    scores = iter(linear_probe(features, np.hstack(list(targets.values())), held_out).tolist())
    return {name: [next(scores) for _ in range(values.shape[1])] for name, values in targets.items()}


def mean_score(by_dimension: list[float]) -> float:
    return float(np.nanmean(by_dimension) if np.isfinite(by_dimension).any() else np.nan)


def principal_plane(features: np.ndarray) -> np.ndarray:
    """[N, F] -> [N, 2], along the two directions of most variance."""
    centred = np.pad(features - features.mean(axis=0), [(0, 0), (0, 1)])
    return centred @ np.linalg.svd(centred, full_matrices=False)[2][:2].T


def future_ranking(ceb: CEB, features: np.ndarray, batch: Batch) -> np.ndarray:
    """[B, B]: for each past, the batch's futures from the likeliest down, with z at its mean."""
    batch = Batch(batch.row, **tf.nest.map_structure(tf.constant, batch.arrays())).for_part(ceb)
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
