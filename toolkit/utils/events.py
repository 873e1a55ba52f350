"""A store for the numbers and pictures that training produces, and writers that record them."""

import datetime
import json
import logging
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from fvcore.common.history_buffer import HistoryBuffer

from toolkit.io.storage import StrPath, open_log
from toolkit.utils.errors import import_extra, unknown_name

__all__ = [
    "CommonMetricPrinter",
    "EventStorage",
    "EventWriter",
    "JSONWriter",
    "ProgressBar",
    "TensorboardXWriter",
    "get_event_storage",
    "has_event_storage",
]

_open_storages: list["EventStorage"] = []


def has_event_storage() -> bool:
    return bool(_open_storages)


def get_event_storage() -> "EventStorage":
    """The storage of the innermost `with EventStorage():` block. A Runner opens one around its loops."""
    if not _open_storages:
        raise RuntimeError("There is no event storage. Call this inside `with EventStorage():` or a Runner.")
    return _open_storages[-1]


class EventStorage:
    """Scalars with their history, images and histograms, each stamped with `iter`."""

    def __init__(self, start_iter: int = 0) -> None:
        self.iter = start_iter
        self._prefix = ""
        self._histories: defaultdict[str, HistoryBuffer] = defaultdict(HistoryBuffer)
        self._latest: dict[str, tuple[float, int]] = {}
        self._hints: dict[str, bool] = {}
        # Other projects' writers read these two by name.
        self._vis_data: list[tuple[str, Any, int]] = []
        self._histograms: list[dict[str, Any]] = []

    @property
    def iteration(self) -> int:
        return self.iter

    def step(self) -> None:
        """Go on to the next iteration."""
        self.iter += 1

    def put_scalar(
        self, name: str, value: Any, smoothing_hint: bool = True, cur_iter: int | None = None
    ) -> None:
        """Record a number. `smoothing_hint` says that it is noisy, so that writers show a recent median."""
        name, value = self._prefix + name, float(value)
        if name not in self._hints:
            self._hints[name] = smoothing_hint
            if smoothing_hint:
                self._histories.pop(name, None)  # results under this name must stay out of its median
        elif self._hints[name] != smoothing_hint:
            raise ValueError(
                f"{name!r} was first put with smoothing_hint={not smoothing_hint}; keep to that."
            )
        self._put(name, value, self.iter if cur_iter is None else cur_iter)

    def put_result(self, name: str, value: float) -> None:
        """Record a result of validation. It gets "val/" in front once training logs that name too."""
        self._put(f"val/{name}" if self._hints.get(name) else name, value, self.iter)

    def _put(self, name: str, value: float, when: int) -> None:
        self._histories[name].update(value, when)
        self._latest[name] = value, when

    def put_scalars(self, *, smoothing_hint: bool = True, cur_iter: int | None = None, **kwargs: Any) -> None:
        for name, value in kwargs.items():
            self.put_scalar(name, value, smoothing_hint, cur_iter)

    def put_image(self, img_name: str, img_tensor: Any) -> None:
        """Record an RGB image (3, H, W): uint8, or floats from 0 to 1."""
        self._vis_data.append((img_name, img_tensor, self.iter))

    def put_histogram(self, hist_name: str, hist_tensor: torch.Tensor, bins: int = 1000) -> None:
        """Record how the elements of a tensor of any shape are distributed."""
        values = hist_tensor.detach().flatten()
        # Bins count in the values' own type, and float32 stops counting at 2**24.
        wide = values.dtype.itemsize > 2 and values.dtype is not torch.float32
        values = values.cpu().to(torch.float64 if wide or len(values) > 2**24 else torch.float32)
        least, most = map(float, values.aminmax())
        low, high = (least, most) if least != most else (least - 0.5, most + 0.5)
        self._histograms.append(
            {
                "tag": hist_name,
                "global_step": self.iter,
                "num": len(values),
                "min": least,
                "max": most,
                "sum": values.sum().item(),
                "sum_squares": values.dot(values).item(),
                "bucket_limits": torch.linspace(low, high, bins + 1, dtype=torch.float64)[1:].tolist(),
                "bucket_counts": values.histc(bins, low, high).tolist(),
            }
        )

    def clear_images(self) -> None:
        self._vis_data = []

    def clear_histograms(self) -> None:
        self._histograms = []

    def history(self, name: str) -> HistoryBuffer:
        if name not in self._histories:
            raise unknown_name("scalar", name, self._histories)
        return self._histories[name]

    def histories(self) -> dict[str, HistoryBuffer]:
        return self._histories

    def smoothing_hints(self) -> dict[str, bool]:
        return self._hints

    def latest(self) -> dict[str, tuple[float, int]]:
        """Each scalar's last value and the iteration it is from."""
        return self._latest

    def count_samples(self, name: str, window_size: int = 20) -> int:
        """How many values `name` got in the `window_size` iterations up to its last."""
        return len(self._recent(name, window_size))

    def latest_with_smoothing_hint(self, window_size: int = 20) -> dict[str, tuple[float, int]]:
        """Like `latest`, with each noisy scalar's median over `window_size` iterations."""
        smoothed = dict(self._latest)
        for name, (_, when) in self._latest.items():
            if self._hints.get(name):
                smoothed[name] = statistics.median(self._recent(name, window_size)), when
        return smoothed

    def _recent(self, name: str, window_size: int) -> list[float]:
        tail = self.history(name).values()[-window_size:]
        before = tail[-1][1] - window_size
        return [value for value, when in tail if when > before]

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Put `name/` before the scalars recorded in this block."""
        outer, self._prefix = self._prefix, f"{name.rstrip('/')}/"
        try:
            yield
        finally:
            self._prefix = outer

    def __enter__(self) -> "EventStorage":
        _open_storages.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _open_storages.pop()


class EventWriter:
    """Records what the current storage holds, each time `write` is called."""

    def write(self) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Release files."""


