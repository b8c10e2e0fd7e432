"""`pisac bench`: how fast a config trains on this machine."""

import collections
import contextlib
import dataclasses
import math
import resource
import statistics
import sys
import time
from collections.abc import Iterator
from typing import cast

import numpy as np

from pisac.config import sources
from pisac.core import arithmetic
from pisac.data.batch import Batch
from pisac.learner import Learner
from pisac.storage.run_dir import RunDir
from pisac.training import evaluate, runtime, start
from pisac.training.online import Online

_SECONDS, _LEAST_UPDATES = 8.0, 10
_DRAWN_IMAGES = 32
_EVALUATION_STEPS = 12


def _fill_replay(source: Online) -> None:
    """Fills the whole replay with a few real steps over and over. Cost does not depend on what the images show."""
    replay, capacity = source.sampler.replay, source.model.plan.random_steps
    drawn = min(_DRAWN_IMAGES * replay.num_envs, capacity)
    for _ in range(drawn):
        source.collector.step()
    while replay.steps < capacity:
        replay.add({name: ring[replay.steps % drawn] for name, ring in replay.rings.items()} | {"last": False})


def _evaluation_seconds(source: Online) -> float:
    """An evaluation's time, projected from its first steps. All its environments are in memory, as in a run."""
    times: list[float] = []

    def film(environment: object) -> np.ndarray:
        times.append(time.perf_counter())
        if len(times) > _EVALUATION_STEPS:
            raise StopIteration
        return np.zeros(0)

    episodes = source.settings.num_eval_episodes
    with contextlib.suppress(StopIteration):
        evaluate.play(source.pool, source.model.policy, source.settings, 0, film=film)
    groups = max(1, episodes / evaluate.side_by_side(source.settings))
    return float(np.median(np.diff(times))) * source.environment.episode_steps * groups


def _train(source: Online, batches: Iterator[Batch], seconds: float, updates: int) -> dict[str, list[float]]:
    """Trains for at least this long. Returns the seconds of each agent step, each update, and its wait for a batch."""
    spent: dict[str, list[float]] = collections.defaultdict(list)
    plan, deadline = source.model.plan, time.perf_counter() + seconds
    steps = math.lcm(plan.steps_per_round, source.settings.num_envs)
    while time.perf_counter() < deadline or len(spent["update"]) < updates:
        began = time.perf_counter()
        for _ in range(steps):
            source.collector.step()
        spent["step"].append((time.perf_counter() - began) / steps)
        for _ in range(plan.updates_per_round):
            began = time.perf_counter()
            batch = next(batches)
            spent["wait"].append(time.perf_counter() - began)
            len(source.model.learner.update(batch, done=0).metrics)  # Waits for a GPU.
            spent["update"].append(time.perf_counter() - began)
    return spent


def _update_flops(learner: Learner) -> int:
    """Traces the update as for XLA, which takes the batch whole and not in a loop over chunks."""
    learner.xla = True
    learner.graph.cache_clear()
    traced = learner.graph(with_agent=True, with_objectives=bool(learner.objectives)).traced
    return arithmetic.flops(traced.graph) if traced else 0


def run(config: sources.Config) -> None:
    capacity = config.get("replay_buffer_capacity")
    with_full_replay = {"initial_collect_steps": capacity, "initial_collect_frames": None, "initial_feature_step": 0}
    as_typed = {name: config.get(name) for name in with_full_replay}
    config += sources.plain("bench", **with_full_replay, num_frames=10**12, random_seed=0)
    config += sources.plain("bench", episodes=None, num_updates=None)
    with start.prepare(RunDir("."), config) as made, contextlib.closing(made.sampler.batches(0)) as batches:
        source = cast(Online, made.source)
        print(f"{made.settings.task} on {runtime.device_name()}, {runtime.threads()} threads, {made.learner.precision}")
        _fill_replay(source)
        evaluation = _evaluation_seconds(source)
        _train(source, batches, seconds=1, updates=2)  # The first update compiles.
        spent = _train(source, batches, _SECONDS, _LEAST_UPDATES)
        flops, rate = _update_flops(made.learner), arithmetic.matrix_rate()

    s = dataclasses.replace(source.settings, **as_typed)
    plan = dataclasses.replace(made.plan, random_steps=s.random_steps, pretraining_updates=s.pretraining_updates)
    step, update = statistics.median(spent["step"]), statistics.median(spent["update"])
    updates_per_step = plan.updates_per_round / plan.steps_per_round
    waiting = sum(spent["wait"]) / sum(spent["update"])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    longest = source.environment.episode_steps
    lines = {
        "update": f"{1000 * update:,.1f} ms, of which {waiting:.1%} is spent waiting for the batch",
        "its arithmetic": f"{1000 * flops / rate:,.1f} ms for {flops / 1e9:,.2f} GFLOP, at {rate / 1e9:,.0f} GFLOP/s",
        "environment step": f"{1000 * step:,.1f} ms, with the policy",
        "evaluation": f"{evaluation:,.1f} s for {s.num_eval_episodes} episodes of {longest:,} steps, their limit",
        "frames per second": f"{s.action_repeat / (step + update * updates_per_step):,.1f}",
        "peak memory": f"{peak / 1e9:.2f} GB with a full replay of {capacity:,} steps",
    }
    interval = s.frames_between(s.eval_env_interval, s.frames_per_eval)
    for frames in (100_000, 500_000):
        steps, evaluations = frames // s.action_repeat, max(1, frames // interval) if interval else 1
        seconds = steps * step + plan.updates_after(steps) * update + evaluations * evaluation
        lines[f"{frames // 1000}k frames"] = f"{seconds / 3600:.2f} hours"
    for name, text in lines.items():
        print(f"{name:<19}{text}")
