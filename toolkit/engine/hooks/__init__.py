"""`Hook` is for the Runner. `HookBase` and all the other hooks here are for Detectron2's trainers."""

from toolkit.engine.hooks.base import CallbackHook, HookBase
from toolkit.engine.hooks.checkpoints import BestCheckpointer, PeriodicCheckpointer
from toolkit.engine.hooks.measuring import (
    AutogradProfiler,
    IterationTimer,
    PeriodicWriter,
    TorchMemoryStats,
    TorchProfiler,
)
from toolkit.engine.hooks.stages import Hook, HookList
from toolkit.engine.hooks.training import EvalHook, LRScheduler, PreciseBN

__all__ = [
    "AutogradProfiler",
    "BestCheckpointer",
    "CallbackHook",
    "EvalHook",
    "Hook",
    "HookBase",
    "HookList",
    "IterationTimer",
    "LRScheduler",
    "PeriodicCheckpointer",
    "PeriodicWriter",
    "PreciseBN",
    "TorchMemoryStats",
    "TorchProfiler",
]
