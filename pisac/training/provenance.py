"""What a run was made with: code, libraries and hardware. A seed repeats exactly only while these stay the same."""

import hashlib
import importlib.metadata
import platform
import subprocess
from pathlib import Path
from typing import Any

import pisac
from pisac import machine
from pisac.config.registry import ActiveConfig
from pisac.training import runtime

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
_CODE_FOLDERS = ("agent", "data", "encoders", "envs", "objectives", "training")


def _git_commit() -> str | None:
    """Of the checkout that pisac runs from, if it runs from one."""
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
    """Covers uncommitted edits to the code that trains."""
    digest = hashlib.sha256()
    for folder in (".", *_CODE_FOLDERS):
        for path in sorted((_SOURCE / folder).glob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def collect(config: ActiveConfig, threads: int) -> dict[str, Any]:
    hashes, folders = config.users_code()
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "versions": {"pisac": pisac.__version__, "python": platform.python_version(), **versions},
        "hardware": {"cpu": machine.cpu_name(), "architecture": platform.machine(), "gpus": runtime.gpu_names()},
        "threads": threads,
        "threads_per_op": runtime.threads_per_op(),
        "git_commit": _git_commit(),
        "modules": {"pisac": _source_hash(), **hashes},
        "module_folders": folders,
    }


def changes(stored: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Sentences on what differs from the run's last start."""
    edited = [name for name, digest in now["modules"].items() if stored["modules"].get(name, digest) != digest]
    found = [f"The code of {name} has changed since this run last started." for name in edited]
    if not edited and stored["git_commit"] != now["git_commit"]:
        found.append(f"The code has changed from git commit {stored['git_commit']} to {now['git_commit']}.")
    old, new = (
        record["versions"]
        | record["hardware"]
        | {key: record.get(key) for key in ("threads", "threads_per_op", "renderer")}
        for record in (stored, now)
    )
    if differing := [f"{key} was {old.get(key)} and is {value}" for key, value in new.items() if old.get(key) != value]:
        found.append(f"The numbers may differ from an unbroken run's: {'; '.join(differing)}.")
    return found
