"""`pisac bench`: how fast a config trains on this machine, beside the floor that the paper's convolutions set."""

import collections
import contextlib
import dataclasses
import math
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
from pisac.core.types import Delivery
from pisac.data import dataset
from pisac.data.assembly import Assembly
from pisac.data.resident import ResidentImages
from pisac.storage.run_dir import RunDir
from pisac.training import runtime
from pisac.training.experience import Simulation
from pisac.training.loop import Plan
from pisac.training.run import prepare

_ROUNDS = 15
_ROUND_SECONDS = 0.5
_HOST_BATCHES = 18  # With those that are prefetched, fewer than the lag.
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
    for _ in range(min(_DRAWN_IMAGES * replay.lanes, source.plan.random_steps)):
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
    return float(np.median(np.diff(times))) * max(1, episodes / source.evaluator.side_by_side)


def _train_for_a_while(source: Simulation, next_batch: Callable[[], Delivery]) -> dict[str, list[float]]:
    """Seconds of each agent step and update, and within the latter of the wait and of this thread's own work."""
    spent: dict[str, list[float]] = collections.defaultdict(list)
    deadline = time.perf_counter() + _ROUND_SECONDS
    while time.perf_counter() < deadline or len(spent["update"]) < 2:
        spent["step"] += [_step_seconds(source)]
        count = min(source.settings.updates_per_call, source.plan.updates_per_round)
        for _ in range(source.plan.updates_per_round // count):
            start, own = time.perf_counter(), time.thread_time()
            deliveries = [next_batch() for _ in range(count)]
            spent["wait"].append((time.perf_counter() - start) / count)
            _, log = source.model.learner.updates(deliveries, done=0)[-1]
            spent["launch"].append((time.thread_time() - own) / count)
            len(log.metrics)  # Waits for a GPU.
            spent["update"].append((time.perf_counter() - start) / count)
    return spent


def _step_seconds(source: Simulation) -> float:
    """The mean over a round, of whole turns of the environments."""
    steps = math.lcm(source.plan.steps_per_round, source.settings.num_envs)
    return _seconds(lambda: [source.collector.step() for _ in range(steps)]) / steps


def _background_seconds(sampler: dataset.Sampler) -> float:
    """CPU time of the pipeline's threads for one batch, where a device stacks and shifts the images."""
    with dataclasses.replace(sampler, assembly=sampler.assembly or Assembly).batches(0) as draw:
        draw()
        start = time.process_time() - time.thread_time()
        for _ in range(_HOST_BATCHES):
            draw()
        return (time.process_time() - time.thread_time() - start) / _HOST_BATCHES


def _hours(s: Settings, plan: Plan, frames: int, update: float, step: float, evaluation: float) -> float:
    steps, interval = frames // s.action_repeat, s.frames_between(s.eval_env_interval, s.frames_per_eval)
    evaluations = max(1, frames // interval) if interval else 1
    return (steps * step + plan.updates_after(steps) * update + evaluations * evaluation) / 3600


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
        episodes=None,
        num_updates=None,
    )
    with prepare(RunDir("."), config + full) as made, made.sampler.batches(0) as next_batch:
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
        background = _background_seconds(source.sampler)
        place = "device" if source.sampler.assembly is ResidentImages else "host"
        spent: dict[str, list[float]] = collections.defaultdict(list)
        ratios = []
        for _ in range(_ROUNDS):  # Many short ones, so that a slow spell of the machine hits both times alike.
            times = _train_for_a_while(source, next_batch)
            time.sleep(0.05 + background)  # Lets the prefetch finish, so that it does not slow the floor.
            for name, seconds in (times | {"floor": [_seconds(floor)]}).items():
                spent[name] += seconds
            ratios.append(statistics.median(times["update"]) / spent["floor"][-1])
    median = {name: statistics.median(times) for name, times in spent.items()}
    host = background + statistics.mean(spent["launch"])
    waiting = sum(spent["wait"]) / sum(spent["update"])
    low, high = np.percentile(ratios, [25, 75])
    s = dataclasses.replace(source.settings, **as_typed)
    plan = dataclasses.replace(source.plan, random_steps=s.random_steps, pretraining_updates=s.pretraining_updates)
    updates_per_step = plan.updates_per_round / plan.steps_per_round
    per_step = median["step"] + median["update"] * updates_per_step
    unbounded = s.action_repeat / (median["step"] + host * updates_per_step)
    lines = {
        "floor": f"{1000 * median['floor']:,.0f} ms  (bare float32 convolutions of a paper-size update)",
        "update": f"{1000 * median['update']:,.1f} ms, of which {waiting:.1%} is spent waiting for the batch",
        "ratio": f"{median['update'] / median['floor']:.2f} × the floor  (half the rounds {low:.2f}–{high:.2f})",
        "host": f"{1000 * host:,.1f} ms per update to feed a device, with the replay on the {place}",
        "environment step": f"{1000 * median['step']:,.1f} ms, with the policy",
        "evaluation": f"{evaluation:,.1f} s for {s.num_eval_episodes} episodes",
        "frames per second": f"{s.action_repeat / per_step:,.1f}, and {unbounded:,.1f} with an infinitely fast device",
        "peak memory": f"{peak / 1e9:.2f} GB with a full replay of {capacity:,} steps",
    }
    for frames in (100_000, 500_000):
        lines[f"{frames // 1000}k frames"] = (
            f"{_hours(s, plan, frames, median['update'], median['step'], evaluation):.2f} hours"
        )
    for name, text in lines.items():
        print(f"{name:<19}{text}")
