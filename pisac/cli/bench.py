"""`pisac bench`: how fast a config trains on this machine, beside the floor that the paper's convolutions set."""

import collections
import contextlib
import dataclasses
import resource
import statistics
import sys
import time
from collections.abc import Callable
from typing import cast

import numpy as np
import tensorflow as tf

from pisac import machine
from pisac.config import sources
from pisac.config.settings import Settings
from pisac.core.types import Batch
from pisac.data import dataset
from pisac.storage.run_dir import RunDir
from pisac.training import build, runtime
from pisac.training.experience import Simulation
from pisac.training.run import prepare

_ROUNDS = 7
_ROUND_SECONDS = 1.5
_DRAWN_IMAGES = 32
_EVALUATION_STEPS = 12


def make_floor(parts: int) -> Callable[[], None]:
    """The bare float32 convolutions of one paper-size update: two passes forward and backward, and four forward.

    The batch is split into one part per thread, because each op has only one.
    """
    generator = np.random.default_rng(0)
    batch = np.array_split(generator.random((256, 84, 84, 9), np.float32), min(parts, 256))
    images = [tf.constant(part) for part in batch]
    kernels = [
        tf.Variable(generator.normal(0, 0.05, (3, 3, inputs, 32)).astype(np.float32)) for inputs in (9, 32, 32, 32)
    ]

    @tf.function(autograph=False)
    def one_pass(images: list[tf.Tensor], backward: bool) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            for kernel, stride in zip(kernels, (2, 1, 1, 1)):
                images = [tf.nn.conv2d(part, kernel, stride, "VALID") for part in images]
        return tape.gradient(images, kernels, output_gradients=images) if backward else images

    def floor() -> None:
        for backward in (True, True, False, False, False, False):
            result = one_pass(images, backward)
        result[0][0, 0, 0, 0].numpy()  # Waits for a GPU.

    return floor


def _seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def _fill_replay(source: Simulation) -> None:
    """Fills the whole replay with a few real steps over and over. Cost does not depend on what the images show."""
    replay = source.sampler.replay
    for _ in range(min(_DRAWN_IMAGES, source.plan.random_steps)):
        source.collector.step()
    drawn = np.arange(replay.steps)
    images, states, window = replay.images(drawn, 1, 1)[:, 0], replay.states(drawn, 1), replay.window(drawn, 1)
    while replay.steps < source.plan.random_steps:
        row = replay.steps % len(drawn)
        replay.add(window.actions[row, 0], window.rewards[row, 0], 1.0, images[row], states[row], last=False)


def _evaluation_step_seconds(source: Simulation) -> float:
    """Of all episodes together, with every evaluation environment in memory as in a run."""
    times: list[float] = []

    def film(environment: object) -> np.ndarray:
        times.append(time.perf_counter())
        if len(times) > _EVALUATION_STEPS:
            raise StopIteration
        return np.zeros(0)

    episodes = source.settings.num_eval_episodes
    with contextlib.suppress(StopIteration):
        source.evaluator.run(source.settings.seed, 0, episodes, film=film)
    return float(np.median(np.diff(times))) * max(1, episodes / source.evaluator.SIDE_BY_SIDE)


def _train_for_a_while(source: Simulation, next_batch: Callable[[], Batch]) -> dict[str, float]:
    """Mean seconds of an agent step, of an update, and of the wait for its batch (which the update's includes)."""
    spent: dict[str, list[float]] = collections.defaultdict(list)
    deadline = time.perf_counter() + _ROUND_SECONDS
    while time.perf_counter() < deadline or len(spent["update"]) < 2:
        spent["step"] += [_seconds(source.collector.step) for _ in range(source.plan.steps_per_round)]
        for _ in range(source.plan.updates_per_round):
            start = time.perf_counter()
            batch = next_batch()
            spent["wait"].append(time.perf_counter() - start)
            source.model.learner.update(batch)
            spent["update"].append(time.perf_counter() - start)
    return {name: statistics.mean(times) for name, times in spent.items()}


def _hours(s: Settings, frames: int, update: float, step: float, evaluation: float) -> float:
    steps, interval = frames // s.action_repeat, s.frames_between(s.eval_env_interval, s.frames_per_eval)
    evaluations = max(1, frames // interval) if interval else 1
    return (steps * step + build.plan(s).updates_after(steps) * update + evaluations * evaluation) / 3600


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run(config: sources.Config) -> None:
    capacity = config.get("replay_buffer_capacity")
    as_typed = {
        name: config.get(name) for name in ("initial_collect_steps", "initial_collect_frames", "initial_feature_step")
    }
    full = sources.plain(
        "bench",
        initial_collect_steps=capacity,
        initial_collect_frames=None,
        initial_feature_step=0,
        num_frames=10**12,
        random_seed=0,
    )
    with prepare(RunDir("."), config + full) as made, dataset.batches(made.sampler, 0) as next_batch:
        source = cast(Simulation, made.source)
        device = ", ".join(runtime.gpu_names()) or machine.cpu_name()
        precision = made.learner.options.precision
        print(f"{made.settings.task} on {device}, {runtime.threads()} threads, {precision}", flush=True)
        _fill_replay(source)
        evaluation = _evaluation_step_seconds(source) * source.environment.episode_steps
        for _ in range(3):  # The first round compiles.
            _train_for_a_while(source, next_batch)
        peak = _peak_bytes()  # Before the floor adds tensors of its own.
        floor = make_floor(1 if runtime.gpu_names() else max(1, runtime.threads() // runtime.threads_per_op()))
        floor()
        one_batch = statistics.median(_seconds(lambda: source.sampler.batch(0)) for _ in range(5))
        rounds = []
        for _ in range(_ROUNDS):
            times = _train_for_a_while(source, next_batch)
            time.sleep(0.05 + one_batch)  # Lets the prefetch finish, so that it does not slow the floor.
            rounds.append(times | {"floor": _seconds(floor)})
    median = {name: statistics.median(times[name] for times in rounds) for name in rounds[0]}
    ratios = [times["update"] / times["floor"] for times in rounds]
    waiting = sum(times["wait"] for times in rounds) / sum(times["update"] for times in rounds)
    s = dataclasses.replace(source.settings, **as_typed)
    per_step = median["step"] + median["update"] * s.round[1] / s.round[0]
    lines = {
        "floor": f"{1000 * median['floor']:,.0f} ms  (bare float32 convolutions of a paper-size update)",
        "update": f"{1000 * median['update']:,.1f} ms",
        "ratio": f"{statistics.median(ratios):.2f} × the floor  (rounds from {min(ratios):.2f} to {max(ratios):.2f})",
        "dataset": f"{1000 * one_batch:,.1f} ms per batch, in the background; updates wait {waiting:.1%} for it",
        "environment step": f"{1000 * median['step']:,.1f} ms, with the policy",
        "evaluation": f"{evaluation:,.1f} s for {s.num_eval_episodes} episodes",
        "frames per second": f"{s.action_repeat / per_step:,.1f}",
        "peak memory": f"{peak / 1e9:.2f} GB with a full replay of {capacity:,} steps",
    }
    for frames in (100_000, 500_000):
        lines[f"{frames // 1000}k frames"] = (
            f"{_hours(s, frames, median['update'], median['step'], evaluation):.2f} hours"
        )
    for name, text in lines.items():
        print(f"{name:<19}{text}")
