"""Train, validate and test a model whose parts come as objects or configs."""

import dataclasses
import functools
import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from toolkit.config import MODELS
from toolkit.config.instantiate import ArgumentError
from toolkit.data.datasets import check_same_classes
from toolkit.engine.assembly.build import HOOKS, build_dataloader, build_optim_wrapper
from toolkit.engine.assembly.calls import lazy, lazy_list, without
from toolkit.engine.assembly.config import build_trainer, runner_arguments, with_arguments
from toolkit.engine.assembly.parts import Parts
from toolkit.engine.distributed import DistributedModel, copy_from_first_rank, first_ranks_buffers, join_ranks
from toolkit.engine.finite import check_weights, checked_means
from toolkit.engine.loop import TrainingLoop
from toolkit.engine.options import RunOptions
from toolkit.engine.recipes.ema import ModelEMA
from toolkit.engine.recipes.schedules import LRSchedulerHook, build_schedules, lazy_schedules
from toolkit.engine.state.batches import Batches, epoch_length
from toolkit.engine.state.classes import classes_of, require_same_classes
from toolkit.engine.state.run_config import RunConfig, register_saved_datasets
from toolkit.engine.state.settings import Settings
from toolkit.engine.state.work_dir import WorkDir, run_folder
from toolkit.engine.validation import score_predictions, validation_losses
from toolkit.evaluation.results_table import format_results, scalar_results
from toolkit.io.storage import StrPath
from toolkit.modeling.base import compute_losses, unwrap_model
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.solver import OptimWrapper
from toolkit.utils import comm
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.events import EventWriter
from toolkit.utils.seeding import derive_seed, run_seeds, seed_globals, separate_rng

logger = logging.getLogger(__name__)


