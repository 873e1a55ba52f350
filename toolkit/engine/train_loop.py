"""Detectron2's trainers, on the loop that the Runner uses."""

import logging
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.engine.finite import checked_means
from toolkit.engine.hooks.base import HookBase
from toolkit.engine.hooks.stages import by_class_and_count
from toolkit.engine.loop import Loop
from toolkit.engine.state.batches import Batches
from toolkit.utils import comm
from toolkit.utils.devices import as_current, device_of
from toolkit.utils.errors import InputError
from toolkit.utils.events import EventStorage, get_event_storage, has_event_storage
from toolkit.utils.seeding import derive_seed, run_seeds, separate_rng

__all__ = ["AMPTrainer", "HookBase", "SimpleTrainer", "TrainerBase"]

logger = logging.getLogger(__name__)


class TrainerBase(Loop):
    """Calls `run_step`, which a subclass defines, between its hooks.

    Give it to a checkpointer as `trainer=`, and a run resumes exactly.

    Attributes:
        iter: the step in progress. After `load_state_dict`, the last one that was done.
        start_iter, max_iter: the first step, and the one after the last.
    """

    def __init__(self) -> None:
        super().__init__()
        self.start_iter = self.max_iter = 0
        self._hooks: list[Any] = []
        self._last_step: int | None = None
        # Each rank's random state and place in the data after that step, on rank 0.
        self._ranks: list[dict[str, Any]] = []
        self._resuming = False
        self._outer: TrainerBase | None = None

    @property
    def finished(self) -> bool:
        """Whether the last step has been done."""
        return self.iter >= self.max_iter or self._last_step == self.max_iter - 1

    def register_hooks(self, hooks: Iterable[HookBase | None]) -> None:
        """Add hooks after those that there are. None is skipped."""
        for hook in hooks:
            if hook is None:
                continue
            if not isinstance(hook, HookBase):
                raise InputError(f"This trainer's hooks are instances of HookBase, not {hook!r}.")
            hook.trainer = weakref.proxy(self)
            self._hooks.append(hook)

    def train(self, start_iter: int, max_iter: int) -> Any:
        """Do the steps from `start_iter` up to `max_iter`. Meanwhile the model's GPU is the current one."""
        logger.info("Training from iteration %d.", start_iter)
        self.iter = self.start_iter = start_iter
        self.max_iter = max_iter
        with EventStorage(start_iter) as self.storage, as_current(self._model_device()):
            try:
                self._run(max_iter)
            except Exception:
                logger.exception("Training failed at iteration %d.", self.iter)
                raise
            finally:
                self.after_train()

    def _model_device(self) -> torch.device:
        return device_of(getattr(self, "model", None))

    def _begin(self) -> None:
        self.before_train()

    def _iterate(self) -> None:
        self.before_step()
        self.run_step()
        self.after_step()
        self.iter += 1

    def run_step(self) -> None:
        raise NotImplementedError

    def before_train(self) -> None:
        for hook in self._hooks:
            hook.before_train()
        # Last, so that nothing draws random numbers between this and the first step.
        if self._resuming and self._ranks and self._last_step == self.start_iter - 1:
            self._restore_rank(self._ranks)
        self._resuming = False

    def before_step(self) -> None:
        self.storage.iter = self.iter
        for hook in self._hooks:
            hook.before_step()

    def after_backward(self) -> None:
        for hook in self._hooks:
            hook.after_backward()
        if self._outer is not None:
            self._outer.after_backward()

    def after_step(self) -> None:
        # Any hook may save, and on rank 0 alone. So the ranks report after every step, and what hooks draw
        # afterwards comes from streams of their own.
        self._last_step, self._ranks = self.iter, self._capture_ranks()
        with separate_rng(run_seeds(derive_seed(torch.initial_seed(), self.iter, comm.get_rank()))):
            for hook in self._hooks:
                hook.after_step()

    def after_train(self) -> None:
        self.storage.iter = self.iter
        for hook in self._hooks:
            hook.after_train()

    def _resumable_batches(self) -> Batches | None:
        """What the steps take their batches from, if this trainer knows of it."""
        return None

    def _data_state(self) -> Any:
        return batches.bookmark() if (batches := self._resumable_batches()) else None

    def _load_data_state(self, state: Any) -> None:
        if batches := self._resumable_batches():
            batches.return_to(state)
        else:
            logger.warning("The data starts afresh, since the trainer has an iterator of its own.")

    def _hooks_by_name(self) -> dict[str, Any]:
        """The first of each class goes by the bare name, as in Detectron2's checkpoints."""
        named = by_class_and_count(self._hooks, "__qualname__")
        return {name.removesuffix(".1"): hook for name, hook in named.items()}

    def state_dict(self) -> dict[str, Any]:
        """The state after the last step. Rank 0 may ask for it alone, and only its answer is complete."""
        state: dict[str, Any] = {"iteration": self.iter if self._last_step is None else self._last_step}
        hooks = {name: own for name, hook in self._hooks_by_name().items() if (own := hook.state_dict())}
        return state | {name: part for name, part in [("hooks", hooks), ("ranks", self._ranks)] if part}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take a state of ours, or one of Detectron2's, which has no place in the data."""
        self.iter = self._last_step = state_dict["iteration"]
        self._ranks, self._resuming = state_dict.get("ranks", []), True
        hooks = self._hooks_by_name()
        for name, state in state_dict.get("hooks", {}).items():
            if name in hooks:
                hooks[name].load_state_dict(state)
            elif comm.is_main_process():
                logger.warning("The checkpoint has the state of a hook %s, which is not registered.", name)


