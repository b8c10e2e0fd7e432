"""A job's life in its folder: check everything, start or resume, and record how it ended."""

import contextlib
import os
import secrets
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pisac import machine, signals
from pisac.config import checks, registry, sources
from pisac.config.settings import Settings
from pisac.config.sources import Config
from pisac.config.syntax import format_value
from pisac.errors import InputError, Interrupted, RunFailed, as_bad_input, describe, users_line, warn
from pisac.storage import checkpoints, run_dir
from pisac.storage.run_dir import RunDir
from pisac.training import build, provenance, runtime
from pisac.training.job import Job

AnyJob = TypeVar("AnyJob", bound=Job)
Record = dict[str, Any]


@contextlib.contextmanager
def prepare(
    folder: RunDir,
    config: Config,
    make_job: Callable[[Settings, RunDir], AnyJob],
    stored: Record | None,
    trace: bool = True,
) -> Iterator[tuple[AnyJob, registry.ActiveConfig]]:
    """Builds a job and refuses whatever is wrong with it. `stored` is the folder's record, if it has one."""
    config.check_plain_settings()
    if config.get("random_seed") is None:
        config += sources.plain("the seed", random_seed=stored["seed"] if stored else secrets.randbelow(2**31))
    if stored:
        config += Config(folders=tuple(map(Path, stored["module_folders"])))
    runtime.start(stored["threads"] if stored else machine.threads())
    with registry.activate(config) as active:
        job = make_job(active.settings, folder)
        with job.resources:
            with as_bad_input():
                job.assemble(stored["precision"] if stored else None)
                if trace:
                    build.trace(active.settings, job.model.learner, sac=job.kind == "train")
            if stored and (folder.config.exists() or _has_begun(folder)):
                check_same_run(folder, job, active)
            yield job, active


def check_same_run(folder: RunDir, job: Job, active: registry.ActiveConfig, ignore: Sequence[str] = ()) -> None:
    """Refuses a job that would not learn what the run in `folder` learns."""
    stored = folder.read_record()
    if stored["kind"] != job.kind:
        raise InputError(f"{folder.root} was made by `pisac {stored['kind']}`. Choose a new folder.")
    differences = [
        f"{sources.short_key(key)} was {format_value(old)} and is now {format_value(new)}"
        for key, (old, new) in active.differences(sources.read_stored(folder.config)).items()
        if sources.short_key(key) not in (*job.length_settings, *ignore)
    ]
    if stored.get("episodes_hash") != job.facts().get("episodes_hash"):
        differences.append("the episode files have changed")
    if differences:
        raise InputError(
            f"{folder.root} holds a run that learns differently: {'; '.join(differences)}. "
            f"To continue it, use --config {folder.config}; otherwise choose a new folder."
        )


def _has_begun(folder: RunDir) -> bool:
    """The first checkpoint comes before any step, so a folder with none and no data was killed while being made."""
    data = [path for place in (folder.checkpoints, folder.episodes, folder.snapshots) for path in place.glob("*.npz")]
    return bool(data) or folder.read_record()["gradient_steps"] + folder.read_record()["agent_steps"] > 0


def run(
    root_dir: str | os.PathLike,
    config: Config,
    make_job: Callable[[Settings, RunDir], Job],
    labels: Record | None = None,
) -> None:
    """Runs a job to its end in `root_dir`, from wherever that folder stands. `labels` go into run.json."""
    folder = RunDir(root_dir)
    folder.check_is_run_or_empty()
    with contextlib.ExitStack() as stack:
        stored = None
        if folder.record.exists():
            folder.read_record()  # A newer format is refused before even the lock is touched.
            stack.enter_context(folder.lock())
            stored = folder.read_record()
        job, active = stack.enter_context(prepare(folder, config, make_job, stored))
        if stored and job.is_done(stored):
            print(f"This run is already finished, and nothing was changed. {job.how_to_extend}")
            return
        for warning in checks.warnings(active.settings, active.bindings, active.unread()):
            warn(warning)
        record = _new_record(job, active, stored) | (labels or {})
        resumed_from = None
        if stored and _has_begun(folder):
            resumed_from, checkpoint = checkpoints.read_newest(folder.checkpoints)
            job.restore(checkpoint)
            for change in provenance.changes(stored, record):
                warn(change)
            print(
                f"Resuming {folder.root} at {job.recorder.frames:,} frames and {job.position.gradient_steps:,} updates."
            )
        else:
            job.begin()
            note = " Its earlier start was stopped before the first step." if stored else ""
            print(f"Starting {folder.root} with seed {active.settings.seed}.{note}")
        received = stack.enter_context(signals.requests_to_stop())
        if not stored:
            stack.enter_context(folder.lock())
            if folder.record.exists():
                raise InputError(f"Another process has just made a run in {folder.root}. Choose another folder.")
        with _recording_the_end(folder, record):
            folder.write_record(record)
            folder.reserve_space()
            folder.remove_partial_files()
            run_dir.write_text(folder.config, active.text())
            if resumed_from:
                checkpoints.delete_after(resumed_from)
            job.run(record, active.text(), received)


def _new_record(job: Job, active: registry.ActiveConfig, stored: Record | None) -> Record:
    fresh = {
        "format_version": run_dir.FORMAT_VERSION,
        "kind": job.kind,
        "status": "running",
        "reason": None,
        "task": active.settings.task,
        "seed": active.settings.seed,
        "variant": None,
        "grid": {},
        "frames": 0,
        "agent_steps": 0,
        "gradient_steps": 0,
        "latest_return": None,
    }
    kept = {key: value for key, value in (stored or {}).items() if key not in ("status", "reason", "traceback")}
    return fresh | kept | job.facts() | provenance.collect(active, runtime.threads())


@contextlib.contextmanager
def _recording_the_end(folder: RunDir, record: Record) -> Iterator[None]:
    try:
        yield
        record["status"] = "finished"
    except Interrupted as stop:
        record |= {"status": "interrupted", "reason": str(stop)}
        raise
    except KeyboardInterrupt:
        record |= {"status": "interrupted", "reason": "KeyboardInterrupt"}
        raise
    except Exception as error:
        reason = describe(error) + users_line(error)
        record |= {"status": "failed", "reason": reason, "traceback": traceback.format_exc()}
        raise RunFailed(
            f"The run failed: {reason.rstrip('.')}. Once that is mended, the same command resumes it."
        ) from error
    finally:
        with contextlib.suppress(OSError) if record["status"] == "failed" else contextlib.nullcontext():
            folder.release_space()
            folder.write_record(record)
