"""How an augmentation that mixes images reaches the dataset whose record is being mapped."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from toolkit.utils.errors import InputError

_dataset: ContextVar[Any] = ContextVar("dataset", default=None)


def map_record(mapper: Callable[[Any], Any], record: Any, dataset: Any) -> Any:
    """`mapper(record)`, during which `draw_record` draws from `dataset`."""
    token = _dataset.set(dataset)
    try:
        return mapper(record)
    finally:
        _dataset.reset(token)


def draw_record() -> Any:
    """An unmapped record of the dataset being mapped, drawn with NumPy's global generator."""
    dataset = _dataset.get()
    if dataset is None:
        raise InputError(
            "An augmentation that mixes images needs an indexable dataset to draw from. "
            "Run the mapper through MapDataset or a loader, on a list of records and not on a stream."
        )
    return dataset[int(np.random.randint(len(dataset)))]
