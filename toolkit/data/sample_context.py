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
# Within a loader, the `Partners` of the sample that is being loaded, if it has any.
current_partners: ContextVar[Any] = ContextVar("partners", default=None)
# Within a loader, the `Reach` of its dataset.
current_reach: ContextVar[Any] = ContextVar("reach", default=None)
# The loader's `RecentImages`, once its samples are known to have partners.
recent_images: ContextVar[Any] = ContextVar("recent images", default=None)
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


def usable_indices(dataset: Any) -> Any:
    """The indices of `dataset`, without those that a `Subset` keeps from the loader."""
    reach = current_reach.get()
    return range(len(dataset)) if reach is None else reach.indices(dataset)


def draw_record() -> Any:
    """Another unmapped record of the dataset that is being mapped.

    A training loader gives one from a nearby position of its order. Otherwise it is drawn from all
    `usable_indices`, with NumPy's global generator.
    """
    dataset, partners = mapped_dataset.get(), current_partners.get()
    if partners is not None and partners.serves(dataset):
        return partners.draw(dataset)
    if dataset is None:
        raise InputError(
            "An augmentation that mixes images needs a dataset to draw from. Run the mapper through a "
            "training loader, or MapDataset on an indexable dataset. On a stream, a mapper of your own "
            "needs the attribute `draws_samples = True`."
        )
    indices = usable_indices(dataset)
    return dataset[int(indices[np.random.randint(len(indices))])]
