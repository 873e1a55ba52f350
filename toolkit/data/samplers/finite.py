"""Samplers that make one pass over a dataset."""

from collections.abc import Iterator, Sized

import numpy as np
import torch
from torch.utils.data import Sampler

from toolkit.data.samplers.base import SeededSampler, check_count, repeatable
from toolkit.utils import comm
from toolkit.utils.seeding import epoch_seed


class InferenceSampler(Sampler[int]):
    """Each index of `range(size)` once, on one rank. The ranks get runs that differ in length by 0 or 1."""

    def __init__(self, size: int) -> None:
        share, spare = divmod(check_count("size", size), comm.get_world_size())
        rank = comm.get_rank()
        start = rank * share + min(rank, spare)
        self._indices = range(start, start + share + (rank < spare))

    @repeatable
    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def __len__(self) -> int:
        return len(self._indices)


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
        self._size = len(dataset)
        self._total = self._size + (-self._size % self._world_size if round_up else 0)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Our loaders call this themselves."""
        self.epoch = epoch

    @repeatable
    def __iter__(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(epoch_seed(self._seed, self.epoch))
        order = np.resize(self._order(self._size, generator).numpy(), self._total)
        return iter(order[self._rank :: self._world_size].tolist())

    def __len__(self) -> int:
        return len(range(self._rank, self._total, self._world_size))
