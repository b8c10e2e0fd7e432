"""A run: its parts, where it stands, and what its hooks and its loop can ask of it."""

import dataclasses
import json
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from pisac.agent import variables
from pisac.config import registry, sources, syntax
from pisac.core.types import Episode, Position, UpdateLog
from pisac.data.batch import Batch
from pisac.data.dataset import Sampler
from pisac.errors import InputError, Interrupted, RunFailed
from pisac.hooks import Hook, is_tracker
from pisac.storage import checkpoints
from pisac.storage.run_dir import RunDir
from pisac.summaries.progress import Display
from pisac.summaries.recorder import Recorder, check_tags, effective_rank
from pisac.training import build

SAVE_SECONDS = 600
_MOST_UNREAD = 100  # Updates.
_RANK_EVERY = 10  # Updates. An eigendecomposition on each would slow the small presets.


class Source:
    """Where a run's experience comes from. A source builds the model, whose shapes it decides.

    It is made as `source(config, folder, stored record or None, resources)`.
    """

    kind: str  # As run.json names it.
    how_to_extend: str
    length_settings: tuple[str, ...] = ()  # Settings that only say how long this kind of run is.
    model: build.Model
    sampler: Sampler
    facts: dict[str, Any]  # For run.json.
    hooks: dict[str, Hook]  # The built-in ones, in order.

    def restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        """Takes up a checkpoint, and changes no file."""

    def start(self, run: "Run") -> None:
        """Runs when the run starts or resumes, once it may write to its folder."""

    def collect(self, run: "Run") -> None:
        """Takes one agent step."""

    def state(self) -> tuple[dict[int, Episode], dict[str, Any]]:
        """The unfinished episodes and the counters, for a checkpoint."""
        return {}, {}

    def forget(self, oldest_checkpoint: int) -> None:
        """Deletes what no checkpoint from this agent step on needs."""


