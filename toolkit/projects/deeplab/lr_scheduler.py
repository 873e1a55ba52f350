"""The "poly" learning-rate schedule."""

import torch
from fvcore.common.param_scheduler import ConstantParamScheduler, ParamScheduler

from toolkit.solver import LRMultiplier, WarmupParamScheduler


class _Polynomial(ParamScheduler):
    def __init__(self, power: float, floor: float, warmup: ParamScheduler, stretch: float) -> None:
        self._power, self._floor, self._warmup, self._stretch = power, floor, warmup, stretch

    def __call__(self, where: float) -> float:
        decay, warmth = (1 - where) ** self._power, self._warmup(where / self._stretch)
        return max(decay, self._floor) if warmth == 1 else decay * warmth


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
        # The warm-up has a clock of its own, since it may be longer than the run.
        span = max(max_iters, warmup_iters + 1)
        warmup = WarmupParamScheduler(
            ConstantParamScheduler(1), warmup_factor, warmup_iters / span, warmup_method
        )
        super().__init__(
            optimizer, _Polynomial(power, constant_ending, warmup, span / max_iters), max_iters, last_epoch
        )
