"""Seed the global generators."""

import logging
import random

import numpy as np
import torch

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])


def seed_all_rng(seed: int | None = None) -> None:
    """Seed the global generators of torch, NumPy and `random`. Without `seed`, draw one and log it."""
    if seed is None:
        seed = random.SystemRandom().getrandbits(31)
        logging.getLogger(__name__).info("Random seed: %d", seed)
    seed = int(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
