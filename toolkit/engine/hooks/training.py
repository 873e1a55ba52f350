"""Hooks that set the learning rate, renew batch statistics and evaluate."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from fvcore.common.param_scheduler import ParamScheduler
from torch import nn
from torch.optim import Optimizer

from toolkit.engine.hooks.base import HookBase, ends_period, is_last_step
from toolkit.engine.state.batches import Batches
from toolkit.evaluation.results_table import scalar_results
from toolkit.solver import LRMultiplier
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.events import EventStorage
from toolkit.utils.torchscript import fvcore_nn

logger = logging.getLogger(__name__)


class LRScheduler(HookBase):
    """Records the learning rate as "lr", and steps the scheduler, after every step.

    Args:
        optimizer, scheduler: by default, the trainer's. The scheduler is one of PyTorch's, or an fvcore
            ParamScheduler that multiplies the rates.
    """

    def __init__(self, optimizer: Optimizer | None = None, scheduler: Any = None) -> None:
        self._optimizer: Any = optimizer
        self._scheduler = scheduler

    @property
    def scheduler(self) -> Any:
        return self.trainer.scheduler if self._scheduler is None else self._scheduler

    @staticmethod
    def get_best_param_group_id(optimizer: Optimizer) -> int:
        """The group whose rate is recorded: the largest, or where each has one tensor, the most typical."""
        sizes = [len(group["params"]) for group in optimizer.param_groups]
        if max(sizes) > 1:
            return sizes.index(max(sizes))
        rates = [group["lr"] for group in optimizer.param_groups]
        return rates.index(Counter(rates).most_common(1)[0][0])

    def before_train(self) -> None:
        self._optimizer = self._optimizer or self.trainer.optimizer
        groups = self._optimizer.param_groups
        if isinstance(self.scheduler, ParamScheduler):
            self._scheduler = LRMultiplier(self._optimizer, self.scheduler, self.trainer.max_iter)
        if isinstance(self.scheduler, LRMultiplier):
            # A checkpoint's rates may be those of another length of training, or of the step before.
            self.scheduler.last_epoch = self.trainer.start_iter
            for group, rate in zip(groups, self.scheduler.get_lr(), strict=True):
                group["lr"] = rate
        self._best_param_group_id = self.get_best_param_group_id(self._optimizer)

    def after_step(self) -> None:
        rate = self._optimizer.param_groups[self._best_param_group_id]["lr"]
        self.trainer.storage.put_scalar("lr", rate, smoothing_hint=False)
        self.scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        return self.scheduler.state_dict() if hasattr(self.scheduler, "state_dict") else {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        if hasattr(self.scheduler, "load_state_dict"):
            self.scheduler.load_state_dict(state_dict)


class EvalHook(HookBase):
    """Calls `eval_function` every `eval_period` steps (never, if 0), and records the numbers it returns.

    All ranks must have this hook.

    Args:
        eval_function: returns a nested dict of results, or None.
        eval_after_train: whether it is also called once training is complete.
    """

    def __init__(
        self, eval_period: int, eval_function: Callable[[], Any], eval_after_train: bool = True
    ) -> None:
        self._period, self._func, self._eval_after_train = eval_period, eval_function, eval_after_train

    def after_step(self) -> None:
        comes_anyway = self._eval_after_train and is_last_step(self.trainer)
        if ends_period(self.trainer, self._period) and not comes_anyway:
            self._do_eval()

    def after_train(self) -> None:
        if self._eval_after_train and self.trainer.finished:
            self._do_eval()

    def _do_eval(self) -> None:
        results = self._func() or {}
        if not isinstance(results, Mapping):
            raise InputError(f"An evaluation function returns a dict or None, not {results!r:.80}.")
        for name, value in scalar_results(results).items():
            self.trainer.storage.put_result(name, value)
        comm.synchronize()


class PreciseBN(HookBase):
    """Every `period` steps and after the last, sets batch norms' statistics to those of `num_iter` batches.

    All ranks register it, before the hooks that save and evaluate, with a loader of its own.
    """

    def __init__(self, period: int, model: nn.Module, data_loader: Iterable[Any], num_iter: int) -> None:
        self._period, self._model, self._num_iter = period, model, num_iter
        self._batches = Batches(data_loader, 0)
        self._bookmarks: list[Any] = []

    def before_train(self) -> None:
        self._bookmarks = comm.gather(self._batches.bookmark())

    def after_step(self) -> None:
        if ends_period(self.trainer, self._period) or is_last_step(self.trainer):
            self.update_stats()

    def update_stats(self) -> None:
        if fvcore_nn.get_bn_modules(self._model):
            logger.info("Computing batch statistics from %d batches.", self._num_iter)
            with EventStorage():  # takes what the model records meanwhile
                fvcore_nn.update_bn_stats(self._model, self._batches, self._num_iter)
            self._bookmarks = comm.gather(self._batches.bookmark())

    def state_dict(self) -> dict[str, Any]:
        return {"ranks": self._bookmarks}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if len(state["ranks"]) == comm.get_world_size():
            self._batches.return_to(state["ranks"][comm.get_rank()])
