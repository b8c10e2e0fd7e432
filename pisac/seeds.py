"""Random streams. Every draw in a run is keyed on its seed, a stream's name and a position, and keeps no state."""

import zlib

import numpy as np


def _sequence(seed: int, keys: tuple[int | str, ...]) -> np.random.SeedSequence:
    numbers = [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys]
    return np.random.SeedSequence(seed, spawn_key=numbers)


def generator(seed: int, *keys: int | str) -> np.random.Generator:
    return np.random.default_rng(_sequence(seed, keys))


def derive(seed: int, *keys: int | str) -> int:
    """A seed for a library that takes one, below 2**31."""
    return int(_sequence(seed, keys).generate_state(1)[0] >> 1)
