"""`pisac eval` over runs and conditions: what is still to do, and who does it. It needs no TensorFlow."""

import concurrent.futures
import dataclasses
import os
import queue
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pisac import machine
from pisac.config import sources
from pisac.config.settings import distractor_parts
from pisac.config.syntax import format_value
from pisac.errors import InputError
from pisac.storage import contents, measurements, results, snapshots
from pisac.storage.measurements import Measurement
from pisac.storage.run_dir import RunDir
from pisac.summaries.progress import Display
from pisac.sweep import local

_BYTES_PER_JOB = 2e9


@dataclasses.dataclass(frozen=True)
class Condition:
    """Changes to a run's settings, as they were typed."""

    distractor: str | None = None  # None leaves the run's own, and 'none' takes it away.
    configs: Sequence[str] = ()
    assignments: Sequence[str] = ()

    def config(self) -> sources.Config:
        config = sources.from_command(None, self.configs, self.assignments)
        if self.distractor is not None:
            config += sources.from_assignment(f"distractor={self.distractor}", "--distractor")
        config.check_plain_settings()
        return config

    def name(self, folder: RunDir) -> str:
        """The condition's label. It describes what the agent sees, whatever the run was trained under."""
        changes = self.config()
        both = sources.read_file(folder.config) + changes
        kinds = [str(part).rpartition(".")[2].lstrip("@") for part in distractor_parts(both.get("distractor"))]
        strength = both.get("distractor_strength")
        others = {
            sources.short_key(binding.key): format_value(binding.value)
            for binding in changes.bindings
            if binding.argument not in ("distractor", "distractor_strength")
        }
        for key, digest in contents.of_settings({b.key: changes.expand(b.value) for b in changes.bindings}).items():
            others[sources.short_key(key)] = f"#{digest[:8]}"  # Files go by what they hold, and not by their path.
        scaled = [f"strength={strength:g}"] if kinds and strength != 1 else []
        return "_".join(["+".join(kinds) or "none", *scaled, *(f"{key}={others[key]}" for key in sorted(others))])


@dataclasses.dataclass(frozen=True)
class Request:
    conditions: Sequence[Condition]
    snapshot: int | None = None
    episodes: int | None = None
    seed: int | None = None
    out: Path | None = None
    trust: bool = False

    def measurement(self, folder: RunDir, condition: Condition) -> Measurement | None:
        """The measurement to be made, without values. None if the run lacks the snapshot."""
        available = snapshots.available(folder)
        frames = max(available, default=None) if self.snapshot is None else self.snapshot
        if frames is None or frames not in available:
            return None
        config = sources.read_file(folder.config) + condition.config()
        episodes = self.episodes or config.get("num_eval_episodes")
        options = {"seed": self.seed, "episodes": episodes, "weights": measurements.weights_hash(folder, frames)}
        if hashes := contents.of_config(config):
            options["contents"] = hashes
        return Measurement("returns", str(folder.root.resolve()), condition.name(folder), frames, options)

    def done(self, folder: RunDir, condition: Condition) -> Measurement | None:
        wanted = self.measurement(folder, condition)
        return wanted and wanted.stored(self.out)

    def arguments(self) -> list[str]:
        """The flags that ask `pisac eval` for the same."""
        first = self.conditions[0]
        flags = [("snapshot", self.snapshot), ("episodes", self.episodes), ("seed", self.seed), ("out", self.out)]
        return [
            *(f"--{name}={value}" for name, value in flags if value is not None),
            *(f"--distractor={each.distractor}" for each in self.conditions if each.distractor is not None),
            *(f"--config={name}" for name in first.configs),
            *(f"--set={text}" for text in first.assignments),
            *(["--trust"] if self.trust else []),
        ]


def describe(folder: RunDir, frames: int, values: dict[str, list[float]], condition: Condition) -> str:
    """One line on an evaluation, from each episode's totals by name."""
    returns = values["return"]
    outcomes = "".join(f", {name} {np.mean(each):.3f}" for name, each in values.items() if name != "return")
    spread = f"standard deviation of {len(returns)} episodes, from {min(returns):.1f} to {max(returns):.1f}"
    under = f" under {condition.name(folder)}" if condition != Condition() else ""
    moment = f"{frames:,} {results.unit(folder.read_record())}"
    return f"{moment}: return {np.mean(returns):.3f} ± {np.std(returns):.3f} ({spread}){outcomes}{under}"


def evaluate_runs(runs: Sequence[Path], request: Request, jobs: int | None) -> int:
    """Evaluates each run that lacks a result in a process of its own. Returns the exit status."""
    folders = [RunDir(path) for path in runs]
    missing = [folder for folder in folders if not all(request.done(folder, each) for each in request.conditions)]
    print(f"Evaluating {len(missing)} of {len(folders)} runs; the others are done.", flush=True)
    size, gpus = min(jobs or local.default_jobs(_BYTES_PER_JOB), max(1, len(missing))), machine.gpus()
    slots: queue.SimpleQueue[int] = queue.SimpleQueue()
    for slot in range(size):
        slots.put(slot)

    def evaluate(folder: RunDir) -> subprocess.CompletedProcess:
        slot = slots.get()
        variables = {machine.THREADS_VARIABLE: str(max(1, machine.cores() // size))} | dict(os.environ)
        variables |= {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if gpus else {}
        command = [sys.executable, "-P", "-m", "pisac", "eval", str(folder.root), *request.arguments()]
        try:
            return subprocess.run(command, env=variables, capture_output=True, text=True)
        finally:
            slots.put(slot)

    statuses, pool = list[int](), concurrent.futures.ThreadPoolExecutor(size)
    with Display("runs", len(missing)) as display:
        try:
            waiting = {pool.submit(evaluate, folder): folder for folder in missing}
            while waiting:
                display.show(len(missing) - len(waiting), None, "evaluating")
                for future in concurrent.futures.wait(waiting, 0.25, "FIRST_COMPLETED").done:
                    name, child = waiting.pop(future).root.name, future.result()
                    statuses.append(child.returncode)
                    for line in child.stdout.splitlines():
                        if ": return " in line:
                            display.say(f"{name}  {line}")
                    for line in child.stderr.splitlines()[-3:]:
                        print(f"{name}: {line}", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C has reached the children too.
    if set(statuses) == {2}:
        return 2  # Every run was refused, so nothing was written.
    return 1 if any(statuses) else 0


def check_has_policy(folder: RunDir) -> None:
    if folder.read_record()["kind"] == "pretrain":
        raise InputError(
            f"{folder.root} was made by `pisac pretrain`, and has no task or policy. "
            "Train from it with init_encoder_from."
        )
