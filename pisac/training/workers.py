"""Environments in processes of their own. Run as a module, this is one such process."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, NamedTuple, cast

import numpy as np

from pisac.config import registry, sources, syntax
from pisac.config.settings import FIELDS, TARGET, TASK, Settings
from pisac.core.types import Spaces
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError, RunFailed, collected_warnings, describe, users_line, warn
from pisac.training import build

_CLOSING_SECONDS = 5


class _Reply(NamedTuple):
    value: Any = None
    seen: Any = None  # The environment's time step, image, state and count of faults.
    warnings: tuple[str, ...] = ()
    error: str | None = None


class _Worker:
    """Answers requests in order. It holds any number of environments, which are told apart by their keys."""

    def __init__(self, config: sources.Config) -> None:
        self._connection, theirs = Pipe()
        # A session of its own keeps Ctrl-C away, so that the run can still finish its step and save.
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        theirs.close()
        self._replies: dict[int, collections.deque[_Reply]] = collections.defaultdict(collections.deque)
        self._connection.send(config)

    def send(self, key: int, method: str, *arguments: Any) -> None:
        with self._alive():
            self._connection.send((key, method, arguments))

    def receive(self, key: int) -> _Reply:
        while not self._replies[key]:
            with self._alive():
                of, reply = self._connection.recv()
            self._replies[of].append(_Reply(*reply))
        return self._replies[key].popleft()

    @contextlib.contextmanager
    def _alive(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            status = self._process.wait()
            cause = f"of {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
            raise RunFailed(f"An environment's worker process ({self._process.pid}) died {cause}.") from None

    def close(self) -> None:
        self._connection.close()
        self._process.wait()


class _Remote:
    """Stands in for a `PixelEnvironment`, as far as collection and evaluation use one."""

    def __init__(self, worker: _Worker, key: int) -> None:
        self._worker, self._key, self.faults = worker, key, 0
        self.spaces: Spaces = self._call("make")

    def seed(self, seed: int) -> None:
        self._call("seed", seed)

    def reset(self) -> Any:
        self._call("reset")
        return self._time_step

    def begin_step(self, action: np.ndarray) -> None:
        self._worker.send(self._key, "step", action)

    def step(self, action: np.ndarray) -> Any:
        """Waits for the step that `begin_step` began."""
        self._receive()
        return self._time_step

    def fast_forward(self, actions: np.ndarray) -> Any:
        return self._call("fast_forward", actions)

    def current_time_step(self) -> Any:
        return self._time_step

    def close(self) -> None:
        """The worker closes its environments when it ends."""

    def _call(self, method: str, *arguments: Any) -> Any:
        self._worker.send(self._key, method, *arguments)
        return self._receive()

    def _receive(self) -> Any:
        reply = self._worker.receive(self._key)
        for message in reply.warnings:
            warn(message)
        if reply.error:
            raise RunFailed(reply.error)
        if reply.seen:
            self._time_step, self.image, self.state, self.faults = reply.seen
        return reply.value


@contextlib.contextmanager
def environments(config: registry.ActiveConfig) -> Iterator[Callable[[], PixelEnvironment]]:
    """Gives a function that makes the run's environment: in this process, or in each of `num_envs` workers in turn."""
    s = config.settings
    if s.num_envs == 1:
        yield lambda: build.environment(s)
        return
    bindings = [
        dataclasses.replace(binding, shipped=True)  # So that a part which a worker cannot import is left out.
        for binding in config.bindings.values()
        if binding.target != TARGET or FIELDS[binding.argument].metadata["group"] == TASK
    ]
    imports = tuple(syntax.Import(module, "a worker") for module in config.imports())
    for_workers = sources.Config(tuple(bindings), imports)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(_Worker(for_workers))) for _ in range(s.num_envs)]
        keys = itertools.count()

        def make() -> PixelEnvironment:
            key = next(keys)
            return cast(PixelEnvironment, _Remote(workers[key % len(workers)], key))

        yield make


class _Server:
    def __init__(self, config: sources.Config, resources: contextlib.ExitStack) -> None:
        self._config, self._resources, self._made = config, resources, dict[int, PixelEnvironment]()

    @functools.cached_property
    def _settings(self) -> Settings:
        return self._resources.enter_context(registry.activate(self._config, stored_run=True)).settings

    def answer(self, key: int, method: str, arguments: tuple) -> _Reply:
        if method == "make":
            try:
                self._made[key] = self._resources.enter_context(contextlib.closing(build.environment(self._settings)))
            except InputError as error:
                hint = "With num_envs above 1, a task's own code must lie in a module that a worker can import."
                raise InputError(f"{describe(error)} {hint}") from None
            return _Reply(self._made[key].spaces)
        environment = self._made[key]
        value = getattr(environment, method)(*arguments)
        if method == "seed":
            return _Reply()
        seen = environment.current_time_step(), environment.image, environment.state, environment.faults
        return _Reply(value if method == "fast_forward" else None, seen)


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler sends it to every process, and the run wants to save.
    requests: queue.SimpleQueue = queue.SimpleQueue()

    def listen() -> None:
        """However the run ends, its end of the pipe closes. The process then ends, even if its environment hangs."""
        with contextlib.suppress(EOFError, OSError):
            while True:
                requests.put(connection.recv())
        requests.put(None)
        threading.Event().wait(_CLOSING_SECONDS)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
        server = _Server(requests.get(), stack)
        for key, method, arguments in iter(requests.get, None):
            # The run gives the warnings, each once.
            with collected_warnings(silent=True) as warnings:
                try:
                    reply = server.answer(key, method, arguments)
                except Exception as error:
                    reply = _Reply(error=describe(error) + users_line(error))
            connection.send((key, tuple(reply._replace(warnings=tuple(warnings)))))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
