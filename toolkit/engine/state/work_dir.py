"""The files of a training run: checkpoints, the best weights and the metrics."""

import itertools
import logging
import math
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from toolkit.checkpoint import DetectionCheckpointer
from toolkit.checkpoint.detection_checkpoint import LAST
from toolkit.checkpoint.files import read_checkpoint
from toolkit.engine.options import RunOptions
from toolkit.engine.state.run_config import CONFIG
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils import comm, events
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import unknown_name

logger = logging.getLogger(__name__)

METRICS = "metrics.json"
_CUT_SHORT = re.compile(r"\.\w{12}\.partial")
_PERIODIC = re.compile(r"model_(\d{7,})\.pth")
_OURS = re.compile(LAST + r"|model_(\d{7,}|final|best)\.pth|metrics\.json|events\.out\.tfevents\..*")


def run_folder(path: StrPath) -> Path | str:
    """A Path if it is local. A shell leaves the "~" of `train.output_dir=~/run` as it is."""
    return Path(path).expanduser() if storage.is_local(path) else os.fspath(path)


def initial_weights_of(checkpoint: str) -> str:
    """The `init_checkpoint` that the run which wrote `checkpoint` started from, or ""."""
    state = read_checkpoint(checkpoint).get("runner")
    return state["files"]["init_checkpoint"] if state else ""


class _CopiedBoard(events.TensorboardXWriter):
    """TensorBoard opens its files itself, so they are written locally and copied to the store."""

    def __init__(self, log_dir: str, **options: Any) -> None:
        self._folder, self._local = log_dir, tempfile.TemporaryDirectory()
        super().__init__(self._local.name, **options)

    def write(self) -> None:
        super().write()
        self._writer.flush()
        for file in Path(self._local.name).iterdir():
            storage.copy(file, storage.join(self._folder, file.name))

    def close(self) -> None:
        super().close()
        self._local.cleanup()


def board_writer(folder: StrPath, **options: Any) -> events.EventWriter:
    """A writer for TensorBoard, to a folder in any store."""
    kind = events.TensorboardXWriter if storage.is_local(folder) else _CopiedBoard
    return kind(os.fspath(folder), **options)


class WorkDir:
    """Only rank 0 writes. With `path=None`, nothing is written."""

    def __init__(self, path: StrPath | None, model: nn.Module, options: RunOptions) -> None:
        self._path = os.fspath(path) if path and comm.is_main_process() else ""
        self._options = options
        self._checkpointer = DetectionCheckpointer(model, path or "")
        self.best: float | None = None
        self.validations_since_best = 0
        self._init_checkpoint = hide_credentials(os.fspath(options.init_checkpoint or ""))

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
            self.validations_since_best = resumed.get("validations_since_best", 0)
        elif resumed and resumed["best"] is not None and self._options.best_metric:
            logger.warning(
                "The best is now by %s, so the next validation replaces model_best.pth.", self._options.goal
            )
        if not self._path:
            return
        storage.make_folder(self._path)
        for cut_short in self._names(_CUT_SHORT):
            storage.remove(self._file(cut_short))
        if not resumed:
            self._set_earlier_run_aside()
        elif self._metrics_size() > resumed["metrics_size"]:
            kept = storage.read_bytes(self._file(METRICS), 0, resumed["metrics_size"])
            with storage.atomic_write(self._file(METRICS)) as file:
                file.write(kept)

    def _set_earlier_run_aside(self) -> None:
        if not (earlier := self._names(_OURS)):
            return
        folders = (self._file(f"earlier_run_{count}") for count in itertools.count(1))
        folder = next(folder for folder in folders if not storage.exists(folder))
        # The pointer first, so that it never names a checkpoint that has gone.
        for name in sorted(earlier, key=lambda name: name != LAST):
            storage.move(self._file(name), storage.join(folder, name))
        # A copy, since this may be the config that is running.
        if storage.is_file(self._file(CONFIG)):
            storage.copy(self._file(CONFIG), storage.join(folder, CONFIG))
        logger.warning("This is a new run, not a resumed one. The earlier run's files are in %s.", folder)

    def _file(self, name: str) -> str:
        return storage.join(self._path, name)

    def _names(self, pattern: re.Pattern[str]) -> list[str]:
        files = storage.entries(self._path)[0] if storage.is_folder(self._path) else []
        return [name for name in files if pattern.fullmatch(name)]

    def _metrics_size(self) -> int:
        if not (self._path and storage.is_file(self._file(METRICS))):
            return 0
        with storage.open_binary(self._file(METRICS)) as file:
            return file.seek(0, os.SEEK_END)

    def state_dict(self) -> dict[str, Any]:
        return {
            "best": self.best,
            "validations_since_best": self.validations_since_best,
            "goal": self._options.goal,
            "metrics_size": self._metrics_size(),
            "init_checkpoint": self._init_checkpoint,
        }

    def save(self, iteration: int, final: bool, state: Mapping[str, Any], **names: Any) -> None:
        """Write the checkpoint to resume from, and only then delete those beyond `max_to_keep`."""
        name = "model_final" if final else f"model_{iteration:07d}"
        self._checkpointer.save(name, iteration=iteration, runner=state, **names)
        if self._path and (keep := self._options.checkpointer.get("max_to_keep")):
            matches = filter(None, map(_PERIODIC.fullmatch, storage.entries(self._path)[0]))
            so_far = sorted((int(match[1]), match[0]) for match in matches if int(match[1]) <= iteration)
            for _, old in so_far[:-keep]:
                storage.remove(self._file(old))

    def keep_if_best(self, iteration: int, results: Mapping[str, Any], **names: Any) -> None:
        """Write model_best.pth if the flattened `results` are the best so far."""
        if not (name := self._options.best_metric):
            return
        if name not in results:
            raise unknown_name("validation result (best_metric)", name, results)
        value = float(results[name])
        sign = -1 if self._options.best_direction == "min" else 1
        self.validations_since_best += 1
        if math.isfinite(value) and (self.best is None or sign * value > sign * self.best):
            self.best, self.validations_since_best = value, 0
            self._checkpointer.save(
                "model_best", tag=False, iteration=iteration, metrics={name: value}, **names
            )

    def open_writers(self, start: int, stop: int) -> list[events.EventWriter]:
        """A progress bar on a terminal or else log lines, JSON lines, and TensorBoard if it is asked for."""
        if not comm.is_main_process():
            return []
        writers: list[events.EventWriter] = []
        if self._path:
            if self._options.tensorboard:
                writers.append(board_writer(self._path, purge_step=start or None))
            writers.append(events.JSONWriter(self._file(METRICS)))
        on_terminal = sys.stderr.isatty()
        return [
            *writers,
            events.ProgressBar(stop, start) if on_terminal else events.CommonMetricPrinter(stop),
        ]
