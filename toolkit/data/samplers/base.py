"""What the samplers share: their place among the ranks, and a seed that a loader can supply."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch.utils.data import Sampler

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


class SeededSampler(Sampler[int]):
    """A sampler whose order follows from a seed that all ranks share.

    Without a seed it draws one from NumPy's global generator, which all ranks must do together. In a loader,
    it then uses the loader's seed instead.
    """

    def __init__(self, seed: int | None, shuffle: bool = True) -> None:
        self._shuffle = self._is_random = shuffle
        self._rank, self._world_size = comm.get_rank(), comm.get_world_size()
        self._follows_loader = seed is None
        if seed is None:
            seed = comm.shared_random_seed() if shuffle else 0
        self._seed = check_count("seed", seed, least=0)

    @property
    def follows_loader(self) -> bool:
        """Whether a loader's seed decides the order."""
        return self._follows_loader and self._is_random

    def offer_seed(self, seed: int) -> None:
        """Use a loader's `seed`, unless this sampler was given its own."""
        if self._follows_loader:
            self._seed = seed

    def seeded_by_loader(self) -> "SeededSampler":
        """This sampler, set to use the seed of its loader whatever it was given."""
        self._follows_loader = True
        return self

    def _order(self, size: int, generator: torch.Generator) -> torch.Tensor:
        """(size,) int64: `range(size)`, shuffled if this sampler shuffles."""
        if self._shuffle:
            return torch.randperm(size, generator=generator, device="cpu")
        return torch.arange(size, device="cpu")
