"""Hooks that write checkpoints."""

import logging
import math
import sys
from collections.abc import Mapping
from typing import Any

from fvcore.common import checkpoint

from toolkit.engine.finite import check_weights
from toolkit.engine.hooks.base import HookBase, ends_period, is_last_step
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)


class PeriodicCheckpointer(checkpoint.PeriodicCheckpointer, HookBase):
    """Saves every `period` steps (never, if 0) and after the last. It takes fvcore's arguments."""

    def before_train(self) -> None:
        self.max_iter = self.trainer.max_iter
        self.period: int = self.period or sys.maxsize  # fvcore divides by it

    def after_step(self) -> None:
        if ends_period(self.trainer, self.period) or is_last_step(self.trainer):
            check_weights(self.checkpointer.model, self.trainer.iter)
            self.step(self.trainer.iter)


class BestCheckpointer(HookBase):
    """Saves `file_prefix`.pth whenever `val_metric`, such as "bbox/AP", is the best so far.

    Register it after the EvalHook, with the same period. A resumed run remembers the best.

    Args:
        mode: "max" or "min".
    """

    def __init__(
        self,
        eval_period: int,
        checkpointer: checkpoint.Checkpointer,
        val_metric: str,
        mode: str = "max",
        file_prefix: str = "model_best",
    ) -> None:
        if mode not in ("max", "min"):
            raise InputError(f'mode is "max" or "min", not {mode!r}.')
        self._period, self._checkpointer, self._file_prefix = eval_period, checkpointer, file_prefix
        self._val_metric, self._mode = val_metric, mode
        self.best_metric: float | None = None
        self.best_iter: int | None = None

    def after_step(self) -> None:
        if ends_period(self.trainer, self._period) and not is_last_step(self.trainer):
            self._best_checking()

    def after_train(self) -> None:
        if self.trainer.finished:
            self._best_checking()

    def _best_checking(self) -> None:
        latest = self.trainer.storage.latest()
        if self._val_metric not in latest:
            if self._checkpointer.save_to_disk:
                logger.warning("No best checkpoint is kept: %s is not in %s.", self._val_metric, list(latest))
            return
        value, iteration = latest[self._val_metric]
        sign = 1 if self._mode == "max" else -1
        if math.isfinite(value) and (self.best_metric is None or sign * value > sign * self.best_metric):
            self.best_metric, self.best_iter = value, iteration
            logger.info("%s is %.5g, the best so far.", self._val_metric, value)
            self._checkpointer.save(self._file_prefix, iteration=iteration)

    def state_dict(self) -> dict[str, Any]:
        return {"goal": (self._val_metric, self._mode), "best": (self.best_metric, self.best_iter)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["goal"] == (self._val_metric, self._mode):
            self.best_metric, self.best_iter = state["best"]
