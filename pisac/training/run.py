"""A run: its parts, wired into the loop, and its life in its folder."""

import contextlib
import dataclasses
import functools
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pisac import machine, signals
from pisac.config import checks, registry, sources, syntax
from pisac.config.settings import FIELDS, TARGET, changes_learning
from pisac.core import variables
from pisac.core.types import Batch, Delivery, Position, UpdateLog
from pisac.errors import InputError, Interrupted, RunFailed, announce, as_bad_input, collected_warnings, warn
from pisac.storage import checkpoints, files, trust
from pisac.storage.run_dir import Record, RunDir
from pisac.summaries.progress import Display
from pisac.summaries.recorder import Recorder, check_tags, effective_rank
from pisac.training import build, continuation, hooks, loop, offline, record, resets, runtime, trackers  # noqa: F401  (gin names)
from pisac.training.experience import Simulation, Source

SAVE_SECONDS = 600
_MOST_UNREAD = 100  # Updates.
_RANK_EVERY = 10  # Updates. An eigendecomposition on each would slow the small presets.


class Run:
    """Making one builds every part, and takes up the `stored` run if there is one. Only `train` changes a file."""

    def __init__(
        self,
        folder: RunDir,
        config: registry.ActiveConfig,
        make_source: Callable[..., Source],
        stored: Record | None,
        resources: contextlib.ExitStack,
    ) -> None:
        s = self.settings = config.settings
        self.folder, self.config, self._stored = folder, config, stored
        with as_bad_input():
            self.source = make_source(config, folder, stored["precision"] if stored else None, resources)
            self.plan, self.sampler, model = self.source.plan, self.source.sampler, self.source.model
            self.learner, self.policy = model.learner, model.policy
            check_tags(self.learner.trace(with_agent=self.source.kind != "pretrain"))
            if not stored:  # A run that is under way is not stranded.
                build.check_draws_are_seeded(model, self.sampler, with_agent=self.source.kind != "pretrain")
            checks.check_agent_options(s, config.bindings, model.settings_read, model.row.copies)
            self.hooks = hooks.in_order(s, self.learner, self.source.hooks)
        self.warnings = checks.warnings(s, config.bindings, config.unread(), model.settings_read)
        self.finished = bool(stored and record.check(folder, stored, config, self.source))
        self.position = Position()
        self._latest: tuple[Batch, UpdateLog] | None = None
        self._unread: list[tuple[int, int, Mapping[str, float], tf.Tensor | None]] = []
        self._saved: dict[str, Any] = {}
        self._profiling = False
        self.resumes = bool(stored and record.has_begun(folder, stored))
        if self.resumes and not self.finished:
            self._restore(checkpoints.read_newest(folder.checkpoints)[1])
        self.contents = record.contents(config)
        if s.init_encoder_from and not self.resumes:
            self.contents[f"{TARGET}.init_encoder_from"] = model.encoders.start_from(s.init_encoder_from)
        self.recorder = Recorder(folder, self.position, s.action_repeat, self._saved.get("recorder", {}))
        frames = self.plan.agent_steps * s.action_repeat
        self.display = Display("frames", frames) if frames else Display("updates", self.plan.updates)
        self._triggers = [hook.trigger(name, self) for name, hook in self.hooks.items()]
        with as_bad_input():
            for hook in self.hooks.values():
                hook.check(self)

    def _restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        self._saved, self.position = checkpoint.state, Position(**checkpoint.state["position"])
        if (self.position.agent_steps, self.position.gradient_steps) > (self.plan.agent_steps, self.plan.updates):
            raise InputError(
                f"{self.folder.root} is already at {checkpoint.state['frames']:,} frames and "
                f"{self.position.gradient_steps:,} updates, past this budget. Give a larger one."
            )
        state = variables.named(self.learner)
        # A weight that a stored run never trained has no moments yet, and one that is frozen needs none.
        saved = variables.under(["optimizers"], state)
        saved |= {
            name: value
            for name, value in checkpoint.variables.items()
            if name in state or not name.startswith("optimizers/")
        }
        if problem := variables.mismatch(state, saved):
            raise InputError(
                f"The checkpoint in {self.folder.root} does not fit the networks: {problem}. "
                "Undo the change to the code, or start in a new folder."
            )
        variables.assign(state, saved)
        for name, hook in self.hooks.items():
            hook.state = self._saved.get("hooks", {}).get(name, hook.state)
            if "hooks" not in self._saved and hook.every_updates:  # Such a checkpoint came last in its update.
                self.position.fired[name] = self.position.gradient_steps
        self.source.restore(checkpoint)

    @property
    def frames(self) -> int:
        return self.recorder.frames

    def train(
        self, write_record: Callable[[dict[str, Any]], None], received: list[int], labels: dict[str, Any]
    ) -> None:
        """Runs to the end. `received` lists the signals that have come, and `labels` tell the run from others."""
        s, position = self.settings, self.position
        self._write_record, self._received, self._last_save = write_record, received, time.monotonic()
        self.folder.begin_ledger(self._stored or {"gradient_steps": 0}, self.recorder.event_files)
        self.folder.remove_partial_files()
        files.write_text(self.folder.config, self.config.text())
        checkpoints.delete_after(self.folder, position.agent_steps, position.gradient_steps)
        with contextlib.ExitStack() as stack:
            for hook in self.hooks.values():
                hook.start(self)
                stack.callback(hook.close)
            listening: dict[str, Any] = {name: hook for name, hook in self.hooks.items() if hooks.is_tracker(hook)}
            self.recorder.open(s.summaries_flush_secs, self.config.text(), self._hparams() | labels, listening)
            stack.callback(self._close_quietly)
            stack.enter_context(self.display)
            next_batch = stack.enter_context(self.sampler.batches(position.gradient_steps))
            if not self._saved:
                self.save()
            self.source.start(self)
            if self._saved and self._saved.get("hooks") != {name: hook.state for name, hook in self.hooks.items()}:
                self.save()  # Keeps what a hook has set at its start, such as a tracker's ID.
            collect, update = functools.partial(self.source.collect, self), functools.partial(self._update, next_batch)
            try:
                loop.run(
                    self.plan,
                    position,
                    collect,
                    update,
                    self._triggers,
                    self.pause,
                    self._stops_early,
                    s.updates_per_call,
                )
            except RunFailed:
                self.read_metrics()  # A loss that is not finite would be the cause.
                raise

    def settings_in_effect(self) -> dict[str, Any]:
        """The settings in force by key, without those that this run does not read."""
        idle = checks.idle_settings(self.settings, self.source.model.settings_read)
        return {key: value for key, value in self.config.in_force().items() if sources.short_key(key) not in idle}

    def _hparams(self) -> dict[str, Any]:
        """The settings that change what is learned and are not at their defaults, by the name that `--set` takes."""
        defaults = sources.part_defaults() | {f"{TARGET}.{name}": field.default for name, field in FIELDS.items()}
        return {
            sources.short_key(key): syntax.as_plain(value)
            for key, value in self.config.in_force().items()
            if changes_learning(key) and value != defaults.get(key)
        }

    def _stops_early(self) -> bool:
        return self.settings.stops_at(self.recorder.eval_return)

    def _close_quietly(self) -> None:
        """After a fault these can fail too, and must not hide its cause."""
        with contextlib.suppress(tf.errors.OpError):
            self._profile(False)
        with contextlib.suppress(tf.errors.OpError):
            self.recorder.board.close()

    def _update(self, next_batch: Callable[[], Delivery], count: int) -> None:
        span, last = self.settings.profile_steps, self.position.gradient_steps
        first = last - count + 1
        self._profile(span is not None and span[0] <= last and first <= span[1])
        with tf.profiler.experimental.Trace("update", step_num=last, _r=1):
            results = self.learner.updates([next_batch() for _ in range(count)], done=first - 1)
        for step, (_, log) in enumerate(results, first):
            ranked = step % _RANK_EVERY == 0 and self.settings.inputs != "state"
            features = log.histograms.get("Encoder/features") if ranked else None
            self._unread.append((step, self.frames, log.metrics, features))
        self.recorder.pretraining = last <= self.plan.pretraining_updates
        self._latest = results[-1]
        if len(self._unread) >= _MOST_UNREAD:
            self.read_metrics()

    def read_metrics(self) -> None:
        unread, self._unread = self._unread, []
        for step, frames, on_device, features in unread:
            metrics = dict(on_device)
            if broken := [tag for tag, value in metrics.items() if not math.isfinite(value)]:
                tag = next((tag for tag in broken if "loss" in tag.lower()), broken[0])
                raise RunFailed(f"{tag} is {metrics[tag]} at gradient step {step} ({frames} frames).")
            if features is not None:
                metrics["Encoder/effective_rank"] = effective_rank(features.numpy())
            self.recorder.add_update(metrics)

    @property
    def latest(self) -> tuple[Batch, UpdateLog] | None:
        self.read_metrics()
        return self._latest

    def _profile(self, wanted: bool) -> None:
        if wanted and not self._profiling:
            tf.profiler.experimental.start(str(self.folder.root))
        elif self._profiling and not wanted:
            tf.profiler.experimental.stop()
        self._profiling = wanted

    def log(self, metrics: dict[str, float]) -> None:
        check_tags(metrics)
        self.read_metrics()
        self.recorder.add_update({tag: float(value) for tag, value in metrics.items()})

    def pause(self, activity: str | None = None) -> None:
        if self._received or time.monotonic() - self._last_save > SAVE_SECONDS:
            self.save()
            if self._received:
                raise Interrupted(self._received[0])
        if self.position.agent_steps < self.plan.random_steps:
            activity = activity or "acting at random"
        elif self.plan.agent_steps and self.position.gradient_steps < self.plan.pretraining_updates:
            activity = f"pretraining {self.position.gradient_steps:,}/{self.plan.pretraining_updates:,}"
        self.display.show(self.recorder.step, self.recorder.train_return, activity)

    def all_settings(self) -> dict[str, Any]:
        return {sources.short_key(key): syntax.as_plain(value) for key, value in self.config.in_force().items()}

    def weights(self) -> dict[str, np.ndarray]:
        self.read_metrics()
        weights = variables.read(variables.named(self.learner))
        for name, values in weights.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise RunFailed(f"The weight {name} is not finite at gradient step {self.position.gradient_steps}.")
        return weights

    def save(self) -> None:
        self.read_metrics()
        episodes, state = self.source.state()
        state |= {
            "frames": self.frames,
            "position": dataclasses.asdict(self.position),
            "recorder": self.recorder.state(),
            "hooks": {name: hook.state for name, hook in self.hooks.items()},
        }
        at = {"agent_steps": self.position.agent_steps, "gradient_steps": self.position.gradient_steps}
        oldest = checkpoints.write(
            self.folder, **at, checkpoint=checkpoints.Checkpoint(self.weights(), episodes, state)
        )
        eval_log = {key: state["recorder"][f"eval_{key}"] for key in ("rows", "checksum")}
        self._write_record(
            {"frames": self.frames, **at, "latest_return": self.recorder.eval_return, "eval_log": eval_log}
        )
        self.source.forget(oldest)
        self._last_save = time.monotonic()


