"""The part of the Runner that builds what training needs, saves it and resumes from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch

from toolkit.data.datasets import check_same_classes
from toolkit.engine.assembly.build import build_optim_wrapper
from toolkit.engine.distributed import DistributedModel, copy_from_first_rank
from toolkit.engine.finite import check_weights
from toolkit.engine.recipes.ema import ModelEMA
from toolkit.engine.recipes.schedules import build_schedules, lazy_schedules
from toolkit.engine.runner.scoring import ScoringRun
from toolkit.engine.state.batches import Batches, epoch_length
from toolkit.engine.state.classes import classes_of, require_same_classes
from toolkit.engine.state.run_config import RunConfig
from toolkit.engine.state.settings import Settings
from toolkit.solver import OptimWrapper
from toolkit.utils import comm
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import separate_rng


class ResumableRun(ScoringRun):
    """`Runner` describes the arguments."""

    def __init__(self, *arguments: Any, optim_wrapper: Any, param_scheduler: Any) -> None:
        super().__init__(*arguments)
        self._optim_wrapper, self._schedule_calls = optim_wrapper, lazy_schedules(param_scheduler)
        self._amp = self.options.amp_dtype(self.device)
        self._config: RunConfig | None = None
        self._started = self._checkpoint_due = False

    @property
    def train_dataloader(self) -> Any:
        return self._parts.loader("train")

    @cached_property
    def optim_wrapper(self) -> OptimWrapper:
        if self._optim_wrapper is None:
            raise InputError("Training needs an optimiser: `optimizer` in a config, or optim_wrapper=.")
        options = self.options
        wrapper = build_optim_wrapper(self._trained, self._optim_wrapper)
        if {*self._trained.parameters()}.isdisjoint(p for one in wrapper.param_groups for p in one["params"]):
            raise InputError("The optimiser has none of the model's parameters. Give it as a config instead.")
        wrapper.configure(
            options.accumulate or wrapper.accumulative_counts, options.clip_grad or wrapper.clip_grad
        )
        if self._amp is torch.float16:
            wrapper.scaler = torch.amp.GradScaler(self.device.type)
        return wrapper

    @cached_property
    def iters_per_epoch(self) -> int | None:
        return epoch_length(self.train_dataloader, self.options.iters_per_epoch)

    @cached_property
    def max_iter(self) -> int | None:
        if self.options.max_epochs is None:
            return self.options.max_iter
        if self.iters_per_epoch is None:
            raise InputError("The training loader has no length. Give iters_per_epoch, or train by max_iter.")
        return self.options.max_epochs * self.iters_per_epoch

    def prepare(self) -> None:
        """Build all that training needs, and resume if that is asked for. `train` calls it."""
        if self._started:
            return
        self._seed(1, comm.get_rank())
        self._batches = self._build_batches(int(torch.randint(2**31, ())))
        # Now, so that a mistake in them does not wait for hours of training.
        with separate_rng():
            self._parts.build_for_validation()
            validates = self._can_validate()
            self._trained_classes = self._classes_of_data()
        if self.options.best_metric and not validates:
            raise InputError("best_metric needs validation: give a loader and an evaluator for it.")
        self.optim_wrapper.max_iter = self.max_iter
        self._settings = Settings(self.optim_wrapper.optimizer)
        self._schedules = build_schedules(self._schedule_calls, self.optim_wrapper.optimizer, self.options)
        self._settings.start(self._schedules)
        for hook in self._schedules:
            self._hooks.add(hook)
        state = None
        if self.options.resume and (path := self.last_checkpoint()):
            stored = self._files.load_weights(path, strict=True)
            self._check_resumed_classes(stored.get("classes", {}))
            if (state := stored.get("runner")) is None:
                raise InputError(
                    f"{path} holds no state of a Runner. To start from it, give init_checkpoint."
                )
        else:
            self._load_initial_weights()
        self._has_weights = True
        if comm.get_world_size() > 1:
            self._distribute()
        if ema := self.options.ema:
            self.ema = ModelEMA(self._trained, **ema if isinstance(ema, Mapping) else {"decay": ema})
        if state:
            self._restore(state)
            self._validation_due &= validates
        self._files.prepare(state and state["files"])
        if self._config and self.work_dir and comm.is_main_process():
            self._config.save(self.work_dir)
        self.classes, self._started = self._trained_classes, True

    def _build_batches(self, seed: int) -> Any:
        return Batches(self.train_dataloader, seed)

    def _distribute(self) -> None:
        if self._forward is self._trained:
            self._forward = DistributedModel(self._trained, **self.options.ddp)

    def _classes_of_data(self) -> dict[str, Any]:
        names = [name for split in ("train", "val_loss", "val") for name in self._parts.dataset_names(split)]
        check_same_classes(names)
        classes = classes_of(names)
        require_same_classes(self._paired_classes(), classes, "Give the model the training data's name.")
        return classes

    def _check_resumed_classes(self, stored: Mapping[str, Any]) -> None:
        remedy = "Register the data with the checkpoint's classes, or start anew from init_checkpoint."
        require_same_classes(dict(stored), self._trained_classes, remedy)

    def _ended_early(self) -> bool:
        """It waits for an accumulation window to close, since only then can a checkpoint be written."""
        patience = self.options.patience
        exhausted = patience is not None and self._files.validations_since_best >= patience
        return exhausted and not self.optim_wrapper.accumulating and self.iter != self.max_iter

    def _save_checkpoint(self) -> None:
        """All ranks call it, between two optimiser steps."""
        self._checkpoint_due = False
        check_weights(self._trained, self.iter - 1)
        # The file holds rank 0's buffers, so those are what every rank goes on with.
        copy_from_first_rank(self._trained.buffers())
        state = self._capture()
        with self._scored_weights():
            final = self.iter == self.max_iter or self._ended_early()
            self._files.save(self.iter - 1, final, state, classes=self.classes)
        comm.synchronize()

    def _capture(self) -> dict[str, Any]:
        return super()._capture() | {
            "optim_wrapper": self.optim_wrapper.state_dict(),
            "settings": self._settings.state_dict(),
            "ema": self.ema.state_dict() if self.ema else None,
            "files": self._files.state_dict(),
        }

    def _restore(self, state: Mapping[str, Any]) -> None:
        """Call it once the model holds the checkpoint's weights."""
        if (state["ema"] is None) != (self.ema is None):
            raise InputError(
                "`ema` must be as it was in the run that is resumed: on in both, or off in both."
            )
        if self.ema:
            self.ema.load_state_dict(state["ema"])
        self.optim_wrapper.load_state_dict(state["optim_wrapper"])
        super()._restore(state)
        self._settings.apply(state, self.iter, self.epoch)