class SimpleTrainer(TrainerBase):
    """Each step takes a batch, adds up the model's losses, and has the optimiser take a step.

    Args:
        model: returns a loss, or a dict of losses, for a batch.
        data_loader: any iterable. One that ends is started again.
        gather_metric_period: losses are checked and recorded every so many steps.
        zero_grad_before_forward: clear the gradients before the forward pass, and not after it.
        async_write_metrics: has no effect.
    """

    def __init__(
        self,
        model: nn.Module,
        data_loader: Iterable[Any],
        optimizer: Any,
        gather_metric_period: int = 1,
        zero_grad_before_forward: bool = False,
        async_write_metrics: bool = False,
    ) -> None:
        super().__init__()
        model.train()
        self.model, self.data_loader, self.optimizer = model, data_loader, optimizer
        self.gather_metric_period = gather_metric_period
        self.zero_grad_before_forward = zero_grad_before_forward
        self._data_loader_iter_obj: Iterator[Any] | None = None

    @property
    def _data_loader_iter(self) -> Iterator[Any]:
        if self._data_loader_iter_obj is None:
            self._data_loader_iter_obj = Batches(self.data_loader, derive_seed(torch.initial_seed()))
        return self._data_loader_iter_obj

    @_data_loader_iter.setter
    def _data_loader_iter(self, iterator: Iterator[Any]) -> None:
        self._data_loader_iter_obj = iterator

    def _resumable_batches(self) -> Batches | None:
        iterator = self._data_loader_iter
        # Beside an iterator that a project has set, a loader with a state still tells its place.
        if not isinstance(iterator, Batches):
            return Batches(self.data_loader, 0) if hasattr(self.data_loader, "state_dict") else None
        return iterator

    def reset_data_loader(self, data_loader_builder: Callable[[], Iterable[Any]]) -> None:
        """Go on with the loader that `data_loader_builder()` returns."""
        self.data_loader, self._data_loader_iter_obj = data_loader_builder(), None

    def run_step(self) -> None:
        if not self.model.training:
            raise InputError("The model is in eval mode. Code that evaluates must call model.train() again.")
        began = time.perf_counter()
        batch = next(self._data_loader_iter)
        data_time = time.perf_counter() - began
        if self.zero_grad_before_forward:
            self.optimizer.zero_grad()
        with self._autocast():
            output = self.model(batch)
            losses = {"total_loss": output} if isinstance(output, Tensor) else output
            total = sum(losses.values())
        if not self.zero_grad_before_forward:
            self.optimizer.zero_grad()
        self._backward(total)
        self.after_backward()
        self._write_metrics(losses, data_time)
        self._update_weights()

    def _autocast(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def _backward(self, loss: Any) -> None:
        loss.backward()

    def _update_weights(self) -> None:
        self.optimizer.step()

    def _write_metrics(self, loss_dict: Mapping[str, Any], data_time: float, prefix: str = "") -> None:
        if (self.iter + 1) % self.gather_metric_period == 0:
            SimpleTrainer.write_metrics(loss_dict, data_time, prefix)

    @staticmethod
    def write_metrics(loss_dict: Mapping[str, Any], data_time: float, prefix: str = "") -> None:
        """Record the losses' means over ranks, and their sum as `prefix` + "total_loss". All ranks call it.

        Raises:
            NonFiniteLossError: on every rank, if a loss is infinite or NaN.
        """
        storage = get_event_storage() if has_event_storage() else EventStorage()
        own = {name: float(x.detach() if isinstance(x, Tensor) else x) for name, x in loss_dict.items()}
        means = checked_means(own, storage.iter)
        storage.put_scalar("data_time", data_time)
        storage.put_scalar(f"{prefix}total_loss", means.pop("total_loss"))
        if len(own) > 1:
            storage.put_scalars(smoothing_hint=True, cur_iter=None, **means)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"optimizer": self.optimizer.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.optimizer.load_state_dict(state_dict["optimizer"])


class AMPTrainer(SimpleTrainer):
    """A SimpleTrainer with mixed precision. On the CPU, float16 means float32, and bfloat16 is honoured.

    Args:
        log_grad_scaler: whether the loss's scale is recorded.
    """

    def __init__(
        self,
        model: nn.Module,
        data_loader: Iterable[Any],
        optimizer: Any,
        grad_scaler: Any = None,
        *,
        precision: torch.dtype = torch.float16,
        log_grad_scaler: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(model, data_loader, optimizer, **options)
        self._device_type = device_of(model).type
        self._mixes = self._device_type != "cpu" or precision is not torch.float16
        if not self._mixes:
            logger.info("The model is on the CPU, so it trains in float32 and not in float16.")
        scales = self._mixes and precision is torch.float16
        self.grad_scaler = grad_scaler or torch.amp.GradScaler(self._device_type, enabled=scales)
        self.precision, self.log_grad_scaler = precision, log_grad_scaler

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self._device_type, self.precision) if self._mixes else nullcontext()

    def _backward(self, loss: Any) -> None:
        self.grad_scaler.scale(loss).backward()
        if self.log_grad_scaler:
            get_event_storage().put_scalar("[metric]grad_scaler", self.grad_scaler.get_scale())

    def _update_weights(self) -> None:
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"grad_scaler": self.grad_scaler.state_dict()}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if state_dict.get("grad_scaler"):
            self.grad_scaler.load_state_dict(state_dict["grad_scaler"])
