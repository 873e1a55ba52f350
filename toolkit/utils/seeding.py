"""Derive seeds, and seed, save and restore the global generators of NumPy, torch and `random`.

Checkpoints and loader states hold keys, not the numbers that follow from them. So every derivation here is
part of a stored format: with another formula, a resumed run would get other batches.
"""

import hashlib
import logging
import random
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch


class Seeds(NamedTuple):
    """A seed for each global generator. NumPy and torch share an algorithm, so equal seeds draw alike."""

    numpy: int
    torch: int
    python: int


def derive_seed(*keys: int) -> int:
    """A seed that is unrelated to those of neighbouring keys, as `seed + epoch` would not be."""
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


def equal_seeds(seed: int) -> Seeds:
    """`seed` for each generator."""
    return Seeds(seed % 2**32, seed, seed)


def run_seeds(seed: int) -> Seeds:
    """Unrelated streams, of which torch's is that of `torch.manual_seed(seed)`."""
    return Seeds(derive_seed(seed), seed, seed)


def loader_seeds(*key: str | int) -> Seeds:
    """Unrelated streams for a place in a loader's work, such as one sample."""
    return Seeds(*struct.unpack("<IIQ", hashlib.blake2b(repr(key).encode(), digest_size=16).digest()))


def epoch_seed(seed: int, epoch: int) -> int:
    """The seed of one epoch's order."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {epoch}".encode(), digest_size=4).digest(), "little")


def step_fraction(step: int) -> float:
    """A uniform number in [0, 1) that depends on `step` alone."""
    return int.from_bytes(hashlib.blake2s(b"%d" % step, digest_size=6).digest(), "big") / 2**48


def seed_globals(seeds: Seeds, *, gpus: bool = False) -> None:
    """Seed the CPU's three generators, and if `gpus`, those of all accelerators with torch's seed."""
    np.random.seed(seeds.numpy)
    random.seed(seeds.python)
    if gpus:
        torch.manual_seed(seeds.torch)
    else:
        torch.default_generator.manual_seed(seeds.torch)


def seed_all_rng(seed: int | None = None) -> None:
    """Give the global generators of torch, NumPy and `random` one `seed`. Without it, draw one and log it."""
    if seed is None:
        seed = random.SystemRandom().getrandbits(31)
        logging.getLogger(__name__).info("Random seed: %d", seed)
    seed_globals(equal_seeds(int(seed)), gpus=True)


def worker_init_reset_seed(worker_id: int) -> None:
    """A `worker_init_fn` that gives each worker of a torch DataLoader its own NumPy and `random` seed."""
    seed_all_rng(torch.initial_seed() % 2**31 + worker_id)


def get_rng_state() -> dict[str, Any]:
    """The state of `random`, NumPy, torch and the current GPU, in tensors and plain values."""
    name, words, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (name, torch.from_numpy(np.asarray(words, np.int64)), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def set_rng_state(state: Mapping[str, Any]) -> None:
    """Restore what `get_rng_state` gave."""
    name, words, *rest = state["numpy"]
    random.setstate(state["python"])
    np.random.set_state((name, words.tolist(), *rest))
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def separate_rng(seeds: Seeds | None = None, *, gpu: bool = True) -> Iterator[None]:
    """Whatever the block draws, the generators go on afterwards as if it had drawn nothing.

    Args:
        seeds: what the generators start the block from. By default they go on.
        gpu: whether the current GPU's generator is one of them.
    """
    for_numpy, for_python = np.random.get_state(legacy=False), random.getstate()
    gpu = gpu and torch.cuda.is_initialized()
    with torch.random.fork_rng([torch.cuda.current_device()] if gpu else []):
        try:
            if seeds is not None:
                seed_globals(seeds)
                if gpu:
                    torch.cuda.manual_seed(seeds.torch)
            yield
        finally:
            np.random.set_state(for_numpy)
            random.setstate(for_python)
