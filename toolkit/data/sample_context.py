"""What surrounds the mapping of one record: the dataset it is from, and whether it may be replaced."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from toolkit.utils.errors import InputError


@dataclass
class Retries:
    """Whether a MapDataset may replace a record that its mapper rejects, and how often one did."""

    allowed: bool = True
    count: int = 0


# What `draw_record` draws from.
mapped_dataset: ContextVar[Any] = ContextVar("dataset", default=None)
_retries: ContextVar[Retries] = ContextVar("retries")


@contextmanager
def retry_policy(retries: Retries) -> Iterator[Retries]:
    """Within the block, each MapDataset follows `retries`, however deep in other datasets it lies."""
    token = _retries.set(retries)
    try:
        yield retries
    finally:
        _retries.reset(token)


def current_retries() -> Retries:
    """The policy of the loader that is asking for a sample. Outside a loader, retries are allowed."""
    return _retries.get(Retries())


def draw_record() -> Any:
    """An unmapped record of the dataset being mapped, drawn with NumPy's global generator."""
    dataset = mapped_dataset.get()
    if dataset is None:
        raise InputError(
            "An augmentation that mixes images needs an indexable dataset to draw from. "
            "Run the mapper through MapDataset or a loader, on a list of records and not on a stream."
        )
    return dataset[int(np.random.randint(len(dataset)))]