class Runner(TrainingLoop):
    """Trains, validates and tests a model, on one process or on all that torchrun started.

    Each part is an object, a lazy config or a `{"type": ...}` dict, and is built when a loop first needs it.

    Args:
        model: a BaseModel, or a module that takes a list of dicts and returns losses in training mode and
            predictions in eval mode. Of a BaseTTAModel, the inner model is trained, saved and loaded.
        work_dir: where checkpoints and metrics go. None writes nothing.
        val_dataloader, val_evaluator: by default, those for testing.
        val_loss_dataloader: annotated batches whose losses validation reports under "val".
        tta: for `test()`, DetectionTTA's arguments, or the config of any BaseTTAModel without its `module`.
        optim_wrapper: what `build_optim_wrapper` takes.
        param_scheduler: an fvcore scheduler that multiplies the rates, a PyTorch scheduler, or a Hook.
        options: the fields of RunOptions.

    Attributes:
        results: those of the last validation during training.
        classes: the names behind the model's numbers, such as `{"thing_classes": [...]}`: those of the
            training data, or else of the checkpoint that is loaded.
    """

    build_dataloader = staticmethod(build_dataloader)

    def __init__(
        self,
        model: Any,
        work_dir: StrPath | None = None,
        *,
        train_dataloader: Any = None,
        val_dataloader: Any = None,
        val_evaluator: Any = None,
        val_loss_dataloader: Any = None,
        test_dataloader: Any = None,
        test_evaluator: Any = None,
        tta: Any = None,
        optim_wrapper: Any = None,
        param_scheduler: Any = None,
        hooks: Any = None,
        **options: Any,
    ) -> None:
        for name in options.keys() - (known := {field.name for field in dataclasses.fields(RunOptions)}):
            raise unknown_name("option of the Runner", name, known)
        super().__init__()
        self.options = RunOptions(**options)
        self.work_dir = run_folder(work_dir) if work_dir else None
        self.device = join_ranks(self.options.device)
        self._seed(0)
        built = lazy(model, MODELS)()
        if not isinstance(built, nn.Module):
            raise ArgumentError(f'model is a module, a lazy call or a dict with a "type", not {built!r:.80}.')
        self.model = unwrap_model(built).to(self.device)
        self._trained = (
            unwrap_model(self.model.module) if isinstance(self.model, BaseTTAModel) else self.model
        )
        self._forward: Any = self._trained if built is self.model else built
        self._parts = Parts(
            self.model,
            self.options.seed,
            loaders={
                "train": train_dataloader,
                "val": val_dataloader,
                "test": test_dataloader,
                "val_loss": val_loss_dataloader,
            },
            evaluators={"val": val_evaluator, "test": test_evaluator},
            tta=tta,
        )
        self._optim_wrapper, self._schedule_calls = optim_wrapper, lazy_schedules(param_scheduler)
        self._amp = self.options.amp_dtype(self.device)
        self._files = WorkDir(self.work_dir, self._trained, self.options)
        for hook in lazy_list(hooks, HOOKS):
            self.register_hook(hook)
        self.results: dict[str, Any] = {}
        self.ema: ModelEMA | None = None
        self.classes = self._paired_classes()
        self._config: RunConfig | None = None
        self._writers: list[EventWriter] = []
        self._has_weights = self._started = self._checkpoint_due = False

    @classmethod
    def from_cfg(cls, cfg: Mapping[str, Any], **overrides: Any) -> "Runner":
        """A Runner from a config with Detectron2's keys or the Runner's own. `overrides` win over both.

        If the config has a `trainer`, a lazy call of a multitask trainer, that is built in its place.
        Training keeps the config in the work folder, with the datasets that were registered for it.
        """
        arguments = runner_arguments(cfg) | overrides
        if "model" not in arguments:
            raise InputError(f"The config has no `model`. Its keys are: {', '.join(map(str, cfg))}.")
        register_saved_datasets(cfg)
        config = RunConfig(cfg, functools.partial(with_arguments, cfg, without(overrides, "resume")))
        runner = cls(**arguments) if cfg.get("trainer") is None else build_trainer(cfg["trainer"], arguments)
        runner._config = config
        return runner

    def register_hook(self, hook: Any, priority: int | None = None) -> None:
        """Add a Hook or its config. `priority`, here or in the config, replaces the hook's own."""
        call = lazy(hook, HOOKS)
        self._hooks.add(call.without("priority")(), call.get("priority", priority))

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

    def train(self, num_steps: int | None = None) -> dict[str, Any]:
        """Train to the end, or for `num_steps` more iterations. Returns the last validation's results."""
        if num_steps is None and self.options.max_iter is None and self.options.max_epochs is None:
            raise InputError("Training needs a length: max_iter or max_epochs, under `train` in a config.")
        with self.storage:
            self.prepare()
            self.classes = self._trained_classes
            ends = (self.max_iter, None if num_steps is None else self.iter + int(num_steps))
            stop = min(end for end in ends if end is not None)
            self._writers = self._files.open_writers(self.iter, stop)
            self._trained.train()
            try:
                self._run(stop)
            finally:
                while self._writers:
                    self._writers.pop().close()
                if self.iter != stop or self.iter == self.max_iter or self._ended_early():
                    self._batches.close()
        if self._ended_early() and not self.results:  # the run that is resumed had ended
            self.results = self.val()
        return self.results

    def val(self) -> dict[str, Any]:
        """Score the model on the validation data. Every rank gets the results."""
        return self._score("val")

    def test(self) -> dict[str, Any]:
        """Score the model on the test data. Without an evaluator, only hooks see the predictions."""
        return self._score("test")

    def last_checkpoint(self) -> str | None:
        """The path that `resume` would continue from, if there is one."""
        return self._files.last_checkpoint()

    def load_checkpoint(self, path: StrPath, strict: bool = False) -> None:
        """Load weights only. With `strict`, any that is missing or left over is an error."""
        stored = self._files.load_weights(os.fspath(path), strict)
        self.classes = stored.get("classes", {}) | self._paired_classes()
        self._has_weights = True
        if self.ema:
            self.ema.restart()

    def run_step(self, batch: Any) -> dict[str, float]:
        wrapper, model = self.optim_wrapper, self._forward
        waits = isinstance(model, DistributedDataParallel) and not wrapper.steps_next
        with model.no_sync() if waits else nullcontext():
            with self._autocast():
                losses = compute_losses(model, batch)
            first, *others = losses.values()
            wrapper.backward(sum(others, first))
        # After the backward pass is under way, so that a GPU has work while its losses are read.
        means = checked_means({name: loss.item() for name, loss in losses.items()}, self.iter)
        wrapper.step_if_due()
        return means

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self._amp) if self._amp else nullcontext()

    def _seed(self, *keys: int) -> None:
        if (seed := self.options.seed) is not None and seed >= 0:
            seed_globals(run_seeds(derive_seed(seed, *keys)), gpus=True)

    def _paired_classes(self) -> dict[str, Any]:
        """Those of an adapter that has paired its labels by name, and so needs no checkpoint to tell."""
        names = getattr(self._trained, "paired_classes", None)
        return {"thing_classes": names} if names else {}

    def _classes_of_data(self) -> dict[str, Any]:
        names = [name for split in ("train", "val_loss", "val") for name in self._parts.dataset_names(split)]
        check_same_classes(names)
        classes = classes_of(names)
        require_same_classes(self._paired_classes(), classes, "Give the model the training data's name.")
        return classes

    def _check_resumed_classes(self, stored: Mapping[str, Any]) -> None:
        remedy = "Register the data with the checkpoint's classes, or start anew from init_checkpoint."
        require_same_classes(dict(stored), self._trained_classes, remedy)

    def _load_initial_weights(self) -> None:
        if self._has_weights:
            return
        if self.options.resume and (last := self.last_checkpoint()):
            self.load_checkpoint(last, strict=True)
        elif self.options.init_checkpoint:
            self.load_checkpoint(self.options.init_checkpoint)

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

    def _after_step(self) -> None:
        if self.ema and not self.optim_wrapper.accumulating:
            self.ema.update()
        self.storage.put_scalar("lr", self.optim_wrapper.param_groups[0]["lr"], smoothing_hint=False)

    def _between_steps(self, stop: int) -> None:
        options = self.options
        if self.iter == stop or (options.log_period and self.iter % options.log_period == 0):
            self._write()
        if self._is_due(options.checkpointer.get("period")) and self.work_dir:
            self._checkpoint_due = True
        self._validation_due = self._is_due(options.eval_period) and self._can_validate()
        if self._checkpoint_due and not self.optim_wrapper.accumulating:
            self._save_checkpoint()

    def _is_due(self, period: int | None) -> bool:
        unit = self.iters_per_epoch or 1 if self.options.max_epochs else 1
        return self.iter == self.max_iter or bool(period and self.iter % (period * unit) == 0)

    def _write(self) -> None:
        for writer in self._writers:
            writer.write()
        self.storage.clear_images()
        self.storage.clear_histograms()

    def _scored_weights(self) -> AbstractContextManager[None]:
        return self.ema.applied() if self.ema else nullcontext()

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

    def _can_validate(self) -> bool:
        return self._parts.has_loader("val") or self._parts.has_loader("val_loss")

    def _validate_if_due(self) -> None:
        if self._validation_due:
            self._validate()
        if self._ended_early():
            self._write()
            logger.info(
                "Stopping after %d iterations, since %s has not improved in %d validations.",
                *(self.iter, self.options.best_metric, self._files.validations_since_best),
            )
            if self.work_dir:
                self._save_checkpoint()

    def _ended_early(self) -> bool:
        """It waits for an accumulation window to close, since only then can a checkpoint be written."""
        patience = self.options.patience
        exhausted = patience is not None and self._files.validations_since_best >= patience
        return exhausted and not self.optim_wrapper.accumulating and self.iter != self.max_iter

    def _validate(self) -> None:
        self._validation_due = False
        self.results = results = self.val()
        scalars = scalar_results(results)
        for name, value in scalars.items():
            self.storage.put_result(name, value)
        self._write()
        if results and self.iter != self.max_iter:
            logger.info("Validation after %d iterations:\n%s", self.iter, format_results(results))
        with self._scored_weights():
            self._files.keep_if_best(self.iter - 1, scalars, classes=self.classes)
        for schedule in self._schedules:
            if isinstance(schedule, LRSchedulerHook) and self.options.best_metric:
                schedule.note_result(scalars[self.options.best_metric])

    def _score(self, split: str) -> dict[str, Any]:
        self._load_initial_weights()
        with self.storage:
            self._hooks.call(f"before_{split}", self)
            with separate_rng(), self._scored_weights(), first_ranks_buffers(self._trained):
                results = comm.all_gather(self._evaluate(split))[0]
            self._hooks.call(f"after_{split}", self, results)
        return results

    def _evaluate(self, split: str) -> dict[str, Any]:
        results: dict[str, Any] = {}
        with_losses = split == "val" and self._parts.has_loader("val_loss")
        if self._parts.has_loader(split) or not with_losses:
            notify = functools.partial(self._hooks.call, f"after_{split}_iter", self)
            results.update(score_predictions(self._parts, split, self.classes, notify))
        if with_losses:
            results["val"] = validation_losses(self._trained, self._parts.loader("val_loss"))
        return results