@contextlib.contextmanager
def prepare(
    folder: RunDir,
    config: sources.Config,
    make_source: Callable[..., Source] | None = None,
    stored: Record | None = None,
) -> Iterator[Run]:
    """Inside, gin holds the run's config."""
    config.check_plain_settings()
    command = continuation.describe(config)
    if not make_source and config.get("episodes"):
        config, make_source = offline.prepare(config, folder if stored else None)
    if config.get("random_seed") is None:
        config += sources.plain("the seed", random_seed=stored["seed"] if stored else secrets.randbelow(2**31))
    runtime.start(stored["threads"] if stored else machine.threads(), config.get("num_devices"))
    if stored:
        config = _for_stored_run(folder, stored, command, config)
    with registry.activate(config) as active, variables.generators_kept(), contextlib.ExitStack() as resources:
        yield Run(folder, active, make_source or Simulation, stored, resources)


def _for_stored_run(folder: RunDir, stored: Record, command: dict[str, Any], config: sources.Config) -> sources.Config:
    """Adds the folders in which the run found its code, and puts back the settings that its presets then had."""
    recorded = dataclasses.replace(config, folders=tuple(map(Path, stored["module_folders"])))
    if not trust.was_trained_in_place(folder):
        recorded, _ = trust.known_code_only(recorded)
    config += sources.Config(folders=recorded.folders)
    config, kept = continuation.with_stored_settings(folder, stored, command, config)
    if kept:
        warn(f"The presets have changed since this run began. It keeps its stored settings: {'; '.join(kept)}.")
    return config


