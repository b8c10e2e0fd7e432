"""A random stream of its own for an environment that draws from NumPy's or Python's global generator."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np


class GlobalRandom:
    """Stands in for both global generators, so that environments in one process do not disturb each other."""

    def __init__(self, seed: int | None) -> None:
        numpy_state = np.random.RandomState(np.random.MT19937(seed)).get_state()
        self._states = numpy_state, random.Random(seed).getstate()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        numpy_state, python_state = self._states
        self._states = np.random.get_state(), random.getstate()
        np.random.set_state(numpy_state)
        random.setstate(python_state)
