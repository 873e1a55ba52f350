"""Give each sample its own random numbers, and leave those of the training process alone."""

import hashlib
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def seed_globals(*key: str | int) -> None:
    """Seed the global CPU generators of NumPy, `random` and torch from `key`."""
    # NumPy and torch share an algorithm, so with one seed their draws would be related.
    digest = hashlib.blake2b(repr(key).encode(), digest_size=16).digest()
    for_numpy, for_torch, for_python = struct.unpack("<IIQ", digest)
    np.random.seed(for_numpy)
    torch.default_generator.manual_seed(for_torch)
    random.seed(for_python)


@contextmanager
def globals_preserved() -> Iterator[None]:
    """Put the three generators back as they were when the block ends."""
    states = np.random.get_state(legacy=False), torch.default_generator.get_state(), random.getstate()
    # NumPy takes a list back many times faster than the array that it gave.
    inner = states[0]["state"]
    if "key" in inner:
        inner["key"] = inner["key"].tolist()
    try:
        yield
    finally:
        np.random.set_state(states[0])
        torch.default_generator.set_state(states[1])
        random.setstate(states[2])
