"""Finds an OpenGL backend that draws. Each candidate is tried in a child process, since a bad driver can crash."""

import ctypes
import functools
import importlib
import json
import os
import re
import subprocess
import sys
import threading
import time
import types
from typing import Any

import psutil

from pisac import compat, machine
from pisac.errors import InputError, warn

INSTALL_HINT = (
    "On Debian or Ubuntu: sudo apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri. "
    "On Fedora: sudo dnf install mesa-libEGL mesa-dri-drivers."
)
_GPU_HINT = (
    "EGL needs NVIDIA's libEGL_nvidia.so.0, and /usr/share/glvnd/egl_vendor.d/10_nvidia.json to name it, which Colab "
    "lacks. In Docker, add `graphics` to NVIDIA_DRIVER_CAPABILITIES."
)
_EGL_CUDA_DEVICE_NV = 0x323A
_SCENE = """<mujoco><worldbody><light pos="0 0 2"/><geom type="plane" size="1 1 .1"/>
<geom size=".2" pos="0 0 .3" rgba="1 0 0 1"/></worldbody></mujoco>"""


def _candidates() -> list[dict[str, str]]:
    """The environment variables to try, best first."""
    wanted, platform = os.environ.get("MUJOCO_GL"), os.environ.get("PYOPENGL_PLATFORM")
    if wanted in ("egl", "osmesa") and platform and platform != wanted:
        raise InputError(f"MUJOCO_GL={wanted} disagrees with PYOPENGL_PLATFORM={platform}. Unset one of them.")
    if not wanted and sys.platform == "darwin":
        return [{}]
    if not wanted and platform and platform not in ("egl", "osmesa"):
        raise InputError(f"PYOPENGL_PLATFORM={platform} rules out headless rendering. Unset it, or set MUJOCO_GL.")
    chosen = wanted or platform
    backends = [chosen] if chosen else ["egl", "osmesa"]
    candidates = [{"MUJOCO_GL": backend} for backend in backends]
    cards = machine.gpus() if backends[0] == "egl" and "MUJOCO_EGL_DEVICE_ID" not in os.environ else []
    if cards and (device := _in_child("device", {"PYOPENGL_PLATFORM": "egl"}).stdout.strip()).isdecimal():
        candidates.insert(0, {"MUJOCO_GL": "egl", "MUJOCO_EGL_DEVICE_ID": device})
    return candidates


def _in_child(task: str, variables: dict[str, str]) -> subprocess.CompletedProcess:
    command = [sys.executable, "-P", "-m", __name__, task]  # -P: no file in the working directory is imported.
    try:
        return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", "it hung")


def limit_threads(plain: bool) -> None:
    """Sets how many threads Mesa's software renderer starts with, unless the user has. With 0 the caller draws.

    A small plain image is drawn sooner than it is handed to other threads. The pixels are the same either way.
    """
    threads = machine.threads()
    os.environ.setdefault("LP_NUM_THREADS", str(0 if plain or threads == 1 else threads))


@functools.cache
def choose() -> types.SimpleNamespace:
    """Sets MUJOCO_GL, which dm_control reads at import, unless the user has. Returns what `_probe` found."""
    failures = []
    for variables in _candidates():
        child = _in_child("draw", variables)
        if child.returncode == 0:
            os.environ.update(variables)
            if loaded := sys.modules.get("dm_control._render"):
                importlib.reload(loaded)  # Left to itself it picks GLFW, even with no display.
            renderer = types.SimpleNamespace(**json.loads(child.stdout.splitlines()[-1]))
            compat.before_drawing(renderer.llvm_users)
            if re.search("llvmpipe|softpipe|swrast|software", renderer.name.lower()) and machine.gpus():
                warn(f"A GPU is present, but {renderer.name} draws on the CPU. {_GPU_HINT}")
            return renderer
        cause = (child.stderr.strip().splitlines() or [f"crashed with status {child.returncode}"])[-1]
        failures.append(f"{variables.get('MUJOCO_GL', 'default')}: {cause}")
    unset = " Unset MUJOCO_GL to let pisac choose." if os.environ.get("MUJOCO_GL") else ""
    raise InputError(f"No OpenGL backend works ({'; '.join(failures)}).{unset} {INSTALL_HINT}")


def release() -> None:
    """Lets go of this thread's EGL context, so that any thread can draw next. tf-agents' drivers use several."""
    from dm_control import _render

    if _render.BACKEND == "egl":
        from dm_control._render import base
        from OpenGL import EGL

        EGL.eglReleaseThread()
        # dm_control keeps its own account of which context is current, and offers no way to clear it.
        base._CURRENT_THREAD_FOR_CONTEXT.pop(base._CURRENT_CONTEXT_FOR_THREAD.pop(threading.current_thread(), 0), None)


def _probe() -> None:
    """Prints the backend, the driver's name, its time per 84×84 image, and the loaded files that use LLVM."""
    from dm_control import _render, mujoco
    from OpenGL import GL

    physics = mujoco.Physics.from_xml_string(_SCENE)
    camera = mujoco.Camera(physics, 84, 84)
    image = camera.render()
    if image.min() == image.max():
        sys.exit("the driver draws blank images")
    start = time.perf_counter()
    for _ in range(5):
        camera.render()
    milliseconds = (time.perf_counter() - start) * 1000 / 5
    with physics.contexts.gl.make_current() as context:
        name = context.call(GL.glGetString, GL.GL_RENDERER).decode()
    physics.free()
    loaded = {region.path for region in psutil.Process().memory_maps()} if sys.platform == "linux" else set()
    llvm_users = sorted(path for path in loaded if re.search(r"libLLVM|libgallium|libOSMesa|_dri\.so", path))
    print(
        json.dumps({"backend": _render.BACKEND, "name": name, "milliseconds": milliseconds, "llvm_users": llvm_users})
    )


def _print_device() -> None:
    """Prints EGL's number for CUDA's first GPU. EGL sees all GPUs, and counts them in its own order."""
    from mujoco.egl import egl_ext
    from OpenGL import EGL

    signature = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_ssize_t))
    address: Any = EGL.eglGetProcAddress("eglQueryDeviceAttribEXT")
    query = signature(address)
    for number, device in enumerate(egl_ext.eglQueryDevicesEXT()):
        of_cuda = ctypes.c_ssize_t(-1)
        if query(ctypes.cast(device, ctypes.c_void_p), _EGL_CUDA_DEVICE_NV, of_cuda) and of_cuda.value == 0:
            print(number)
            return


if __name__ == "__main__":
    if sys.argv[1] == "device":
        _print_device()
    else:
        _probe()
