"""Builds a run, or takes up a stored one, and trains it in its folder."""

import contextlib
import dataclasses
import os
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from pisac import machine, signals
from pisac.agent import variables
from pisac.config import checks, registry, sources, syntax, unused
from pisac.config.settings import FIELDS, TARGET, changes_learning
from pisac.errors import InputError, RunFailed, announce, as_bad_input, collected_warnings, warn
from pisac.hooks import is_tracker
from pisac.storage import checkpoints, files, trust
from pisac.storage.run_dir import Record, RunDir
from pisac.summaries.recorder import Recorder
from pisac.training import build, continuation, loop, offline, record, resets, runtime, trackers  # noqa: F401  (gin names)
from pisac.training.online import Online
from pisac.training.run import Run, Source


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
        if stored and record.check(folder, stored, run.config, run.source):
            print(f"This run is already finished, and nothing was changed. {run.source.how_to_extend}")
            return
        facts = record.make(run.config, run.source, stored) | (labels or {})
        facts["command"] = config.digest()
        facts["first_command"] = continuation.first_command(stored, continuation.describe(config))
        _resume_or_begin(run, stored, facts)

        run.signals = stack.enter_context(signals.requests_to_stop())
        if not stored:
            stack.enter_context(folder.lock())
            if folder.record.exists():
                raise InputError(f"Another process has just made a run in {folder.root}. Choose another folder.")
        run.write_record = stack.enter_context(record.kept_current(folder, facts, warnings))
        _open_folder(run, stored, facts, stack)
        try:
            batches = run.sampler.batches(run.position.gradient_steps)
            loop.run_to_end(run, stack.enter_context(contextlib.closing(batches)))
        except RunFailed:
            run.read_metrics()  # A loss that is not finite would be the cause.
            raise


@contextlib.contextmanager
def prepare(
    folder: RunDir,
    config: sources.Config,
    make_source: Callable[..., Source] | None = None,
    stored: Record | None = None,
) -> Iterator[Run]:
    """Builds every part, and changes no file. Inside, gin holds the run's config."""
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
        with as_bad_input():
            run = Run(folder, active, (make_source or Online)(active, folder, stored, resources))
            if not stored:  # A run that is under way is not stranded.
                build.check_draws_are_seeded(run.graph, run.policy, run.sampler.row)
            read, copies = run.source.model.settings_read, run.learner.row.copies
            checks.check_agent_options(run.settings, active.bindings, read, copies)
        yield run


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


def warnings_of(run: Run) -> list[str]:
    """A line for each of the user's settings that has no effect."""
    idle = run.source.model.idle_settings(run.settings)
    return unused.warnings(run.settings, run.config.bindings, run.config.unread(), idle)


def _resume_or_begin(run: Run, stored: Record | None, facts: dict[str, Any]) -> None:
    """Loads the checkpoint or the encoder to start from, and tells the user all that they should know beforehand."""
    s, config, model = run.settings, run.config, run.source.model
    warnings = [*warnings_of(run), *runtime.warnings()]
    if stored and record.has_begun(run.folder, stored):
        run.restore(checkpoints.read_newest(run.folder.checkpoints)[1])
        facts["contents"] = record.contents(config) | facts.get("contents", {})
        warnings += record.changes(stored, facts, config)
        opening = f"Resuming {run.folder.root} at {run.frames:,} frames and {run.position.gradient_steps:,} updates."
    else:
        facts["contents"] = record.contents(config)
        if s.init_encoder_from:
            facts["contents"][f"{TARGET}.init_encoder_from"] = model.encoders.start_from(s.init_encoder_from)
        note = " Its earlier start was stopped before the first step." if stored else ""
        opening = f"Starting {run.folder.root} with seed {s.seed}.{note}"
    run.recorder = Recorder(run.folder, run.position, s.action_repeat, run.saved.get("recorder", {}))
    with as_bad_input():
        for hook in run.hooks.values():
            hook.check(run)
    trust.remember(facts["modules"].keys() - {"pisac"}, facts["module_folders"])
    for warning in warnings:
        warn(warning)
    print(opening, record.summary(facts), sep="\n", flush=True)


def _open_folder(run: Run, stored: Record | None, facts: dict[str, Any], stack: contextlib.ExitStack) -> None:
    """Cuts the folder back to the checkpoint, and starts the hooks, the logs and the source."""
    folder, position = run.folder, run.position
    folder.begin_ledger(stored or {"gradient_steps": 0}, run.recorder.event_files)
    folder.remove_partial_files()
    files.write_text(folder.config, run.config.text())
    checkpoints.delete_after(folder, position.agent_steps, position.gradient_steps)
    for hook in run.hooks.values():
        hook.start(run)
        stack.callback(hook.close)
    labels = _changed_settings(run) | {key: facts[key] for key in ("task", "variant", "seed")} | facts["grid"]
    listening = {name: hook for name, hook in run.hooks.items() if is_tracker(hook)}
    run.recorder.open(run.settings.summaries_flush_secs, run.config.text(), labels, listening)
    stack.callback(_close_quietly, run)
    stack.enter_context(run.display)
    if not run.saved:
        run.save()
    run.source.start(run)
    if run.saved and run.saved["hooks"] != {name: hook.state for name, hook in run.hooks.items()}:
        run.save()  # Keeps what a hook has set at its start, such as a tracker's ID.


def _changed_settings(run: Run) -> dict[str, Any]:
    """The settings that change what is learned and are not at their defaults, by the name that `--set` takes."""
    defaults = sources.part_defaults() | {f"{TARGET}.{name}": field.default for name, field in FIELDS.items()}
    return {
        sources.short_key(key): syntax.as_plain(value)
        for key, value in run.config.in_force().items()
        if changes_learning(key) and value != defaults.get(key)
    }


def _close_quietly(run: Run) -> None:
    """Stops the profiler and TensorBoard's writer. An error here must not hide the fault that ended the run."""
    with contextlib.suppress(tf.errors.OpError):
        run.profile(False)
    with contextlib.suppress(tf.errors.OpError):
        run.recorder.board.close()
