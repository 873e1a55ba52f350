"""The files of a training run: checkpoints, the best weights and the metrics."""

import itertools
import logging
import math
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from toolkit.checkpoint import DetectionCheckpointer
from toolkit.checkpoint.detection_checkpoint import LAST
from toolkit.checkpoint.files import read_checkpoint
from toolkit.engine.options import RunOptions
from toolkit.io.storage import StrPath, is_local
from toolkit.utils import comm, events
from toolkit.utils.errors import InputError, unknown_name

logger = logging.getLogger(__name__)

_METRICS = "metrics.json"
_PERIODIC = re.compile(r"model_(\d{7,})\.pth")
_OURS = re.compile(r"model_(\d{7,}|final|best)\.pth|metrics\.json|events\.out\.tfevents\..*")


def local_folder(path: StrPath) -> Path:
    """A shell leaves the "~" of `train.output_dir=~/run` as it is, and Path would make a folder of "s3:"."""
    if not is_local(path):
        raise InputError(f"The output folder must be local or mounted, unlike {path}.")
    return Path(path).expanduser()


def initial_weights_of(checkpoint: str) -> str:
    """The `init_checkpoint` that the run which wrote `checkpoint` started from, or ""."""
    state = read_checkpoint(checkpoint).get("runner")
    return state["files"]["init_checkpoint"] if state else ""


class WorkDir:
    """Only rank 0 writes. With `path=None`, nothing is written."""

    def __init__(self, path: Path | None, model: nn.Module, options: RunOptions) -> None:
        self._path = path if comm.is_main_process() else None
        self._options = options
        self._checkpointer = DetectionCheckpointer(model, path or "")
        self.best: float | None = None
        self._init_checkpoint = os.fspath(options.init_checkpoint or "")

    def last_checkpoint(self) -> str | None:
        """Where to resume from, as rank 0 sees it. All ranks call it."""
        found = self._path and self._checkpointer.has_checkpoint()
        return comm.all_gather(self._checkpointer.get_checkpoint_file() if found else None)[0]

    def load_weights(self, path: str, strict: bool = False) -> dict[str, Any]:
        """Returns what else the checkpoint holds."""
        return self._checkpointer.load(path, strict=strict)

    def prepare(self, resumed: Mapping[str, Any] | None) -> None:
        """Go back to the moment of a checkpoint, or move an earlier run's files out of a new run's way."""
        if resumed:
            self._init_checkpoint = resumed["init_checkpoint"]
        if resumed and resumed["goal"] == self._options.goal:
            self.best = resumed["best"]
        elif resumed and resumed["best"] is not None and self._options.best_metric:
            logger.warning(
                "The best is now by %s, so the next validation replaces model_best.pth.", self._options.goal
            )
        if not self._path:
            return
        self._path.mkdir(parents=True, exist_ok=True)
        for cut_short in self._path.glob(f".{'?' * 12}.partial"):
            cut_short.unlink()
        if resumed:
            if self._metrics_size() > resumed["metrics_size"]:
                with open(self._path / _METRICS, "r+b") as file:
                    file.truncate(resumed["metrics_size"])
            return
        earlier = [*self._path.glob(LAST), *(p for p in self._path.iterdir() if _OURS.fullmatch(p.name))]
        if earlier:
            folders = (self._path / f"earlier_run_{count}" for count in itertools.count(1))
            folder = next(folder for folder in folders if not folder.exists())
            folder.mkdir()
            for path in earlier:
                path.rename(folder / path.name)
            # A copy, since this may be the config that is running.
            for config in self._path.glob("config.yaml"):
                shutil.copy(config, folder)
            logger.warning("This is a new run, not a resumed one. The earlier run's files are in %s.", folder)

    def _metrics_size(self) -> int:
        return sum(path.stat().st_size for path in self._path.glob(_METRICS)) if self._path else 0

    def state_dict(self) -> dict[str, Any]:
        return {
            "best": self.best,
            "goal": self._options.goal,
            "metrics_size": self._metrics_size(),
            "init_checkpoint": self._init_checkpoint,
        }

    def save(self, iteration: int, final: bool, state: Mapping[str, Any]) -> None:
        """Write the checkpoint to resume from, and only then delete those beyond `max_to_keep`."""
        name = "model_final" if final else f"model_{iteration:07d}"
        self._checkpointer.save(name, iteration=iteration, runner=state)
        if self._path and (keep := self._options.checkpointer.get("max_to_keep")):
            matches = filter(None, (_PERIODIC.fullmatch(path.name) for path in self._path.iterdir()))
            so_far = sorted((int(match[1]), match[0]) for match in matches if int(match[1]) <= iteration)
            for _, old in so_far[:-keep]:
                (self._path / old).unlink()

    def keep_if_best(self, iteration: int, results: Mapping[str, Any]) -> None:
        """Write model_best.pth if the flattened `results` are the best so far."""
        if not (name := self._options.best_metric):
            return
        if name not in results:
            raise unknown_name("validation result (best_metric)", name, results)
        value = float(results[name])
        sign = -1 if self._options.best_direction == "min" else 1
        if math.isfinite(value) and (self.best is None or sign * value > sign * self.best):
            self.best = value
            self._checkpointer.save("model_best", tag=False, iteration=iteration, metrics={name: value})

    def open_writers(self, start: int, stop: int) -> list[events.EventWriter]:
        """A progress bar on a terminal or else log lines, JSON lines, and TensorBoard if it is asked for."""
        if not comm.is_main_process():
            return []
        writers: list[events.EventWriter] = []
        if self._path:
            if self._options.tensorboard:
                writers.append(events.TensorboardXWriter(self._path, purge_step=start or None))
            writers.append(events.JSONWriter(self._path / _METRICS))
        on_terminal = sys.stderr.isatty()
        return [
            *writers,
            events.ProgressBar(stop, start) if on_terminal else events.CommonMetricPrinter(stop),
        ]
