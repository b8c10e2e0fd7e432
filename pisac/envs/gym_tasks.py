"""Makes the Gymnasium environment behind a task's name, from whichever package has it."""

import contextlib
import importlib.util
import io
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from pisac.config import tasks
from pisac.envs import atari, bullet
from pisac.errors import InputError, describe, require, suggest, users_line

# By family of tasks, the class that puts it behind Gymnasium's interface. It is made from the task's name.
_ADAPTERS = {
    "pettingzoo": "pisac.envs.teams:Team",
    "hanabi": "pisac.envs.hanabi:Hanabi",
    "recsim": "pisac.envs.slates:InterestEvolution",
}


def make(family: str, name: str, options: dict[str, Any], atari_100k: bool) -> Any:
    """The environment of the task `family:name`. `options` are for its constructor."""
    draw_without_a_screen()
    try:
        if family in _ADAPTERS:
            spec = EnvSpec(family, _ADAPTERS[family], kwargs={"name": name})
            return gymnasium.make(spec, disable_env_checker=True, **options)
        return _registered(name, options, atari_100k)
    except gymnasium.error.UnregisteredEnv:
        raise _unknown(name) from None
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise InputError(f"Cannot make {family}:{name}: {describe(error)}{users_line(error)}") from error


def _registered(environment_id: str, options: dict[str, Any], atari_100k: bool) -> Any:
    if ":" not in environment_id and environment_id not in gymnasium.registry:
        _import_its_package(environment_id)
    name = environment_id.rpartition(":")[2]
    if name in gymnasium.registry and bullet.is_task(gymnasium.spec(name)):
        return bullet.make(name, options)
    atari.silence()
    # Gymnasium's own checker would reject the float and channel-first images that pisac converts.
    options = {"disable_env_checker": True} | options
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode")
            environment = gymnasium.make(environment_id, **{"render_mode": "rgb_array"} | options)
    except (TypeError, gymnasium.error.Error) as error:
        if "render_mode" not in str(error):
            raise
        environment = gymnasium.make(environment_id, **options)  # It may still have images as its observations.
    if type(environment.unwrapped).__module__.startswith("gymnasium_robotics.envs.maze"):
        Path(environment.unwrapped.tmp_xml_file_path).unlink(missing_ok=True)  # Each maze would leave one behind.
    return atari.frame_by_frame(environment, options, atari_100k) if atari.is_game(environment) else environment


def _import_its_package(environment_id: str) -> None:
    """Lets the optional package that has such IDs register them."""
    for prefix, package in {"Safety": "bullet_safety_gym", "PointMaze": "gymnasium_robotics"}.items():
        if environment_id.startswith(prefix):
            with contextlib.redirect_stderr(io.StringIO()):  # One of them prints news of other tasks.
                require(package, tasks.EXTRAS[package])
            return
    if importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")


def _is_in_old_gym(name: str) -> bool:
    if old_gym := sys.modules.get("gym"):
        with contextlib.suppress(old_gym.error.Error):
            return bool(old_gym.spec(name))
    return False


def _unknown(environment_id: str) -> InputError:
    name = environment_id.rpartition(":")[2]
    if _is_in_old_gym(name):
        cause = "It is registered only with the retired `gym` package. Wrap it for Gymnasium, as Shimmy does."
    elif atari.looks_like_game(name) and not importlib.util.find_spec("ale_py"):
        cause = "Atari needs an extra: run `scripts/setup atari`, or `pip install 'pisac[atari]'`."
    else:
        cause = f"{suggest(name, gymnasium.registry)} A task of another package is named gym:MODULE:ID.".strip()
    return InputError(f"Gymnasium has no task '{name}'. {cause}")


def draw_without_a_screen() -> None:
    """Starts pygame on SDL's dummy driver. The variable is unset again, since highway-env would stop drawing."""
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if os.environ.setdefault("SDL_VIDEODRIVER", "dummy") == "dummy":
        import pygame

        pygame.display.init()
        del os.environ["SDL_VIDEODRIVER"]


def mujoco_renderer(environment: gymnasium.Env) -> Any:
    """The renderer of a MuJoCo task, or None. A maze keeps its body's in an inner environment."""
    task = environment.unwrapped
    body = getattr(task, "point_env", None) or getattr(task, "ant_env", task)
    return getattr(body, "mujoco_renderer", None)
