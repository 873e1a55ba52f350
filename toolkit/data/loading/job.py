"""The work of one batch. It is the same in a worker and in the training process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from toolkit.data.common import apply_mapper, describe, rejected, unmapped_record
from toolkit.data.sample_context import Retries, retry_policy
from toolkit.utils.seeding import loader_seeds, seed_globals


class Task(NamedTuple):
    """`items` are indices or a stream's records. With `key`, their `positions` decide their randomness."""

    key: tuple[int, ...]
    positions: list[int]
    items: list[Any]


@dataclass(frozen=True)
class Job:
    """How a task becomes a batch.

    Attributes:
        dataset: what the items index, or None if they are records.
        mappers: applied in turn to each record. If one returns None, so does the sample.
        collate_fn: None leaves the list of samples.
        training: whether a sample may be replaced or skipped when its mapper returns None.
    """

    dataset: Any
    mappers: tuple[Callable[[Any], Any], ...]
    collate_fn: Callable[[list[Any]], Any] | None
    training: bool

    def run(self, task: Task, progress: Any) -> tuple[Any, int]:
        """The batch and the number of retries. `progress[0]` counts from 1 through the items, then is 0."""
        samples = []
        with retry_policy(Retries(allowed=self.training)) as retries:
            for number, (position, item) in enumerate(zip(task.positions, task.items, strict=True), 1):
                progress[0] = number
                seed_globals(loader_seeds("sample", *task.key, position))
                samples.append(self._load(position, item))
        progress[0] = 0
        return (samples if self.collate_fn is None else self.collate_fn(samples)), retries.count

    def _load(self, position: int, item: Any) -> Any:
        index = position if self.dataset is None else item
        sample = item if self.dataset is None else self.dataset[item]
        for mapper in self.mappers:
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
