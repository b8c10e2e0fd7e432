"""Environments in processes of their own. Run as a module, this is one such process.

The standard library's process pools would import the user's main script again, and let Ctrl-C reach the workers.
"""

import contextlib
import dataclasses
import itertools
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, Pipe
from typing import Any, cast

import numpy as np

from pisac.config import registry, sources, syntax
from pisac.config.settings import FIELDS, TARGET, TASK
from pisac.core.types import Step
from pisac.envs.pixels import PixelEnvironment
from pisac.errors import InputError, RunFailed, collected_warnings, describe, users_line, warn
from pisac.training import build

_CLOSING_SECONDS = 5


class _Worker:
    """A process that holds any number of environments, told apart by their keys, and answers requests in order."""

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
        self._replies: dict[int, tuple] = {}  # An environment has one request under way at most.
        self._connection.send(config)

    def ask(self, key: int, request: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `answer` tells why the process is gone.
            self._connection.send((key, request, arguments))

    def answer(self, key: int) -> Any:
        try:
            while key not in self._replies:
                self._replies |= self._connection.recv()
        except (EOFError, OSError):
            status = self._process.wait()
            cause = f"of {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
            raise RunFailed(f"An environment's worker process ({self._process.pid}) died {cause}.") from None
        value, warnings, error = self._replies.pop(key)
        for message in warnings:
            warn(message)
        if error:
            raise RunFailed(error)
        return value

    def close(self) -> None:
        self._connection.close()
        self._process.wait()


class _RemoteEnvironment:
    """Stands in for a `PixelEnvironment`, as far as a `Driver` uses one."""

    def __init__(self, worker: _Worker, key: int) -> None:
        self._worker, self._key = worker, key
        worker.ask(key, "make")
        self.spaces = worker.answer(key)

    def start(self, seed: int) -> Step:
        self._worker.ask(self._key, "start", seed)
        return self.receive()

    def send(self, action: np.ndarray, draw: bool = True) -> None:
        self._worker.ask(self._key, "step", action, draw)

    def receive(self) -> Step:
        return self._worker.answer(self._key)

    def close(self) -> None:
        """The worker closes its environments when it ends."""


@contextlib.contextmanager
def environments(config: registry.ActiveConfig) -> Iterator[Callable[[], PixelEnvironment]]:
    """Yields a function that makes the run's environment: in this process, or in each worker in turn."""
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
            return cast(PixelEnvironment, _RemoteEnvironment(workers[key % len(workers)], key))

        yield make


def _listen(connection: Connection, requests: queue.SimpleQueue) -> None:
    """Queues the requests. When the run closes the pipe, ends this process, even if an environment hangs."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            requests.put(connection.recv())
    requests.put(None)
    threading.Event().wait(_CLOSING_SECONDS)
    os._exit(1)


def _serve(connection: Connection, resources: contextlib.ExitStack) -> None:
    requests: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    config, made = requests.get(), dict[int, PixelEnvironment]()

    def make(key: int) -> Any:
        try:
            settings = resources.enter_context(registry.activate(config, stored_run=True)).settings
            made[key] = resources.enter_context(contextlib.closing(build.environment(settings)))
        except InputError as error:
            hint = "With num_envs above 1, a task's own code must lie in a module that a worker can import."
            raise InputError(f"{describe(error)} {hint}") from None
        return made[key].spaces

    def step(key: int, action: np.ndarray, draw: bool) -> Step:
        made[key].send(action, draw)
        return made[key].receive()

    handlers: dict[str, Callable] = {"make": make, "start": lambda key, seed: made[key].start(seed), "step": step}
    for key, request, arguments in iter(requests.get, None):
        value = problem = None
        with collected_warnings(silent=True) as warnings:  # The run gives them, each once.
            try:
                value = handlers[request](key, *arguments)
            except Exception as error:
                problem = describe(error) + users_line(error)
        connection.send({key: (value, list(warnings), problem)})


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A scheduler sends it to every process, and the run wants to save.
    with contextlib.ExitStack() as stack, contextlib.suppress(ConnectionError):
        _serve(Connection(int(sys.argv[1])), stack)