class _NewScalars:
    """Hands out each of the storage's smoothed scalars once."""

    def __init__(self, window_size: int) -> None:
        self._window_size = window_size
        self._taken: dict[str, int] = {}

    def take(self) -> list[tuple[int, dict[str, float]]]:
        by_iteration: dict[int, dict[str, float]] = {}
        for name, (value, when) in get_event_storage().latest_with_smoothing_hint(self._window_size).items():
            if self._taken.get(name) != when:
                self._taken[name] = when
                by_iteration.setdefault(when, {})[name] = value
        return sorted(by_iteration.items())


class JSONWriter(EventWriter):
    """Appends a line such as `{"iteration": 19, "lr": 0.01, "total_loss": 1.2}` for each iteration."""

    def __init__(self, json_file: StrPath, window_size: int = 20) -> None:
        self._file = open_log(json_file)
        self._scalars = _NewScalars(window_size)

    def write(self) -> None:
        for when, scalars in self._scalars.take():
            self._file.write(json.dumps({**scalars, "iteration": when}, sort_keys=True) + "\n")
        self._file.flush()

    def close(self) -> None:
        self._file.close()


class TensorboardXWriter(EventWriter):
    """Writes scalars, images and histograms for TensorBoard. `kwargs` go to torch's SummaryWriter."""

    def __init__(self, log_dir: StrPath, window_size: int = 20, **kwargs: Any) -> None:
        import_extra("tensorboard", "tensorboard")
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(os.fspath(log_dir), **kwargs)
        self._scalars = _NewScalars(window_size)

    def write(self) -> None:
        storage = get_event_storage()
        for when, scalars in self._scalars.take():
            for name, value in scalars.items():
                self._writer.add_scalar(name, value, when)
        for name, image, when in storage._vis_data:
            self._writer.add_image(name, image, when)
        for histogram in storage._histograms:
            self._writer.add_histogram_raw(**histogram)
        storage.clear_images()
        storage.clear_histograms()

    def close(self) -> None:
        self._writer.close()


class CommonMetricPrinter(EventWriter):
    """Logs a line with the iteration, the losses, the learning rate, timings and the time left."""

    def __init__(self, max_iter: int | None = None, window_size: int = 20) -> None:
        self.logger = logging.getLogger(__name__)
        self._max_iter, self._window_size = max_iter, window_size
        self._first: tuple[int, float] | None = None
        self._printed: int | None = None

    def write(self) -> None:
        storage = get_event_storage()
        if storage.iter == self._printed or not self.logger.isEnabledFor(logging.INFO):
            return
        self._printed = storage.iter
        parts = [f"iter: {storage.iter}"]
        if eta := self._get_eta(storage):
            parts.append(f"eta: {eta}")
        scalars = storage.latest_with_smoothing_hint(self._window_size)
        shown = [name for name in scalars if "loss" in name or "[metric]" in name]
        shown += [name for name in ("lr", "time", "data_time") if name in scalars]
        parts += [f"{name}: {scalars[name][0]:.4g}" for name in shown]
        if torch.cuda.is_initialized():
            parts.append(f"max_mem: {torch.cuda.max_memory_allocated() >> 20}M")
        self.logger.info("  ".join(parts))

    def _get_eta(self, storage: "EventStorage") -> str | None:
        """The time left at the pace since the first call. Projects' subclasses call it."""
        now = time.perf_counter()
        self._first = first_iter, first_time = self._first or (storage.iter, now)
        if self._max_iter is None or storage.iter <= first_iter:
            return None
        pace = (now - first_time) / (storage.iter - first_iter)
        return str(datetime.timedelta(seconds=round(pace * max(self._max_iter - 1 - storage.iter, 0))))


class ProgressBar(EventWriter):
    """A bar on standard error, with the total loss and the learning rate."""

    def __init__(self, max_iter: int, start_iter: int = 0, window_size: int = 20) -> None:
        from tqdm import tqdm

        self._bar = tqdm(desc="Training", total=max_iter, initial=start_iter, dynamic_ncols=True)
        self._window_size = window_size

    def write(self) -> None:
        storage = get_event_storage()
        scalars = storage.latest_with_smoothing_hint(self._window_size)
        shown: dict[str, float] = {name: scalars[name][0] for name in ("total_loss", "lr") if name in scalars}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(storage.iter + 1 - self._bar.n)

    def close(self) -> None:
        self._bar.close()