class Run:
    """One run: its learner, replay, hooks and position. Neither making it nor `restore` changes a file."""

    # Whoever trains the run sets these.
    recorder: Recorder
    write_record: Callable[[dict[str, Any]], None]  # Changes keys of run.json.
    signals: list[int]  # Those that have come.

    def __init__(self, folder: RunDir, config: registry.ActiveConfig, source: Source) -> None:
        self.folder, self.config, self.settings, self.source = folder, config, config.settings, source
        self.learner, self.policy, self.plan = source.model.learner, source.model.policy, source.model.plan
        self.sampler = source.sampler
        self.graph = self.learner.trace(with_agent=source.kind != "pretrain")
        check_tags(self.graph.metric_names)
        self.hooks = self._hooks_in_order()
        self.position = Position()
        self.stopped = False
        self.saved: dict[str, Any] = {}  # The state in the checkpoint that the run resumes from.
        frames = self.plan.agent_steps * self.settings.action_repeat
        self.display = Display("frames", frames) if frames else Display("updates", self.plan.updates)
        self._latest: tuple[Batch, UpdateLog] | None = None
        self._unread: list[tuple[int, int, Mapping[str, float], tf.Tensor | None]] = []
        self._last_save = time.monotonic()
        self._profiling = False

    def _hooks_in_order(self) -> dict[str, Hook]:
        """All hooks by name. The user's come just before the checkpoint, which so holds what they did."""
        users: dict[str, Hook] = {}
        for ctor in self.settings.hooks:
            hook = build.part("hooks", ctor, Hook)
            name = type(hook).__name__
            intervals = [count for count in (hook.every_frames, hook.every_updates) if count]
            is_called = intervals or hook.at_end or is_tracker(hook)
            if not is_called or len(intervals) > 1 or not all(type(n) is int and n > 0 for n in intervals):
                raise InputError(f"The hook {name} needs a whole number as every_frames or every_updates.")
            if hook.every_frames and not self.plan.agent_steps:
                raise InputError(f"The hook {name} counts frames, and none pass in this run. Leave it out.")
            hook.state = json.loads(json.dumps(hook.state))
            # Named by its class, so that its state is found again when an observer is added in front of it.
            earlier = sum(type(other) is type(hook) for other in users.values())
            users[f"{name}_{earlier}"] = hook
        built_in = list(self.source.hooks.items())
        checkpoint = list(self.source.hooks).index("checkpoint")
        return dict([*built_in[:checkpoint], *users.items(), *built_in[checkpoint:]])

    def restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        self.saved, self.position = checkpoint.state, Position(**checkpoint.state["position"])
        if (self.position.agent_steps, self.position.gradient_steps) > (self.plan.agent_steps, self.plan.updates):
            raise InputError(
                f"{self.folder.root} is already at {checkpoint.state['frames']:,} frames and "
                f"{self.position.gradient_steps:,} updates, past this budget. Give a larger one."
            )
        state = variables.named(self.learner)
        # A weight that a stored run never trained has no moments yet, and one that is frozen needs none.
        values = variables.under(["optimizers"], state)
        for name, value in checkpoint.variables.items():
            if name in state or not name.startswith("optimizers/"):
                values[name] = value
        if problem := variables.mismatch(state, values):
            raise InputError(
                f"The checkpoint in {self.folder.root} does not fit the networks: {problem}. "
                "Undo the change to the code, or start in a new folder."
            )
        variables.assign(state, values)
        for name, hook in self.hooks.items():
            hook.state = self.saved["hooks"].get(name, hook.state)
        self.stopped = self.saved.get("stopped_with_budget") == self.budget
        self.source.restore(checkpoint)

    @property
    def frames(self) -> int:
        return self.position.agent_steps * self.settings.action_repeat

    @property
    def budget(self) -> int:
        """The run's length in agent steps, or in updates if it collects none."""
        return self.plan.agent_steps or self.plan.updates

    @property
    def update_is_due(self) -> bool:
        return self.position.gradient_steps < self.plan.updates_after(self.position.agent_steps)

    @property
    def finished(self) -> bool:
        spent = self.position.agent_steps >= self.plan.agent_steps and not self.update_is_due
        return spent or self.stopped or self.settings.stops_at(self.recorder.eval_return)

    def stop(self) -> None:
        """Ends the run as finished, after a last evaluation, snapshot and checkpoint. A larger budget extends it."""
        self.stopped = True

    def update(self, batch: Batch) -> None:
        """Takes one gradient step. Its metrics stay on the device for now."""
        done, span = self.position.gradient_steps, self.settings.profile_steps
        step = self.position.gradient_steps = done + 1
        self.profile(span is not None and span[0] <= step <= span[1])
        with tf.profiler.experimental.Trace("update", step_num=step, _r=1):
            log = self.learner.update(batch, done)
        ranked = step % _RANK_EVERY == 0 and self.settings.has_encoder
        self._unread.append(
            (step, self.frames, log.metrics, log.histograms.get("Encoder/features") if ranked else None)
        )
        self.recorder.pretraining = step <= self.plan.pretraining_updates
        self._latest = batch, log
        if len(self._unread) >= _MOST_UNREAD:
            self.read_metrics()

    def read_metrics(self) -> None:
        """Waits for the device, and hands the updates' metrics to the recorder. One that is not finite ends the run."""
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
        """The batch and the log of the last update, if this process made it."""
        self.read_metrics()
        return self._latest

    def profile(self, wanted: bool) -> None:
        if wanted and not self._profiling:
            tf.profiler.experimental.start(str(self.folder.root))
        elif self._profiling and not wanted:
            tf.profiler.experimental.stop()
        self._profiling = wanted

    def log(self, metrics: dict[str, float]) -> None:
        """Adds scalars to TensorBoard and to the next row of train.csv."""
        check_tags(metrics)
        self.read_metrics()
        self.recorder.add_update({tag: float(value) for tag, value in metrics.items()})

    def pause(self, activity: str | None = None) -> None:
        """Marks a point at which the run may be saved or interrupted, and shows the progress.

        A hook that is interrupted is called again when the run resumes.
        """
        if self.signals or time.monotonic() - self._last_save > SAVE_SECONDS:
            self.save()
            if self.signals:
                raise Interrupted(self.signals[0])
        if self.position.agent_steps < self.plan.random_steps:
            activity = activity or "acting at random"
        elif self.plan.agent_steps and self.position.gradient_steps < self.plan.pretraining_updates:
            activity = f"pretraining {self.position.gradient_steps:,}/{self.plan.pretraining_updates:,}"
        self.display.show(self.recorder.step, self.recorder.train_return, activity)

    def all_settings(self) -> dict[str, Any]:
        """Every setting in force, by the name that `--set` takes."""
        return {sources.short_key(key): syntax.as_plain(value) for key, value in self.config.in_force().items()}

    def weights(self) -> dict[str, np.ndarray]:
        self.read_metrics()
        weights = variables.read(variables.named(self.learner))
        for name, values in weights.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise RunFailed(f"The weight {name} is not finite at gradient step {self.position.gradient_steps}.")
        return weights

    def save(self) -> None:
        """Writes a checkpoint, and brings run.json up to date."""
        weights = self.weights()
        episodes, state = self.source.state()
        stop = {"stopped_with_budget": self.budget if self.stopped else None}
        state |= stop | {
            "frames": self.frames,
            "position": dataclasses.asdict(self.position),
            "recorder": self.recorder.state(),
            "hooks": {name: hook.state for name, hook in self.hooks.items()},
        }
        at = {"agent_steps": self.position.agent_steps, "gradient_steps": self.position.gradient_steps}
        oldest = checkpoints.write(self.folder, **at, checkpoint=checkpoints.Checkpoint(weights, episodes, state))
        eval_log = {key: state["recorder"][f"eval_{key}"] for key in ("rows", "checksum")}
        latest = {"frames": self.frames, "latest_return": self.recorder.eval_return, "eval_log": eval_log}
        self.write_record(latest | at | stop)
        self.source.forget(oldest)
        self._last_save = time.monotonic()
