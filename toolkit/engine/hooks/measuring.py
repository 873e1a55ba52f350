"""Hooks that time, profile and report."""

import datetime
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.profiler import ProfilerActivity

from toolkit.engine.hooks.base import HookBase, ends_period, is_last_step
from toolkit.io import storage
from toolkit.io.storage import StrPath
from toolkit.utils import comm
from toolkit.utils.events import EventWriter

logger = logging.getLogger(__name__)


class IterationTimer(HookBase):
    """Records each step's seconds as "time", but for the first `warmup_iter`. Register it first."""

    def __init__(self, warmup_iter: int = 3) -> None:
        self._warmup_iter = warmup_iter
        self._steps, self._seconds = 0, 0.0
        self._began = self._step_began = time.perf_counter()

    def before_train(self) -> None:
        self._steps, self._seconds, self._began = 0, 0.0, time.perf_counter()

    def before_step(self) -> None:
        self._step_began = time.perf_counter()

    def after_step(self) -> None:
        if self.trainer.iter - self.trainer.start_iter + 1 >= self._warmup_iter:
            seconds = time.perf_counter() - self._step_began
            self._steps, self._seconds = self._steps + 1, self._seconds + seconds
            self.trainer.storage.put_scalar("time", seconds)

    def after_train(self) -> None:
        total = datetime.timedelta(seconds=round(time.perf_counter() - self._began))
        pace = f", and a step {self._seconds / self._steps:.4f} s" if self._steps else ""
        logger.info("Training took %s%s.", total, pace)


class PeriodicWriter(HookBase):
    """Has `writers` write every `period` steps and at the end, and then closes them. Register it last."""

    def __init__(self, writers: Iterable[EventWriter], period: int = 20) -> None:
        self._writers, self._period = list(writers), period

    def after_step(self) -> None:
        if ends_period(self.trainer, self._period) or is_last_step(self.trainer):
            for writer in self._writers:
                writer.write()
            self.trainer.storage.clear_images()
            self.trainer.storage.clear_histograms()

    def after_train(self) -> None:
        for writer in self._writers:
            writer.write()
            writer.close()


class TorchProfiler(HookBase):
    """Profiles each step for which `enable_predicate(trainer)` holds, and writes a Chrome trace of it.

    Args:
        activities: those of `torch.profiler.profile`.
        save_tensorboard: whether traces go under `output_dir`/log, named as TensorBoard wants them, and not
            to `output_dir`/profiler-trace-iterN.json.
    """

    def __init__(
        self,
        enable_predicate: Callable[[Any], bool],
        output_dir: StrPath,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        save_tensorboard: bool = True,
    ) -> None:
        self._enable_predicate, self._output_dir = enable_predicate, output_dir
        self._activities, self._save_tensorboard = activities, save_tensorboard
        self._profiler: torch.profiler.profile | None = None

    def before_step(self) -> None:
        if self._enable_predicate(self.trainer):
            self._profiler = torch.profiler.profile(
                activities=self._activities, record_shapes=True, profile_memory=True, with_flops=True
            )
            self._profiler.start()

    def after_step(self) -> None:
        if self._profiler is None:
            return
        profiler, self._profiler = self._profiler, None
        profiler.stop()
        step, rank = self.trainer.iter, comm.get_rank()
        if self._save_tensorboard:
            name = f"log/profiler-tensorboard-iter{step}/worker{rank}.pt.trace.json"
        else:
            name = f"profiler-trace-iter{step}{f'-rank{rank}' if rank else ''}.json"
        with tempfile.TemporaryDirectory() as folder:
            profiler.export_chrome_trace(trace := os.path.join(folder, "trace.json"))
            storage.copy(trace, storage.join(self._output_dir, name))


class AutogradProfiler(TorchProfiler):
    """A TorchProfiler that writes plain Chrome traces, of the GPU too if `use_cuda` and there is one."""

    def __init__(
        self, enable_predicate: Callable[[Any], bool], output_dir: StrPath, *, use_cuda: bool = True
    ) -> None:
        activities = None if use_cuda else [ProfilerActivity.CPU]
        super().__init__(enable_predicate, output_dir, activities=activities, save_tensorboard=False)


class TorchMemoryStats(HookBase):
    """Logs the GPU's memory use every `period` steps, at most `max_runs` times."""

    def __init__(self, period: int = 20, max_runs: int = 10) -> None:
        self._period, self._runs_left = period, max_runs

    def after_step(self) -> None:
        due = ends_period(self.trainer, self._period) or is_last_step(self.trainer)
        if due and self._runs_left > 0 and torch.cuda.is_initialized():
            self._runs_left -= 1
            logger.info(
                "GPU memory: %d MB allocated (peak %d), %d MB reserved (peak %d).",
                *(torch.cuda.memory_allocated() >> 20, torch.cuda.max_memory_allocated() >> 20),
                *(torch.cuda.memory_reserved() >> 20, torch.cuda.max_memory_reserved() >> 20),
            )
            torch.cuda.reset_peak_memory_stats()
