"""Samplers that make one pass over a dataset."""

from collections.abc import Iterator, Sized

import numpy as np
import torch

from toolkit.data.samplers.base import RankedSampler, SeededSampler, check_count, repeatable
from toolkit.utils.seeding import epoch_seed


class InferenceSampler(RankedSampler):
    """Each index of `range(size)` once, on one rank. The ranks get runs that differ in length by 0 or 1."""

    def __init__(self, size: int) -> None:
        self._size = check_count("size", size)

    def _share(self) -> range:
        share, spare = divmod(self._size, self._world_size)
        start = self._rank * share + min(self._rank, spare)
        return range(start, start + share + (self._rank < spare))

    @repeatable
    def __iter__(self) -> Iterator[int]:
        return iter(self._share())

    def __len__(self) -> int:
        return len(self._share())


class DefaultSampler(SeededSampler):
    """One epoch of `dataset`, dealt out to the ranks in turn.

    Args:
        shuffle: whether each epoch has its own random order. See `set_epoch`.
        round_up: whether to repeat the first indices until every rank has as many. Training needs that;
            evaluation should turn it off, so that no sample counts twice.
    """

    def __init__(
        self, dataset: Sized, shuffle: bool = True, seed: int | None = None, round_up: bool = True
    ) -> None:
        super().__init__(seed, shuffle)
        self._size, self._round_up = len(dataset), round_up
        self.epoch = 0

    @property
    def _total(self) -> int:
        return self._size + (-self._size % self._world_size if self._round_up else 0)

    def _first_round(self) -> torch.Tensor:
        generator = torch.Generator().manual_seed(epoch_seed(self._seed, self.epoch))
        return self._order(torch.arange(self._size, device="cpu"), generator)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Our loaders call this themselves."""
        self.epoch = epoch

    @repeatable
    def __iter__(self) -> Iterator[int]:
        self._agree_once()
        order = np.resize(self._first_round().numpy(), self._total)
        return iter(order[self._rank :: self._world_size].tolist())

    def __len__(self) -> int:
        return len(range(self._rank, self._total, self._world_size))
