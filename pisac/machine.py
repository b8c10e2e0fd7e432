"""What this computer offers: cores, memory and GPUs, within the limits of a container."""

import contextlib
import itertools
import math
import os
import platform
import re
import subprocess
from pathlib import Path

import psutil

from pisac.errors import InputError

THREADS_VARIABLE = "PISAC_THREADS"


def _cgroup_values(name: str, root: Path) -> list[list[str]]:
    """The words of control file `name` in this process's cgroup and each one above it."""
    folders = {root}
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            own = Path(controller.split(",")[0], path.lstrip("/"))
            folders |= {root / folder for folder in (own, *own.parents)}
    return [(folder / name).read_text().split() for folder in sorted(folders) if os.access(folder / name, os.R_OK)]


def cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    first_version = zip(*(_cgroup_values(f"cpu.cfs_{name}_us", cgroups) for name in ("quota", "period")))
    limits = [*_cgroup_values("cpu.max", cgroups), *(quota + period for quota, period in first_version)]
    quotas = [int(quota) / int(period) for quota, period in limits if quota not in ("max", "-1")]
    return min([visible, *map(math.ceil, quotas)])


def threads() -> int:
    """How many threads a new run computes with."""
    value = os.environ.get(THREADS_VARIABLE, "").strip()
    if value and not (value.isdecimal() and 0 < int(value) <= 1024):
        raise InputError(f"{THREADS_VARIABLE} must be a whole number from 1 to 1024, not {value!r}.")
    return int(value) if value else cores()


def memory_bytes(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    values = _cgroup_values("memory.max", cgroups) + _cgroup_values("memory.limit_in_bytes", cgroups)
    return min([psutil.virtual_memory().total, *(int(words[0]) for words in values if words[0] != "max")])


def _cpu_fact(name: str) -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith(name):
                return line.partition(":")[2].strip()
    return ""


def cpu_name() -> str:
    return _cpu_fact("model name") or platform.processor() or platform.machine()


def cpu_has_bfloat16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & set(_cpu_fact("flags").split()))


def gpus() -> list[str]:
    """The NVIDIA cards that this process may use, as CUDA_VISIBLE_DEVICES names them."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    present = [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    # CUDA takes numbers and the starts of UUIDs, and stops at the first entry that names no card.
    uuids = re.findall(r"UUID: ([\w/-]+)", listing)
    return list(
        itertools.takewhile(
            lambda card: card in present or (len(card) > 4 and any(uuid.startswith(card) for uuid in uuids)),
            visible.replace(" ", "").split(","),
        )
    )


def gpu_free_bytes() -> int | None:
    """The free memory of the first GPU that this process may use, if its driver tells."""
    with contextlib.suppress(OSError, subprocess.TimeoutExpired, IndexError, ValueError):
        query = ["nvidia-smi", "-i", gpus()[0], "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
        return int(subprocess.run(query, capture_output=True, text=True, timeout=20).stdout) * 2**20
    return None
