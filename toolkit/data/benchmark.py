"""Find out which part of your own data pipeline is slow."""

import itertools
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from toolkit.data.build import build_batch_data_loader
from toolkit.data.common import DatasetFromList, MapDataset
from toolkit.data.records.record_list import RecordList
from toolkit.data.samplers import TrainingSampler
from toolkit.utils import comm

logger = logging.getLogger(__name__)

Timings = tuple[float, list[float]]


def iter_benchmark(
    iterator: Iterable[Any], num_iter: int, warmup: int = 5, max_time_seconds: float = 60
) -> Timings:
    """The mean and each of the seconds that `num_iter` items take to come, after `warmup` untimed ones."""
    items = iter(iterator)
    for _ in itertools.islice(items, warmup):
        pass
    clock = [time.perf_counter()]
    for _ in itertools.islice(items, num_iter):
        clock.append(time.perf_counter())
        if clock[-1] - clock[0] > max_time_seconds:
            break
    times = np.diff(clock)
    return float(times.mean()), times.tolist()


class DataLoaderBenchmark:
    """Times the stages of a training loader, given the arguments of `build_detection_train_loader`.

    Each method logs its figures and returns those of `iter_benchmark`.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        mapper: Callable[[Any], Any],
        sampler: Iterable[int] | None = None,
        total_batch_size: int,
        num_workers: int = 0,
        max_time_seconds: float = 90,
    ) -> None:
        self.dataset = DatasetFromList(dataset) if isinstance(dataset, (list, RecordList)) else dataset
        self.mapper = mapper
        self.sampler = TrainingSampler(len(dataset)) if sampler is None else sampler
        self.total_batch_size, self.num_workers = total_batch_size, num_workers
        self.max_time_seconds = max_time_seconds

    def _time(self, title: str, items: Iterable[Any], num_iter: int, warmup: int) -> Timings:
        mean, times = iter_benchmark(items, num_iter, warmup, self.max_time_seconds)
        median, slow = np.percentile(times, [50, 99]) * 1000
        logger.info(
            "%s: %.1f a second; median %.2f ms, 99th percentile %.2f ms", title, 1 / mean, median, slow
        )
        return mean, times

    def _loader(self, mapper: Callable[[Any], Any]) -> Iterable[Any]:
        dataset = MapDataset(self.dataset, mapper)
        return build_batch_data_loader(
            dataset, self.sampler, self.total_batch_size, num_workers=self.num_workers, seed=0
        )

    def benchmark_dataset(self, num_iter: int, warmup: int = 5) -> Timings:
        """Reading records, in this process."""
        return self._time("Records", map(self.dataset.__getitem__, self.sampler), num_iter, warmup)

    def benchmark_mapper(self, num_iter: int, warmup: int = 5) -> Timings:
        """Reading and mapping them, in this process."""
        samples = map(MapDataset(self.dataset, self.mapper).__getitem__, self.sampler)
        return self._time("Mapped samples", samples, num_iter, warmup)

    def benchmark_workers(self, num_iter: int, warmup: int = 10) -> Timings:
        """The whole loader, for `num_iter` batches of each worker."""
        scale = max(self.num_workers, 1)
        title = f"Batches with {self.num_workers} workers"
        return self._time(title, self._loader(self.mapper), num_iter * scale, warmup * scale)

    def benchmark_IPC(self, num_iter: int, warmup: int = 10) -> Timings:
        """Handing over batches of one ready sample: the most that any number of cores could give."""
        sample = MapDataset(self.dataset, self.mapper)[0]
        loader = self._loader(lambda _: sample)
        scale = max(self.num_workers, 1)
        return self._time("Batches without mapping", loader, num_iter * scale, warmup * scale)

    def benchmark_distributed(self, num_iter: int, warmup: int = 10) -> Timings:
        """The whole loader on all ranks at once. Each of them must call this."""
        comm.synchronize()
        return self.benchmark_workers(num_iter, warmup)
