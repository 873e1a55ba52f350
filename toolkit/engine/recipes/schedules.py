"""Learning-rate schedules of fvcore and PyTorch, carried out by hooks."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fvcore.common import param_scheduler
from fvcore.common.param_scheduler import ParamScheduler
from torch.optim import Optimizer, lr_scheduler

from toolkit import solver
from toolkit.engine.assembly.build import HOOKS
from toolkit.engine.assembly.calls import Call, lazy_list
from toolkit.engine.hooks import Hook
from toolkit.engine.options import RunOptions
from toolkit.utils.errors import InputError

if TYPE_CHECKING:
    from toolkit.engine.runner import Runner

_PLATEAU_PROGRESS = ("best", "num_bad_epochs", "cooldown_counter", "last_epoch", "_last_lr")
_PROGRESS = {"last_epoch", "T_cur", "T_i", "_step_count", "_last_lr"}
_PROGRESS |= {"_get_lr_called_within_step", "_is_initial"}


class MultiplierHook(Hook):
    """Sets each group's learning rate to its initial one times `multiplier(iteration / max_iter)`."""

    priority = 10

    def __init__(self, multiplier: ParamScheduler | Callable[[float], float]) -> None:
        self.multiplier = multiplier

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if runner.max_iter is None:
            raise InputError(
                "A learning-rate schedule needs to know the length. Give max_iter or max_epochs."
            )
        factor = float(self.multiplier(runner.iter / runner.max_iter))
        for group in runner.optim_wrapper.param_groups:
            group["lr"] = group.setdefault("initial_lr", group["lr"]) * factor


class LRSchedulerHook(Hook):
    """Steps one of PyTorch's schedulers after every epoch, or after every iteration.

    ReduceLROnPlateau steps after each validation during training instead, on the run's `best_metric`.

    Attributes:
        replays: whether its state follows from the number of steps.
        restored: whether it has loaded a state. It loads none that was saved under other settings.
    """

    priority = 70

    def __init__(self, scheduler: Any, by_epoch: bool, goal: str) -> None:
        self.scheduler, self.by_epoch, self._goal = scheduler, by_epoch, goal
        self._on_plateau = isinstance(scheduler, lr_scheduler.ReduceLROnPlateau)
        self._first = copy.deepcopy(scheduler.state_dict())
        self.replays, self.restored = not self._on_plateau, False

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.by_epoch or self._on_plateau:
            return
        if runner.iter:
            self.scheduler.step()
        else:
            self._step_quietly(1)

    def replay(self, iteration: int, epoch: int) -> None:
        """Step from the start to this place in the run. The optimiser must have its first settings."""
        self.scheduler.load_state_dict(copy.deepcopy(self._first))
        self._step_quietly(epoch if self.by_epoch else iteration)

    def _step_quietly(self, count: int) -> None:
        # PyTorch suspects a mistake if the first iteration only accumulates, or the scaler skips it.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"Detected call of `lr_scheduler\.step")
            for _ in range(count):
                self.scheduler.step()

    def after_train_epoch(self, runner: Runner) -> None:
        if self.by_epoch and not self._on_plateau:
            self.scheduler.step()

    def note_result(self, value: float) -> None:
        """Take the `best_metric` of a validation during training."""
        if self._on_plateau:
            self.scheduler.step(value)

    def state_dict(self) -> dict[str, Any]:
        return self.scheduler.state_dict() | ({"goal": self._goal} if self._on_plateau else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._on_plateau:
            if state.get("goal") == self._goal:
                self.scheduler.load_state_dict(self._first | {key: state[key] for key in _PLATEAU_PROGRESS})
        elif _settings_in(state) == _settings_in(self._first):
            self.scheduler.load_state_dict(dict(state))
            self.restored = True


def _settings_in(state: Any) -> Any:
    """A PyTorch scheduler's state, without what its steps change."""
    if isinstance(state, Mapping):
        return {key: _settings_in(value) for key, value in state.items() if key not in _PROGRESS}
    if isinstance(state, list | tuple):
        return [*map(_settings_in, state)]
    return state.tolist() if hasattr(state, "tolist") else state


def lazy_schedules(specs: Any) -> list[Call]:
    return lazy_list(specs, HOOKS, solver, param_scheduler, lr_scheduler)


def build_schedules(calls: list[Call], optimizer: Optimizer, options: RunOptions) -> list[Hook]:
    """The hooks that carry out one schedule or several."""
    hooks: list[Hook] = []
    for call in calls:
        schedule = _build_schedule(call, optimizer, options)
        if isinstance(schedule, Hook):
            hooks.append(schedule)
        elif isinstance(schedule, lr_scheduler.LRScheduler):
            _check_scheduler(schedule, optimizer, options)
            hooks.append(
                LRSchedulerHook(schedule, _steps_by_epoch(schedule, options.max_epochs), options.goal)
            )
        elif callable(schedule):
            hooks.append(MultiplierHook(schedule))
        else:
            raise InputError(
                f"A schedule is a scheduler of fvcore or PyTorch, or a Hook, not {schedule!r:.80}."
            )
    setters = [hook for hook in hooks if isinstance(hook, MultiplierHook)]
    if setters and len(setters) + sum(isinstance(hook, LRSchedulerHook) for hook in hooks) > 1:
        raise InputError(
            "Only one fvcore scheduler can set the rate, and it would undo a PyTorch scheduler's work. "
            "Join them with CompositeParamScheduler, or PyTorch's with SequentialLR."
        )
    return hooks


def _build_schedule(call: Call, optimizer: Optimizer, options: RunOptions) -> Any:
    """PyTorch's schedulers get the optimiser, and so do those within SequentialLR and ChainedScheduler."""
    if not call.makes(lr_scheduler.LRScheduler):
        return call()
    if inner := lazy_schedules(call.get("schedulers")):
        call = call.given(schedulers=[_build_schedule(one, optimizer, options) for one in inner])
    if call.makes(lr_scheduler.ReduceLROnPlateau):
        return call(optimizer=optimizer, mode=options.best_direction)
    return call(optimizer=optimizer)


def _check_scheduler(scheduler: Any, optimizer: Optimizer, options: RunOptions) -> None:
    if scheduler.optimizer is not optimizer:
        raise InputError(
            f"The {type(scheduler).__name__} belongs to another optimiser than the one that trains. "
            "Give both as objects, or both as configs."
        )
    if isinstance(scheduler, lr_scheduler.ReduceLROnPlateau) and not (
        options.best_metric and options.eval_period and scheduler.mode == options.best_direction
    ):
        raise InputError("ReduceLROnPlateau needs eval_period, best_metric, and its own mode as best_mode.")


def _steps_by_epoch(scheduler: Any, max_epochs: int | None) -> bool:
    """Those that are made for iterations step by them, also in a run that counts epochs."""
    if max_epochs is None or isinstance(scheduler, (solver.LRMultiplier, lr_scheduler.CyclicLR)):
        return False
    return not isinstance(scheduler, lr_scheduler.OneCycleLR) or scheduler.total_steps <= max_epochs
