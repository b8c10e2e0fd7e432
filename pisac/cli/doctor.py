"""`pisac doctor`. Whatever can crash is tried in a child process, so this works when those things are broken."""

import importlib.metadata
import platform
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from pisac import machine
from pisac.envs import renderer
from pisac.errors import InputError

_REINSTALL = "Delete .venv and run scripts/pisac again. In an environment of your own, run `pip install` again."
_PAPER_RUN_GB = 4.5
_LEAST_DISK_GB = 2.0

# A convolution needs cuDNN, and a compiled one ptxas and libdevice too.
_TRIAL = """
import pisac, tf_agents, tensorflow as tf
from pisac.training import runtime
runtime.start(1)
print(len(tf.config.list_physical_devices("GPU")), flush=True)
convolve = lambda x: tf.exp(tf.nn.conv2d(x, tf.ones([3, 3, 4, 4]), 1, "VALID"))
convolve(tf.zeros([1, 8, 8, 4])).numpy()
print("convolved", flush=True)
tf.function(convolve, autograph=False, jit_compile=True)(tf.zeros([1, 8, 8, 4])).numpy()
"""


def _python() -> str:
    if not (3, 11) <= sys.version_info[:2] <= (3, 13):
        raise InputError(
            f"This is {platform.python_version()}, and pisac needs 3.11 to 3.13. Try `uv python install 3.11`."
        )
    return f"{platform.python_version()} on {machine.cpu_name()}, {machine.cores()} cores"


def _libraries() -> str:
    from packaging.requirements import Requirement

    found, wrong = [], []
    for requirement in map(Requirement, importlib.metadata.requires("pisac") or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            try:
                version = importlib.metadata.version(requirement.name)
            except importlib.metadata.PackageNotFoundError:
                wrong.append(f"{requirement.name} is missing")
                continue
            found.append(f"{requirement.name} {version}")
            if version not in requirement.specifier:
                wrong.append(f"{found[-1]} is not {requirement.specifier}")
    if wrong:
        raise InputError(f"{'; '.join(wrong)}. {_REINSTALL}")
    return ", ".join(found)


def _tensorflow() -> str:
    child = subprocess.run([sys.executable, "-c", _TRIAL], capture_output=True, text=True, timeout=900)
    steps, present = child.stdout.split(), len(machine.gpus())
    if child.returncode:
        cause = (child.stderr.strip().splitlines() or [f"status {child.returncode}"])[-1]
        if not steps:
            raise InputError(f"It does not load ({cause}). {_REINSTALL}")
        raise InputError(
            f"It loads, but a {'compiled ' if 'convolved' in steps else ''}convolution fails ({cause}). {_REINSTALL}"
        )
    if present and not int(steps[0]):
        has_cuda = any(found.name.startswith("nvidia-cudnn") for found in importlib.metadata.distributions())
        fix = (
            "CUDA's libraries are installed, so check the driver's version." if has_cuda else "Run `scripts/setup gpu`."
        )
        raise InputError(f"It sees none of the {present} NVIDIA GPUs. {fix}")
    instructions = "" if machine.cpu_has_bfloat16() else "no "
    return f"convolves, and sees {steps[0]} GPUs; the CPU has {instructions}bfloat16 instructions"


def _renderer() -> str:
    found = renderer.choose()
    return f"{found.name} through {found.backend}, {found.milliseconds:.1f} ms per image"


def _memory() -> str:
    gigabytes = machine.memory_bytes() / 1e9
    if gigabytes < _PAPER_RUN_GB:
        raise InputError(
            f"{gigabytes:.1f} GB is too little for a paper-size run. Use --config cpu, or a smaller replay."
        )
    return f"{gigabytes:.1f} GB"


def _disk() -> str:
    gigabytes = shutil.disk_usage(Path.cwd()).free / 1e9
    if gigabytes < _LEAST_DISK_GB:
        raise InputError(f"Only {gigabytes:.1f} GB are free here. Free some, or give --root_dir on another disk.")
    return f"{gigabytes:.0f} GB free here"


def run() -> int:
    """Prints a line per check, and returns 1 if any found a problem."""
    checks: dict[str, Callable[[], str]] = {
        "Python": _python,
        "Libraries": _libraries,
        "TensorFlow": _tensorflow,
        "Renderer": _renderer,
        "Memory": _memory,
        "Disk": _disk,
    }
    status = 0
    for name, check in checks.items():
        try:
            print(f"ok       {name}: {check()}", flush=True)
        except (InputError, ImportError, OSError, subprocess.TimeoutExpired) as problem:
            print(f"PROBLEM  {name}: {problem}", flush=True)
            status = 1
    return status