def train(
    root_dir: str | os.PathLike,
    config: sources.Config,
    make_source: Callable[..., Source] | None = None,
    labels: dict[str, Any] | None = None,
) -> None:
    """Trains to the end in `root_dir`, from wherever that folder stands. `labels` go into run.json."""
    folder = RunDir(root_dir)
    folder.check_is_run_or_empty()
    with contextlib.ExitStack() as stack:
        stored, warnings = None, stack.enter_context(collected_warnings())
        if folder.record.exists():
            folder.read_record()  # A newer format is refused before even the lock is touched.
            stack.enter_context(folder.lock())
            stored = folder.read_record()
        announce("Starting the task and compiling the update")
        run = stack.enter_context(prepare(folder, config, make_source, stored))
        if run.finished:
            print(f"This run is already finished, and nothing was changed. {run.source.how_to_extend}")
            return
        facts = record.make(run.config, run.source, stored) | (labels or {})
        facts["command"] = config.digest()
        facts["contents"] = run.contents | facts.get("contents", {}) if run.resumes else run.contents
        facts["first_command"] = continuation.first_command(stored, continuation.describe(config))
        trust.remember(facts["modules"].keys() - {"pisac"}, facts["module_folders"])
        for warning in [
            *run.warnings,
            *runtime.warnings(),
            *(record.changes(stored, facts, run.config) if stored and run.resumes else ()),
        ]:
            warn(warning)
        if run.resumes:
            print(f"Resuming {folder.root} at {run.frames:,} frames and {run.position.gradient_steps:,} updates.")
        else:
            note = " Its earlier start was stopped before the first step." if stored else ""
            print(f"Starting {folder.root} with seed {run.settings.seed}.{note}")
        print(record.summary(facts), flush=True)
        received = stack.enter_context(signals.requests_to_stop())
        if not stored:
            stack.enter_context(folder.lock())
            if folder.record.exists():
                raise InputError(f"Another process has just made a run in {folder.root}. Choose another folder.")
        with record.kept_current(folder, facts, warnings) as write_record:
            run.train(write_record, received, {key: facts[key] for key in ("task", "variant", "seed")} | facts["grid"])
