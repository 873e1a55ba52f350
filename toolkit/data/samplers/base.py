"""What the samplers share: their place among the ranks, and a seed that a loader can supply."""

import operator
import zlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import Sampler, get_worker_info

from toolkit.data.samplers.runs import shuffled_by_runs
from toolkit.utils import comm
from toolkit.utils.errors import InputError

_Method = TypeVar("_Method", bound=Callable[..., Any])


def repeatable(method: _Method) -> _Method:
    """Declare of a sampler's `__iter__` that each call gives the same indices, until the epoch changes.

    It must draw nothing from the global generators. A subclass inherits the declaration with the method.
    """
    method.repeatable = True  # type: ignore[attr-defined]
    return method


def is_repeatable(sampler: Iterable[Any]) -> bool:
    """Whether `sampler` is a list of indices or a range, or its `__iter__` is declared `repeatable`."""
    return isinstance(sampler, (list, range)) or hasattr(getattr(sampler, "__iter__", None), "repeatable")


def check_count(name: str, value: int, least: int = 1) -> int:
    """`value` as an int, or an error that says what is wrong with the argument `name`."""
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, not {type(value).__name__}.") from None
    if count < least:
        raise InputError(f"`{name}` must be at least {least}, not {count}.")
    return count


def check_one_order(sampler: Any, order: Any) -> None:
    """Refuse a sampler whose `order`, which is anything that stands for it, differs between the ranks."""
    if any(other != order for other in comm.all_gather(order)):
        raise InputError(
            f"The ranks' {type(sampler).__name__}s have different orders, so their shares would repeat some "
            "samples and miss others. Give them the same dataset and the same seed, without adding the rank: "
            "each rank takes its own share of that one order."
        )


class _FromGroup:
    """An attribute that follows the process group. A subclass may still assign its own value."""

    def __init__(self, index: int) -> None:
        self._index = index

    def __get__(self, sampler: Any, owner: type) -> int:
        return 0 if sampler is None else sampler._group()[self._index]


class RankedSampler(Sampler[int]):
    """A sampler that learns its rank when it is used, and so can be built before the process group."""

    _rank, _world_size = _FromGroup(0), _FromGroup(1)
    _senders_group = (0, 1)

    def _group(self) -> tuple[int, int]:
        # A spawned worker of torch's DataLoader is in no group, and acts for the process that sent it this.
        if comm.get_world_size() == 1 and get_worker_info():
            return self._senders_group
        return comm.get_rank(), comm.get_world_size()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_senders_group": self._group()}


class SeededSampler(RankedSampler):
    """A sampler whose order follows from a seed that all ranks share.

    Without a seed it draws one from NumPy's global generator, which all ranks must do together. In a loader,
    it then uses the loader's seed instead.
    """

    _agreed_among = 1
    _runs: np.ndarray | None = None

    def __init__(self, seed: int | None, shuffle: bool = True) -> None:
        self._shuffle = self._is_random = shuffle
        self._follows_loader = seed is None
        if seed is None:
            seed = comm.shared_random_seed() if shuffle else 0
            self._agreed_among = comm.get_world_size()
        self._seed = check_count("seed", seed, least=0)

    def agree(self) -> None:
        """Take rank 0's seed if none was given, and check that the orders are equal. All ranks call it."""
        self._share_seed()
        check_one_order(self, zlib.crc32(self._first_round().numpy().tobytes()))
        self._agreed_among = comm.get_world_size()

    def _share_seed(self) -> None:
        if self._follows_loader:
            self._seed = comm.all_gather(self._seed)[0]

    def _first_round(self) -> torch.Tensor:
        """The indices with which the order of all ranks begins."""
        raise NotImplementedError

    def _agree_once(self) -> None:
        if self._group()[1] in (1, self._agreed_among):
            return
        if get_worker_info() is None:
            self.agree()
        elif self.follows_loader:
            raise InputError(
                f"This {type(self).__name__} was built before the process group and is first used in a "
                "worker, where the ranks cannot agree on a seed. Give it one."
            )

    @property
    def follows_loader(self) -> bool:
        """Whether a loader's seed decides the order."""
        return self._follows_loader and self._is_random

    def offer_seed(self, seed: int) -> None:
        """Use a loader's `seed`, unless this sampler was given its own."""
        if self._follows_loader:
            self._seed = seed

    def offer_runs(self, runs: np.ndarray | None) -> None:
        """Shuffle so that indices with the same number in `runs` come close together, on one rank."""
        self._runs = runs

    @property
    def follows_runs(self) -> bool:
        return self._shuffle and self._runs is not None

    def seeded_by_loader(self) -> "SeededSampler":
        """This sampler, set to use the seed of its loader whatever it was given."""
        self._follows_loader = True
        return self

    def _order(self, indices: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
        """int64 `indices` of the dataset, shuffled if this sampler shuffles."""
        if not (self._shuffle and len(indices)):
            return indices
        if self._runs is not None and indices.max() < len(self._runs):
            return shuffled_by_runs(indices, self._runs, self._world_size, generator)
        return indices[torch.randperm(len(indices), generator=generator, device="cpu")]
