"""One pass's batches: from a source's entries, through the workers or this process, to the caller."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from toolkit.data.loading.ahead import with_later
from toolkit.data.loading.batching import Mark, Pass, planned_batches, regrouped_batches
from toolkit.data.loading.generators import HeldGenerators
from toolkit.data.loading.job import Failed, Job, Task, attempt
from toolkit.data.loading.place import Place
from toolkit.data.loading.workers import WorkerPool
from toolkit.utils.seeding import loader_seeds, separate_rng

# A batch, with the mark and the number of batches after it.
Numbered = tuple[Any, tuple[Mark, int]]


@dataclass(frozen=True)
class Feed:
    """Runs the tasks of `job` in `pool`, of which each worker has `depth` in hand, or else in this process.

    `on_retries` is told how many samples of each task were replaced.
    """

    job: Job
    pool: WorkerPool | None
    depth: int
    timeout: float
    on_retries: Callable[[int], None]

    def load(self, tasks: Iterator[Task]) -> Iterator[Any]:
        """The result of each task in turn."""
        if self.job.fetcher:
            tasks = with_later(tasks, self.pool.count if self.pool else 1)
        results = self.pool.run(tasks, self.depth, self.timeout) if self.pool else self._run_here(tasks)
        for batch, retries in results:
            self.on_retries(retries)
            yield batch

    def _run_here(self, tasks: Iterator[Task]) -> Iterator[tuple[Any, int]]:
        for task in tasks:
            with separate_rng(gpu=False), self.job.generators.restored():
                result = self.job.run(task, [0])
            yield result


def formed_before(run: Pass, place: Place, groups: bytes | None) -> Iterator[Numbered]:
    """The batches from `place` on, where each is one task."""
    plan = enumerate(planned_batches(run, groups, place.batches, place.mark), place.batches + 1)
    return ((batch, (mark, number)) for number, (batch, mark) in plan)


def formed_after(
    run: Pass, place: Place, grouped: bool, collate_fn: Callable[[list[Any]], Any]
) -> Iterator[Numbered]:
    """The batches from `place` on, where this process gathers and collates the samples."""
    generators, number = HeldGenerators(collate_fn), place.batches
    for batch, mark in regrouped_batches(run, grouped, place.mark):
        if not isinstance(batch, Failed):
            with separate_rng(loader_seeds("collate", *run.key, number), gpu=False), generators.restored():
                generators.seed(*run.key, number)
                batch = attempt(collate_fn, batch)
            number += 1
        yield batch, (mark, number)
