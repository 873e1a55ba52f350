"""The part of the Runner that holds a model, gives it weights and scores it."""

import functools
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from toolkit.config import MODELS
from toolkit.config.instantiate import ArgumentError
from toolkit.engine.assembly.calls import lazy
from toolkit.engine.assembly.parts import Parts
from toolkit.engine.distributed import first_ranks_buffers, join_ranks
from toolkit.engine.loop import TrainingLoop
from toolkit.engine.options import RunOptions
from toolkit.engine.recipes.ema import ModelEMA
from toolkit.engine.state.work_dir import WorkDir, run_folder
from toolkit.engine.validation import score_predictions, validation_losses
from toolkit.io.storage import StrPath
from toolkit.modeling.base import unwrap_model
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.utils import comm
from toolkit.utils.devices import as_current
from toolkit.utils.seeding import derive_seed, run_seeds, seed_globals, separate_rng


class ScoringRun(TrainingLoop):
    """It needs no optimiser and no training data. `Runner` describes the arguments."""

    def __init__(
        self,
        model: Any,
        work_dir: StrPath | None,
        options: RunOptions,
        loaders: dict[str, Any],
        evaluators: dict[str, Any],
        tta: Any,
    ) -> None:
        super().__init__()
        self.options = options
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
        self._parts = Parts(self.model, options.seed, loaders=loaders, evaluators=evaluators, tta=tta)
        self._files = WorkDir(self.work_dir, self._trained, options)
        self.ema: ModelEMA | None = None
        self.classes = self._paired_classes()
        self._has_weights = False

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

    def _model_device(self) -> torch.device:
        return self.device

    def _seed(self, *keys: int) -> None:
        if (seed := self.options.seed) is not None and seed >= 0:
            seed_globals(run_seeds(derive_seed(seed, *keys)), gpus=True)

    def _paired_classes(self) -> dict[str, Any]:
        """Those of an adapter that has paired its labels by name, and so needs no checkpoint to tell."""
        names = getattr(self._trained, "paired_classes", None)
        return {"thing_classes": names} if names else {}

    def _load_initial_weights(self) -> None:
        if self._has_weights:
            return
        if self.options.resume and (last := self.last_checkpoint()):
            self.load_checkpoint(last, strict=True)
        elif self.options.init_checkpoint:
            self.load_checkpoint(self.options.init_checkpoint)

    def _scored_weights(self) -> AbstractContextManager[None]:
        return self.ema.applied() if self.ema else nullcontext()

    def _can_validate(self) -> bool:
        return self._parts.has_loader("val") or self._parts.has_loader("val_loss")

    def _score(self, split: str) -> dict[str, Any]:
        self._load_initial_weights()
        with self.storage, as_current(self.device):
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
