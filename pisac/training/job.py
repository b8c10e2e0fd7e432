"""What training and pretraining share: updates, their summaries, and saving."""

import contextlib
import dataclasses
import math
import time
from typing import Any

import numpy as np
import tensorflow as tf

from pisac.agent import variables
from pisac.agent.graph import Report
from pisac.config.settings import Settings
from pisac.data import dataset
from pisac.errors import InputError, Interrupted, RunFailed
from pisac.storage import checkpoints, run_dir, snapshots
from pisac.storage.episodes import Episode
from pisac.training import build, pictures
from pisac.training.loop import Plan, Position
from pisac.training.progress import Display
from pisac.training.recorder import Recorder, effective_rank

SAVE_SECONDS = 600
_RANK_EVERY = 10  # Updates. An eigendecomposition on each would slow the small presets.


class Job:
    """Call `assemble`, then `begin` or `restore`, then `run`. Only the last one writes to the folder."""

    kind: str  # As run.json names it.
    how_to_extend: str
    length_settings: tuple[str, ...] = ()  # Settings that only say how long this kind of job is.
    model: build.Model
    plan: Plan
    sampler: dataset.Sampler

    def __init__(self, settings: Settings, folder: run_dir.RunDir) -> None:
        self.settings, self.folder = settings, folder
        self.position = Position()
        self.resources = contextlib.ExitStack()
        self._profiling = False

    def assemble(self, precision: str | None) -> None:
        """Builds `model`, `plan` and `sampler`. `precision` is what 'auto' chose earlier in this run."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        """What run.json says about this kind of job."""
        spec = self.model.policy.action_spec
        return {
            "observation_shape": list(self.model.policy.time_step_spec.observation.shape),
            "action_minimum": spec.minimum.tolist(),
            "action_maximum": spec.maximum.tolist(),
            "precision": self.model.learner.options.precision,
        }

    def is_done(self, record: dict[str, Any]) -> bool:
        """Whether the run in `record` has already got as far as this job would take it."""
        return record["status"] == "finished" and self._planned() <= (record["agent_steps"], record["gradient_steps"])

    def _planned(self) -> tuple[int, int]:
        return self.plan.agent_steps, self.plan.updates_after(self.plan.agent_steps)

    def begin(self) -> None:
        if self.settings.init_encoder_from:
            build.start_encoders_from(self.settings.init_encoder_from, self.model.encoders)
        self.recorder = Recorder(self.folder, self.position, self.settings.action_repeat, {})

    def restore(self, checkpoint: checkpoints.Checkpoint) -> None:
        """Takes the whole state from `checkpoint`, or raises. It changes no file."""
        self.position = Position(**checkpoint.state["position"])
        if (self.position.agent_steps, self.position.gradient_steps) > self._planned():
            raise InputError(
                f"{self.folder.root} is already at {checkpoint.state['frames']:,} frames and "
                f"{self.position.gradient_steps:,} updates, past this budget. Give a larger one."
            )
        self.recorder = Recorder(self.folder, self.position, self.settings.action_repeat, checkpoint.state["recorder"])
        state = variables.named(self.model.learner)
        if problem := variables.mismatch(state, checkpoint.variables):
            raise InputError(
                f"The checkpoint in {self.folder.root} does not fit the networks: {problem}. "
                "Undo the change to the code, or start in a new folder."
            )
        variables.assign(state, checkpoint.variables)

    def run(self, record: dict[str, Any], config_text: str, signals: list[int]) -> None:
        """Runs to the end. Each save also brings `record`, and run.json, up to date."""
        self._record, self._signals = record, signals
        self.recorder.open(self.settings.summaries_flush_secs, config_text)
        self._last_save = time.monotonic()
        with contextlib.ExitStack() as stack:
            stack.callback(self._close_quietly)
            self._next_batch = stack.enter_context(dataset.batches(self.sampler, self.position.gradient_steps))
            self.display = stack.enter_context(self._make_display())
            if not checkpoints.listing(self.folder.checkpoints):
                self.save()
            self._work()

    def _close_quietly(self) -> None:
        """After a fault these can fail too, and must not hide its cause."""
        with contextlib.suppress(tf.errors.OpError):
            self._profile(False)
        with contextlib.suppress(tf.errors.OpError):
            self.recorder.board.close()

    def _make_display(self) -> Display:
        raise NotImplementedError

    def _work(self) -> None:
        raise NotImplementedError

    def _pictures_due_by_default(self) -> bool:
        raise NotImplementedError

    def pause(self) -> None:
        """A point at which the run can be saved."""
        if self._signals or time.monotonic() - self._last_save > SAVE_SECONDS:
            self.save()
            if self._signals:
                raise Interrupted(self._signals[0])

    def update(self) -> None:
        s, step = self.settings, self.position.gradient_steps
        self._profile(s.profile_steps is not None and s.profile_steps[0] <= step <= s.profile_steps[1])
        with (
            tf.profiler.experimental.Trace("update", step_num=step, _r=1)
            if self._profiling
            else contextlib.nullcontext()
        ):
            batch = self._next_batch()
            report = self.model.learner.update(batch)
        if broken := [tag for tag, value in report.metrics.items() if not math.isfinite(value)]:
            tag = next((tag for tag in broken if "loss" in tag.lower()), broken[0])
            raise RunFailed(f"{tag} is {report.metrics[tag]} at gradient step {step} ({self.recorder.frames} frames).")
        if step % _RANK_EVERY == 0 and "Encoder/features" in report.histograms:
            report.metrics["Encoder/effective_rank"] = effective_rank(report.histograms["Encoder/features"].numpy())
        self.recorder.pretraining = step <= self.plan.pretraining_updates
        self.recorder.add_update(report.metrics)
        on_interval = s.summary_interval and step % s.summary_interval == 0
        ends_pretraining, ends_run = step == self.plan.pretraining_updates, step == self._planned()[1]
        if on_interval or (s.summary_interval and (ends_pretraining or ends_run)):
            # The last point leaves the means alone, so that an extended run goes on as an unbroken one would.
            self.recorder.summarize(self._histograms(batch, report), reset=bool(on_interval or ends_pretraining))
        interval = s.image_summary_interval
        if self._pictures_due_by_default() if interval is None else interval and step % interval == 0:
            self.recorder.pictures(pictures.of_update(self.sampler, step - 1, batch, report.images))

    def _histograms(self, batch: dataset.Batch, report: Report) -> dict[str, Any]:
        histograms = {f"Gradients/{name}": gradient for name, gradient in report.gradients.items()}
        if self.settings.summarize_grads_and_vars:
            histograms |= {
                f"Weights/{name}": weight for name, weight in variables.trainable(self.model.learner).items()
            }
        if self.settings.debug_summaries:
            histograms |= report.histograms | {"Batch/x0": batch.views["x0"][:8], "Batch/actions": batch.actions}
            histograms |= {"Batch/rewards": batch.rewards, "Batch/discount": batch.discount}
        return histograms

    def _profile(self, wanted: bool) -> None:
        if wanted != self._profiling:
            self._profiling = wanted
            if wanted:
                tf.profiler.experimental.start(str(self.folder.root))
            else:
                tf.profiler.experimental.stop()

    def _weights(self) -> dict[str, np.ndarray]:
        weights = variables.read(variables.named(self.model.learner))
        for name, values in weights.items():
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                raise RunFailed(f"The weight {name} is not finite at gradient step {self.position.gradient_steps}.")
        return weights

    def snapshot(self) -> None:
        run_dir.write_arrays(self.folder.snapshot(self.recorder.frames), snapshots.select(self._weights()))

    def save(self) -> None:
        self._write_checkpoint(None, {})

    def _write_checkpoint(self, episode: Episode | None, extra: dict[str, Any]) -> int:
        """Returns the agent steps of the oldest checkpoint that is kept."""
        at = {"agent_steps": self.position.agent_steps, "gradient_steps": self.position.gradient_steps}
        state = {"frames": self.recorder.frames, "position": dataclasses.asdict(self.position), **extra}
        checkpoint = checkpoints.Checkpoint(self._weights(), episode, state | {"recorder": self.recorder.state()})
        oldest = checkpoints.write(self.folder.checkpoints, checkpoint=checkpoint, **at)
        self._record |= {"frames": self.recorder.frames, **at, "latest_return": self.recorder.eval_return}
        self.folder.write_record(self._record)
        self._last_save = time.monotonic()
        return oldest
