"""The work of one batch. It is the same in a worker and in the training process."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from torch.utils.data._utils import worker as torch_worker

from toolkit.data.common import apply_mapper, describe, rejected, unmapped_record
from toolkit.data.loading.ahead import Fetcher
from toolkit.data.loading.generators import HeldGenerators
from toolkit.data.loading.partners import Partners, Window
from toolkit.data.loading.reach import Reach, reaching
from toolkit.data.loading.recent_images import RecentImages
from toolkit.data.loading.transport import snapshot
from toolkit.data.sample_context import Retries, retry_policy
from toolkit.utils.seeding import loader_seeds, seed_globals


class Task(NamedTuple):
    """`items` are indices or a stream's records. With `key`, their `positions` decide their randomness."""

    key: tuple[int, ...]
    positions: list[int]
    items: list[Any]
    windows: list[Window | None]
    later: tuple[Any, ...] = ()  # the next tasks of the same worker, where images are read ahead
    opens_pass: bool = False  # whether it is that worker's first


class WorkerTraceback(Exception):
    """Where in a worker an exception came from. It is shown as that exception's cause."""


class Failed:
    """Stands in for a sample or batch that raised `error`, so that the pass can go on after it."""

    def __init__(self, error: Exception, trace: str | None = None) -> None:
        if isinstance(error, StopIteration):
            # It would pass for the end of the data.
            cause, error = error, RuntimeError("The dataset or collate_fn raised StopIteration.")
            error.__cause__ = cause
        if trace:
            error.__cause__ = WorkerTraceback(trace)
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        trace = "\n" + "".join(traceback.format_exception(self.error))
        try:
            return Failed, (pickle.loads(pickle.dumps(self.error)), trace)
        except Exception:
            return Failed, (RuntimeError(f"{type(self.error).__name__}: {self.error}"), trace)

    def take(self) -> Exception:
        """Give the error up. Its traceback will refer to this object, which would make a cycle."""
        return vars(self).pop("error")


def attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    """What `function` returns, or a `Failed`."""
    try:
        return function(*arguments)
    except Exception as error:
        return Failed(error)


def _collate(collate_fn: Callable[[list[Any]], Any], samples: list[Any]) -> Any:
    """Collate as outside a worker, where torch would stack in /dev/shm."""
    info, torch_worker._worker_info = torch_worker._worker_info, None
    try:
        return collate_fn(samples)
    finally:
        torch_worker._worker_info = info


@dataclass(frozen=True)
class Job:
    """How a task becomes a batch.

    Attributes:
        dataset: what the items index, or None if they are records.
        mappers: applied in turn to each record. If one returns None, so does the sample.
        collate_fn: None leaves the list of samples, with a `Failed` for each that raised.
        training: whether a sample may be replaced or skipped when its mapper returns None.
        recent: where decoded images wait for the samples that are mixed with them.
        fetcher: reads the images ahead, where they are costly to reach.
    """

    dataset: Any
    mappers: tuple[Callable[[Any], Any], ...]
    collate_fn: Callable[[list[Any]], Any] | None
    training: bool
    recent: RecentImages
    fetcher: Fetcher | None

    @cached_property
    def generators(self) -> HeldGenerators:
        """They are looked for in the process that runs the job, after its `worker_init_fn`."""
        return HeldGenerators(self.dataset, self.mappers, self.collate_fn)

    @cached_property
    def reach(self) -> Reach | None:
        return None if self.dataset is None else Reach(self.dataset)

    def run(self, task: Task, progress: Any) -> tuple[Any, int]:
        """The batch and the number of retries. `progress[0]` counts from 1 through the items, then is 0."""
        samples = []
        ahead: Any = self.fetcher.serving(task) if self.fetcher else nullcontext([])
        with retry_policy(Retries(allowed=self.training)) as retries, reaching(self.reach), ahead as drawn:
            entries = zip(task.positions, task.items, task.windows, strict=True)
            for number, (position, item, window) in enumerate(entries, 1):
                progress[0] = number
                seed_globals(loader_seeds("sample", *task.key, position))
                self.generators.seed(*task.key, position)
                partners = window and Partners(task.key, position, window, self.reach, self.recent)
                samples.append(attempt(self._load_with, partners, position, item))
                drawn.append(partners.drawn if partners else 0)
        progress[0] = 0
        if self.collate_fn is None:
            return samples, retries.count
        failures = [sample for sample in samples if isinstance(sample, Failed)]
        return failures[0] if failures else attempt(_collate, self.collate_fn, samples), retries.count

    def _load_with(self, partners: Partners | None, position: int, item: Any) -> Any:
        with partners.in_force() if partners else nullcontext():
            return self._load(partners, position, item)

    def _load(self, partners: Partners | None, position: int, item: Any) -> Any:
        index = position if self.dataset is None else item
        sample = item if self.dataset is None else self.dataset[item]
        if partners and self.dataset is None:
            sample = snapshot(sample)  # A mapper may edit it, and it is a partner of others.
        for number, mapper in enumerate(self.mappers):
            if partners:
                partners.mappers = self.mappers[:number]
            record, sample = sample, apply_mapper(mapper, sample, index, self.dataset)
            if sample is None:
                if not self.training:
                    raise rejected(record, index)
                break
        return sample

    def describe(self, task: Task, number: int) -> str:
        """The name of the item that `progress` stood at, found without running the user's code."""
        item = task.items[number - 1]
        if self.dataset is None:
            return describe(item, task.positions[number - 1])
        return describe(unmapped_record(self.dataset, item), item)
