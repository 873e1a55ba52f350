"""The Runner: its arguments, a training step, and what falls due between steps."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from toolkit.engine.assembly.build import HOOKS, build_dataloader
from toolkit.engine.assembly.calls import lazy, lazy_list, without
from toolkit.engine.assembly.config import build_trainer, runner_arguments, with_arguments
from toolkit.engine.finite import checked_means
from toolkit.engine.options import RunOptions
from toolkit.engine.recipes.schedules import LRSchedulerHook
from toolkit.engine.runner.state import ResumableRun
from toolkit.engine.state.run_config import RunConfig, register_saved_datasets
from toolkit.evaluation.results_table import format_results, scalar_results
from toolkit.io.storage import StrPath
from toolkit.modeling.base import compute_losses
from toolkit.utils.devices import as_current
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.events import EventWriter

logger = logging.getLogger(__name__)


class Runner(ResumableRun):
    """Trains, validates and tests a model, on one process or on all that torchrun started.

    Each part is an object, a lazy config or a `{"type": ...}` dict, and is built when a loop first needs it.

    Args:
        model: a BaseModel, or a module that takes a list of dicts and returns losses in training mode and
            predictions in eval mode. Of a BaseTTAModel, the inner model is trained, saved and loaded.
        work_dir: where checkpoints and metrics go. None writes nothing.
        val_dataloader, val_evaluator: by default, those for testing.
        val_loss_dataloader: annotated batches whose losses validation reports under "val", without dropout.
        tta: for `test()`, DetectionTTA's arguments, or the config of any BaseTTAModel without its `module`.
        optim_wrapper: what `build_optim_wrapper` takes.
        param_scheduler: an fvcore scheduler that multiplies the rates, a PyTorch scheduler, or a Hook.
            A PyTorch scheduler steps every epoch under `max_epochs`, and every iteration under `max_iter`.
            CyclicLR always steps every iteration, and so does a OneCycleLR with more steps than the run has
            epochs. ReduceLROnPlateau steps after each validation, on `best_metric`. The `schedulers` of
            SequentialLR and ChainedScheduler may be configs too.
        hooks: Hooks or their configs. A "type" names a class in `toolkit.engine.HOOKS`.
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
        loaders = {
            "train": train_dataloader,
            "val": val_dataloader,
            "test": test_dataloader,
            "val_loss": val_loss_dataloader,
        }
        evaluators = {"val": val_evaluator, "test": test_evaluator}
        super().__init__(
            *(model, work_dir, RunOptions(**options), loaders, evaluators, tta),
            optim_wrapper=optim_wrapper,
            param_scheduler=param_scheduler,
        )
        for hook in lazy_list(hooks, HOOKS):
            self.register_hook(hook)
        self.results: dict[str, Any] = {}
        self._writers: list[EventWriter] = []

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

    def train(self, num_steps: int | None = None) -> dict[str, Any]:
        """Train to the end, or for `num_steps` more iterations. Returns the last validation's results."""
        if num_steps is None and self.options.max_iter is None and self.options.max_epochs is None:
            raise InputError("Training needs a length: max_iter or max_epochs, under `train` in a config.")
        with self.storage, as_current(self.device):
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
