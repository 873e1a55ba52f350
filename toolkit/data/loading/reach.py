"""Which records a loader can come to, where torch's `Subset` stands between it and a `MapDataset`.

Partners and substitutes are drawn among those alone, or held-out images would get into training.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from toolkit.data.common import MapDataset, inherits
from toolkit.data.loading.source import length_of
from toolkit.data.sample_context import current_reach

_ELSEWHERE = -1


class Reach:
    """What the indices of a loader's dataset stand for in each dataset that it wraps."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._known: dict[int, tuple[Any, np.ndarray, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Reach, (self._dataset,)  # Ids hold in one process only.

    def leads_to(self, inner: Any) -> bool:
        """Whether every index of the loader is known to stand for one of `inner`."""
        return self._is_direct(inner) or self._of(inner)[0] is not None

    def translate(self, index: Any, inner: Any) -> Any:
        """The index of `inner` for one of the loader, which `leads_to` it."""
        return index if self._is_direct(inner) else int(self._of(inner)[0][index])

    def indices(self, inner: Any) -> Any:
        """The indices of `inner` that the loader comes to: all, if the way there is not known."""
        reached = () if self._is_direct(inner) else self._of(inner)[1]
        return reached if len(reached) else range(len(inner))

    def _is_direct(self, inner: Any) -> bool:
        own = self._dataset
        while own is not inner and inherits(own, "__getitem__", MapDataset):
            own = own._dataset
        return own is inner

    def _of(self, inner: Any) -> tuple[Any, np.ndarray, Any]:
        if id(inner) not in self._known:
            leads = _leads(self._dataset, inner)
            found = leads[leads != _ELSEWHERE]
            # The dataset is held so that no other can come to have its id.
            self._known[id(inner)] = leads if 0 < len(found) == len(leads) else None, np.unique(found), inner
        return self._known[id(inner)]


@contextmanager
def reaching(reach: Reach | None) -> Iterator[None]:
    """Within the block, `usable_indices` asks `reach`."""
    token = current_reach.set(reach)
    try:
        yield
    finally:
        current_reach.reset(token)


def _leads(outer: Any, inner: Any) -> np.ndarray:
    """The index of `inner` behind each of `outer`, or `_ELSEWHERE`."""
    length, leads = length_of(outer) or 0, None
    if outer is inner:
        leads = np.arange(length)
    elif isinstance(outer, MapDataset):
        leads = _leads(outer._dataset, inner)
    elif isinstance(outer, Subset) and len(whole := _leads(outer.dataset, inner)):
        leads = whole[np.asarray(outer.indices, np.int64)]
    elif isinstance(outer, ConcatDataset):
        leads = np.concatenate([_leads(part, inner) for part in outer.datasets])
    if leads is None:
        return np.full(length, _ELSEWHERE)
    # A subclass of another length, such as one that repeats, still comes to no other records.
    return np.resize(leads, length)
