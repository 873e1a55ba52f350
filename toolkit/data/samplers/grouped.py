"""Batches whose members belong to one group, such as images of one orientation."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from torch.utils.data import BatchSampler

from toolkit.data.samplers.base import check_count
from toolkit.utils.errors import InputError

T = TypeVar("T")


def group_batches(
    items: Iterable[T],
    group_of: Callable[[T], Hashable],
    batch_size: int,
    waiting: defaultdict[Hashable, list[T]] | None = None,
) -> Iterator[list[T]]:
    """Yield each group's items whenever `batch_size` of them have come. The others stay in `waiting`."""
    if waiting is None:
        waiting = defaultdict(list)
    for item in items:
        group = group_of(item)
        members = waiting[group]
        members.append(item)
        if len(members) == batch_size:
            yield waiting.pop(group)


class GroupedBatchSampler(BatchSampler):
    """Batches of `sampler`'s indices that have equal `group_ids`, in the order in which they fill up.

    Indices that are still waiting for a full batch when the sampler ends are dropped.
    """

    def __init__(
        self, sampler: Iterable[int], group_ids: Sequence[Any] | np.ndarray, batch_size: int
    ) -> None:
        super().__init__(sampler, check_count("batch_size", batch_size), drop_last=True)
        self.group_ids = np.asarray(group_ids)
        if self.group_ids.ndim != 1:
            raise InputError(f"`group_ids` needs one id for each sample, not shape {self.group_ids.shape}.")

    def __iter__(self) -> Iterator[list[int]]:
        return group_batches(self.sampler, self.group_ids.tolist().__getitem__, self.batch_size)

    def __len__(self) -> int:
        raise TypeError("GroupedBatchSampler has no length: that depends on the indices that are drawn.")
