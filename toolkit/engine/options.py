"""The Runner's settings. A config holds them under `train`."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from toolkit.utils.errors import InputError, unknown_name

_KINDS: dict[str, tuple[Any, str]] = {
    "init_checkpoint": (str | os.PathLike | None, "a path"),
    "clip_grad": (Real | Mapping | None, "a norm, or the keywords of clip_grad_norm_"),
    "ema": (Real | Mapping | None, 'a decay, or a dict such as {"decay": 0.9999}'),
    "ddp": (Mapping, "a dict of keywords for DistributedDataParallel"),
    "checkpointer": (Mapping, 'a dict such as {"period": 5000}'),
}
_DDP_KEYS = inspect.signature(DistributedDataParallel).parameters.keys() - {"module"}
_KEYS = {
    "checkpointer": {"period", "max_to_keep"},
    "ema": {"decay", "warmup"},
    "amp": {"enabled", "dtype"},
    "ddp": {*_DDP_KEYS, "broadcast_buffers", "fp16_compression"},
}


@dataclass(frozen=True)
class RunOptions:
    """Periods count epochs when `max_epochs` is given, and iterations otherwise. A period of 0 means only at
    the end.

    Attributes:
        max_iter, max_epochs: how long to train. Give one.
        iters_per_epoch: an epoch's length, for a loader that has no length.
        init_checkpoint: the weights to start from.
        resume: continue from the last checkpoint in the work folder, if there is one. `val()` and `test()`
            then evaluate that checkpoint.
        device: by default a GPU if there is one.
        seed: seeds the global generators, and through them the loader.
        amp: mixed precision in training: True, "float16", "bfloat16" or `{"enabled": ..., "dtype": ...}`.
        accumulate: iterations for each optimiser step. `max_iter` and schedules still count iterations. A
            checkpoint that falls due between two optimiser steps is written after the second.
        clip_grad: the largest norm of all gradients together, or the keywords of `clip_grad_norm_`.
        ema: the decay of a moving average of the weights, or `{"decay": 0.9999, "warmup": 2000}`.
        ddp: keywords for DistributedDataParallel.
        checkpointer: `{"period": ..., "max_to_keep": ...}`.
        best_metric: a result such as "bbox/AP". The weights that do best on it are kept as model_best.pth.
        best_mode: "max" or "min". By default, "min" if the metric's name has "loss" in it.
        patience: stop after this many validations in a row that are no better than the best.
        log_period: always in iterations.
    """

    max_iter: int | None = None
    max_epochs: int | None = None
    iters_per_epoch: int | None = None
    init_checkpoint: str | None = None
    resume: bool = False
    device: str | torch.device | None = None
    seed: int | None = None
    amp: bool | str | Mapping[str, Any] = False
    accumulate: int | None = None
    clip_grad: float | Mapping[str, Any] | None = None
    ema: float | Mapping[str, Any] | None = None
    ddp: Mapping[str, Any] = field(default_factory=dict)
    checkpointer: Mapping[str, int | None] = field(default_factory=dict)
    eval_period: int = 0
    best_metric: str | None = None
    best_mode: str | None = None
    log_period: int = 20
    tensorboard: bool = False
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.max_iter is not None and self.max_epochs is not None:
            raise InputError("Both max_iter and max_epochs are given. Set one of them to None.")
        for name in ("max_iter", "max_epochs", "iters_per_epoch", "accumulate", "patience"):
            _check_count(name, getattr(self, name), 1)
        for name in ("eval_period", "log_period"):
            _check_count(name, getattr(self, name), 0)
        _check_count("seed", self.seed, -1)
        for name, (kinds, wanted) in _KINDS.items():
            if not isinstance(value := getattr(self, name), kinds):
                raise InputError(f"{name} is {wanted}, not {value!r}.")
        for name, known in _KEYS.items():
            given = getattr(self, name)
            for key in given if isinstance(given, Mapping) else ():
                if key not in known:
                    raise unknown_name(f"{name} option", key, known)
        for key, value in self.checkpointer.items():
            _check_count(f"checkpointer.{key}", value, int(key == "max_to_keep"))
        if self.best_mode not in (None, "max", "min"):
            raise InputError(f'best_mode is "max" or "min", not {self.best_mode!r}.')
        if self.patience and not (self.best_metric and self.eval_period):
            raise InputError("patience counts validations without gain: give best_metric and eval_period.")
        if not isinstance(self.resume, bool):
            raise InputError(
                f"resume is True or False, not {self.resume!r}. Name weights in init_checkpoint."
            )

    @property
    def best_direction(self) -> str:
        """`best_mode`, or its default."""
        return self.best_mode or ("min" if "loss" in (self.best_metric or "") else "max")

    @property
    def goal(self) -> str:
        """Such as "max bbox/AP". A best result means nothing under another goal."""
        return f"{self.best_direction} {self.best_metric}"

    def amp_dtype(self, device: torch.device) -> torch.dtype | None:
        """The type to autocast to, or None for full precision."""
        choice = self.amp
        if isinstance(choice, Mapping):
            choice = choice.get("enabled", True) and (choice.get("dtype") or True)
        if not choice:
            return None
        if choice is True:
            return torch.get_autocast_dtype(device.type)
        if (name := str(choice).removeprefix("torch.")) not in (known := ("float16", "bfloat16")):
            raise unknown_name("type for mixed precision", choice, known)
        return getattr(torch, name)


def _check_count(name: str, value: Any, least: int) -> None:
    if value is not None and not (hasattr(value, "__index__") and value >= least):
        raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
