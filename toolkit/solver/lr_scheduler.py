"""Warm-up for fvcore's parameter schedulers, and their use as a PyTorch scheduler."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from fvcore.common.param_scheduler import ConstantParamScheduler, ParamScheduler

from toolkit.utils.errors import InputError


class WarmupParamScheduler(ParamScheduler):
    """`scheduler`, with its beginning replaced by a warm-up.

    Args:
        warmup_factor: the first value, as a share of the scheduler's own first value.
        warmup_length: the share of training that the warm-up takes.
        warmup_method: "linear" rises to the scheduler's value; "constant" jumps to it at the end.
        rescale_interval: fit the whole of `scheduler` into the time after the warm-up.
    """

    def __init__(
        self,
        scheduler: ParamScheduler,
        warmup_factor: float,
        warmup_length: float,
        warmup_method: str = "linear",
        rescale_interval: bool = False,
    ) -> None:
        if warmup_method not in ("linear", "constant"):
            raise InputError(f'warmup_method is "linear" or "constant", not {warmup_method!r}.')
        if not 0 <= warmup_length < 1:
            raise InputError(
                f"warmup_length is a share of training, from 0 to under 1, not {warmup_length}. "
                "Divide the warm-up's iterations by the total."
            )
        self._scheduler, self._length, self._rescale = scheduler, warmup_length, rescale_interval
        self._start = self._end = warmup_factor * scheduler(0.0)
        if warmup_method == "linear":
            self._end = scheduler(0.0 if rescale_interval else warmup_length)

    def __call__(self, where: float) -> float:
        """The value at `where`, the share of training that is done."""
        if where < self._length:
            return self._start + (self._end - self._start) * where / self._length
        return self._scheduler((where - self._length) / (1 - self._length) if self._rescale else where)


class LRMultiplier(torch.optim.lr_scheduler.LRScheduler):
    """Sets each group's rate to its initial one times `multiplier(iteration / max_iter)`. Step it every
    iteration."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        multiplier: Callable[[float], float],
        max_iter: int,
        last_iter: int = -1,
    ) -> None:
        if not callable(multiplier):
            raise InputError(f"multiplier must be one of fvcore's ParamSchedulers, not {multiplier!r}.")
        self._multiplier, self._max_iter = multiplier, max_iter
        super().__init__(optimizer, last_iter)

    def get_lr(self) -> list[Any]:
        # Loops step once more after their last iteration, and fvcore's schedulers refuse to go that far.
        factor = self._multiplier(min(self.last_epoch, self._max_iter - 1) / self._max_iter)
        return [rate * factor for rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        """The position only, since the multiplier has no state and comes from the config."""
        return {name: getattr(self, name) for name in ("base_lrs", "last_epoch")}


def _get_warmup_factor_at_iter(method: str, iter: int, warmup_iters: int, warmup_factor: float) -> float:
    """What a warm-up multiplies the rate by: `warmup_factor` at first, and 1 from `warmup_iters` on."""
    if iter >= warmup_iters:
        return 1.0
    span = warmup_iters + 1
    warmup = WarmupParamScheduler(ConstantParamScheduler(1), warmup_factor, warmup_iters / span, method)
    return warmup(iter / span)


class _WarmedUpLR(torch.optim.lr_scheduler.LRScheduler):
    """Multiplies the rates by `_decay()` and by a warm-up. Step it every iteration."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, factor: float, iters: int, method: str, last_epoch: int
    ) -> None:
        self.warmup_factor, self.warmup_iters, self.warmup_method = factor, iters, method
        super().__init__(optimizer, last_epoch)

    def _decay(self) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[Any]:
        warmth = _get_warmup_factor_at_iter(
            self.warmup_method, self.last_epoch, self.warmup_iters, self.warmup_factor
        )
        return [rate * warmth * self._decay() for rate in self.base_lrs]


class WarmupMultiStepLR(_WarmedUpLR):
    """The rates fall by `gamma` at each of the `milestones`, which are iterations."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        milestones: Sequence[int],
        gamma: float = 0.1,
        warmup_factor: float = 0.001,
        warmup_iters: int = 1000,
        warmup_method: str = "linear",
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = list(milestones), gamma
        super().__init__(optimizer, warmup_factor, warmup_iters, warmup_method, last_epoch)

    def _decay(self) -> float:
        return self.gamma ** sum(milestone <= self.last_epoch for milestone in self.milestones)


class WarmupCosineLR(_WarmedUpLR):
    """The rates follow half a cosine wave, down to zero at `max_iters`."""

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        max_iters: int,
        warmup_factor: float = 0.001,
        warmup_iters: int = 1000,
        warmup_method: str = "linear",
        last_epoch: int = -1,
    ) -> None:
        self.max_iters = max_iters
        super().__init__(optimizer, warmup_factor, warmup_iters, warmup_method, last_epoch)

    def _decay(self) -> float:
        return (1 + math.cos(math.pi * self.last_epoch / self.max_iters)) / 2
