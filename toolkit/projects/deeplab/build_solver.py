"""Build a schedule from a yacs config that may name DeepLab's."""

from typing import Any

import torch

from toolkit import solver
from toolkit.projects.deeplab.lr_scheduler import WarmupPolyLR


def build_lr_scheduler(cfg: Any, optimizer: torch.optim.Optimizer) -> solver.LRMultiplier:
    """As `solver.build_lr_scheduler`, but `SOLVER.LR_SCHEDULER_NAME` may also be "WarmupPolyLR"."""
    settings = cfg.SOLVER
    if settings.LR_SCHEDULER_NAME != "WarmupPolyLR":
        return solver.build_lr_scheduler(cfg, optimizer)
    return WarmupPolyLR(
        optimizer,
        settings.MAX_ITER,
        settings.WARMUP_FACTOR,
        settings.WARMUP_ITERS,
        settings.WARMUP_METHOD,
        power=settings.POLY_LR_POWER,
        constant_ending=settings.POLY_LR_CONSTANT_ENDING,
    )
