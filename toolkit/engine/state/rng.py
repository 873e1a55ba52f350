"""Save, restore and set aside the global random generators."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def derive_seed(*keys: int) -> int:
    """A seed that is unrelated to those of neighbouring keys."""
    return int(np.random.SeedSequence(keys).generate_state(1)[0])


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
    name, words, *rest = state["numpy"]
    random.setstate(state["python"])
    np.random.set_state((name, words.numpy().astype(np.uint32), *rest))
    torch.set_rng_state(state["torch"])
    if state["cuda"] is not None and torch.cuda.is_available():
        torch.cuda.set_rng_state(state["cuda"])


@contextmanager
def separate_rng(seed: int | None = None) -> Iterator[None]:
    """Whatever the block draws, the generators go on afterwards as if it had drawn nothing."""
    state = get_rng_state()
    if seed is not None:
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        set_rng_state(state)
