"""The "poly" learning-rate schedule."""

from collections.abc import Callable
from functools import partial

import torch

from toolkit.solver import LRMultiplier
from toolkit.solver.lr_scheduler import _get_warmup_factor_at_iter


def _factor(where: float, length: int, power: float, floor: float, warmup: Callable[..., float]) -> float:
    decay, warmth = (1 - where) ** power, warmup(iter=round(where * length))
    return max(decay, floor) if warmth == 1 else decay * warmth


class WarmupPolyLR(LRMultiplier):
    """Multiplies the rates by `(1 - iteration / max_iters) ** power`, and by a warm-up.

    Args:
        constant_ending: the least that the factor falls to after the warm-up.
    """

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        max_iters: int,
        warmup_factor: float = 0.001,
        warmup_iters: int = 1000,
        warmup_method: str = "linear",
        last_epoch: int = -1,
        power: float = 0.9,
        constant_ending: float = 0.0,
    ) -> None:
        warmup = partial(
            _get_warmup_factor_at_iter, warmup_method, warmup_iters=warmup_iters, warmup_factor=warmup_factor
        )
        factor = partial(_factor, length=max_iters, power=power, floor=constant_ending, warmup=warmup)
        super().__init__(optimizer, factor, max_iters, last_epoch)
