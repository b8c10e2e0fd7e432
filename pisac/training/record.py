"""run.json: what a run was made with, whether a command continues it, and how it ended."""

import contextlib
import hashlib
import importlib.metadata
import platform
import subprocess
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import pisac
from pisac import machine
from pisac.config import schedules, sources, users_code
from pisac.config.registry import ActiveConfig
from pisac.config.settings import TARGET
from pisac.config.syntax import format_value
from pisac.core.types import Field, Spaces
from pisac.errors import InputError, Interrupted, RunFailed, describe, users_line
from pisac.storage import contents as hashing
from pisac.storage import finish
from pisac.storage.run_dir import FORMAT_VERSION, Record, RunDir
from pisac.training import runtime
from pisac.training.run import Source

_PACKAGES = (
    "tensorflow",
    "tensorflow-probability",
    "tf-agents",
    "numpy",
    "dm-control",
    "mujoco",
    "gymnasium",
    "gin-config",
)
_SOURCE = Path(pisac.__file__).resolve().parent
_CODE_FOLDERS = ("agent", "agents", "core", "data", "encoders", "envs", "objectives", "training")


def _git_commit() -> str | None:
    """The commit of the checkout that pisac runs from, if it runs from one."""
    if not (_SOURCE.parent / ".git").exists():
        return None
    try:
        git = subprocess.run(
            ["git", "-C", str(_SOURCE), "rev-parse", "HEAD"], capture_output=True, text=True, timeout=10
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return git.stdout.strip() if git.returncode == 0 else None


def _source_hash() -> str:
    """A hash of the code that trains, which also covers uncommitted edits."""
    digest = hashlib.sha256()
    for folder in (".", *_CODE_FOLDERS):
        for path in sorted((_SOURCE / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def make(config: ActiveConfig, source: Source, stored: Record | None) -> dict[str, Any]:
    """The record of a run that is about to start or to resume."""
    s, model, (hashes, folders) = config.settings, source.model, config.users_code()
    fresh = {"kind": source.kind, "task": s.task, "seed": s.seed, "variant": None, "grid": {}, "warnings": []}
    fresh |= {"frames": 0, "agent_steps": 0, "gradient_steps": 0, "latest_return": None}
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    spaces = model.spaces
    return {
        **fresh,
        **{key: value for key, value in (stored or {}).items() if key != "traceback"},
        "format_version": FORMAT_VERSION,
        "status": "running",
        "reason": None,
        "observation_shape": [*s.image_shape[:2], s.image_shape[2] * s.frame_stack],
        "state_size": spaces.state_size,
        "action_minimum": np.asarray(spaces.action_minimum, np.float32).tolist(),
        "action_maximum": np.asarray(spaces.action_maximum, np.float32).tolist(),
        "discrete_actions": spaces.discrete,
        "action_choices": spaces.choices,
        "fields": {name: field._asdict() for name, field in spaces.fields.items()},
        "state_fields": list(spaces.state_fields),
        "precision": model.learner.precision,
        "device": runtime.device_name(),
        "compiler": "XLA" if model.learner.xla else "TensorFlow's graph" if s.use_tf_functions else "none",
        "replay": "device" if source.sampler.resident else "host",
        **source.facts,
        "versions": {"pisac": pisac.__version__, "python": platform.python_version(), **versions},
        "hardware": {"cpu": machine.cpu_name(), "architecture": platform.machine(), "gpus": runtime.gpu_names()},
        "threads": runtime.threads(),
        "threads_per_op": runtime.threads_per_op(),
        "git_commit": _git_commit(),
        "modules": {"pisac": _source_hash(), **hashes},
        "module_folders": folders,
        "observers": config.observers(),
    }


def spaces_of(stored: Record) -> Spaces:
    """The task as the run knew it, with no simulator."""
    fields = {name: Field(**field | {"shape": tuple(field["shape"])}) for name, field in stored["fields"].items()}
    bounds = stored["action_minimum"], stored["action_maximum"]
    return Spaces(*bounds, stored["state_size"], stored["action_choices"], fields, stored["state_fields"])


def with_stored_fields(spaces: Spaces, stored: Record | None) -> Spaces:
    """Keeps only the fields that a stored run began with, since its episodes hold no others."""
    return spaces.with_fields(list(stored["fields"])) if stored else spaces


def contents(config: ActiveConfig) -> dict[str, str]:
    """A hash of the files that each setting names. Hooks' settings are left out, since those may name outputs."""
    settings = config.in_force()
    hooks = [hook.name.rpartition("/")[2] for hook in settings[f"{TARGET}.hooks"]]
    return hashing.of_settings(sources.without_hooks(settings, hooks))


def summary(facts: dict[str, Any]) -> str:
    named = [f"{key} {facts[key]}" for key in ("device", "precision", "compiler", "replay", "renderer") if key in facts]
    return f"Using {'; '.join(named)}."


def has_begun(folder: RunDir, stored: Record) -> bool:
    """Whether the run has taken a step or written a checkpoint. If not, it was killed while it was being made."""
    data = [path for place in (folder.checkpoints, folder.episodes, folder.snapshots) for path in place.glob("*.npz")]
    return bool(data) or stored["gradient_steps"] + stored["agent_steps"] > 0


def check(folder: RunDir, stored: Record, config: ActiveConfig, source: Source, ignore: Sequence[str] = ()) -> bool:
    """Refuses to continue a run that learns something else, or has lost files. Returns whether it is finished."""
    if not (folder.config.exists() or has_begun(folder, stored)):
        return False
    if stored["kind"] != source.kind:
        raise InputError(f"{folder.root} holds another kind of run ({stored['kind']}). Choose a new folder.")
    before, now = stored.get("contents", {}), contents(config)
    same_files = {key: before[key] == now[key] for key in before.keys() & now.keys()}  # Wherever they lie now.
    differing = config.differences(sources.read_stored(folder.config), stored.get("observers", []))
    differences = [
        f"{sources.short_key(key)} was {format_value(old)} and is now {format_value(new)}"
        for key, (old, new) in differing.items()
        if sources.short_key(key) not in (*source.length_settings, *ignore) and key not in same_files
    ]
    differences += [f"{sources.short_key(key)} leads to other files" for key, same in same_files.items() if not same]
    if stored.get("episodes_hash") != source.facts.get("episodes_hash"):
        differences.append("the episode files have changed")
    if differences:
        raise InputError(
            f"{folder.root} holds a run that learns differently: {'; '.join(differences)}. "
            f"To continue it, use --config {folder.config}; otherwise choose a new folder."
        )
    plan = source.model.plan
    reached = (plan.agent_steps, plan.updates) <= (stored["agent_steps"], stored["gradient_steps"])
    stopped = stored.get("stopped_with_budget") == (plan.agent_steps or plan.updates)
    finished = stored["status"] == "finished" and (
        reached or stopped or config.settings.stops_at(stored["latest_return"])
    )
    if finished:
        finish.check_files(folder)
    return finished


def _platform(record: dict[str, Any]) -> dict[str, Any]:
    """All that a run's numbers depend on, besides its settings and its code."""
    keys = [key for key in ("threads", "threads_per_op", "renderer", "compiler") if key in record]
    return record["versions"] | record["hardware"] | {key: record[key] for key in keys}


def changes(stored: Record, now: dict[str, Any], config: ActiveConfig) -> list[str]:
    """A warning for each thing that differs from the run's last start, and so may change its numbers."""
    edited = users_code.edited(now["modules"], stored["modules"])
    found = [f"The code of {name} has changed since this run last started." for name in edited]
    if not edited and stored["git_commit"] != now["git_commit"]:
        found.append(f"The code has changed from git commit {stored['git_commit']} to {now['git_commit']}.")
    old, new = _platform(stored), _platform(now)
    differing = [f"{key} was {old[key]} and is {new[key]}" for key in new if old.get(key, new[key]) != new[key]]
    if differing:
        found.append(f"The numbers may differ from an unbroken run's: {'; '.join(differing)}.")
    other_budget = any(stored.get(key) != now.get(key) for key in ("budget_frames", "budget_updates"))
    if other_budget and schedules.follow_the_budget(config.in_force()):
        found.append(
            f"The schedules follow a new budget from update {stored['gradient_steps']:,} on, so this run differs "
            "from one that had that budget from its start."
        )
    return found


@contextlib.contextmanager
def kept_current(folder: RunDir, record: dict[str, Any], warnings: list[str]) -> Iterator[Callable[[dict], None]]:
    """Yields a function that changes keys of run.json. On exit, records how the run ended."""

    def write(changed: dict[str, Any]) -> None:
        record.update(changed, warnings=list(dict.fromkeys([*record["warnings"], *warnings])))
        folder.write_record(record)

    try:
        write({})
        folder.reserve_space()
        yield write
        record["status"] = "finished"
    except KeyboardInterrupt as stop:
        record |= {
            "status": "interrupted",
            "reason": str(stop) if isinstance(stop, Interrupted) else "KeyboardInterrupt",
        }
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
            write({})
