"""Detectron2's names for torch's version and for seeding."""

import torch

from toolkit.utils.seeding import seed_all_rng

__all__ = ["TORCH_VERSION", "seed_all_rng"]

TORCH_VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
