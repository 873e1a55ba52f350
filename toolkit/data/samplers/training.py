"""Endless samplers for training. All ranks compute one stream of indices and take from it in turn."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from toolkit.data.records.statistics import categories_by_image
from toolkit.data.samplers.base import SeededSampler, check_count, repeatable
from toolkit.utils.errors import InputError


class _EndlessSampler(SeededSampler):
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("_infinite_indices", "_get_epoch_indices"):
            if hasattr(cls, name) and cls.__iter__ is _EndlessSampler.__iter__:
                raise TypeError(
                    f"{cls.__name__} defines {name}, which is private to Detectron2 and never called here. "
                    "Define `__iter__` to yield this rank's indices."
                )

    def _rounds(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        """The stream of all ranks, in int64 pieces."""
        raise NotImplementedError

    def _first_round(self) -> torch.Tensor:
        return next(self._rounds(torch.Generator().manual_seed(self._seed)))

    @repeatable
    def __iter__(self) -> Iterator[int]:
        self._agree_once()
        first, step = self._rank, self._world_size
        for indices in self._rounds(torch.Generator().manual_seed(self._seed)):
            # As a list, a round would take 40 bytes an index.
            for piece in indices[first::step].split(4096):
                yield from piece.tolist()
            first = (first - len(indices)) % step


class TrainingSampler(_EndlessSampler):
    """`range(size)` again and again, shuffled anew each time if `shuffle`."""

    def __init__(self, size: int, shuffle: bool = True, seed: int | None = None) -> None:
        self._size = check_count("size", size)
        super().__init__(seed, shuffle)

    def _rounds(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        while True:
            yield self._order(torch.arange(self._size, device="cpu"), generator)


class RandomSubsetTrainingSampler(TrainingSampler):
    """A TrainingSampler over a fixed random `subset_ratio` of the dataset, chosen by `seed_subset`."""

    def __init__(
        self,
        size: int,
        subset_ratio: float,
        shuffle: bool = True,
        seed_shuffle: int | None = None,
        seed_subset: int | None = None,
    ) -> None:
        super().__init__(size, shuffle, seed_shuffle)
        self._subset_size = int(size * subset_ratio)
        if not 0 < subset_ratio <= 1 or self._subset_size == 0:
            raise InputError(
                f"`subset_ratio` must be at most 1 and leave at least one of {size} samples, "
                f"which {subset_ratio} does not."
            )
        self._chooser = TrainingSampler(size, seed=seed_subset)
        self._agreed_among = min(self._agreed_among, self._chooser._agreed_among)

    @property
    def follows_loader(self) -> bool:
        return super().follows_loader or self._chooser.follows_loader

    def offer_seed(self, seed: int) -> None:
        super().offer_seed(seed)
        self._chooser.offer_seed(seed)

    def _share_seed(self) -> None:
        super()._share_seed()
        self._chooser._share_seed()

    def _rounds(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        subset = self._chooser._first_round()[: self._subset_size]
        while True:
            yield self._order(subset, generator)


class RepeatFactorTrainingSampler(_EndlessSampler):
    """Like TrainingSampler, but index i comes `repeat_factors[i]` times an epoch on average.

    A factor of 2.3 means twice, and a third time in 30% of the epochs.
    """

    def __init__(self, repeat_factors: Any, *, shuffle: bool = True, seed: int | None = None) -> None:
        factors = torch.as_tensor(repeat_factors, device="cpu")
        if factors.ndim != 1 or not (factors.isfinite() & (factors >= 0)).all() or not factors.any():
            raise InputError(
                "`repeat_factors` needs a finite number >= 0 for each sample, not all of them 0."
            )
        # The rounding is random even when the order is not.
        super().__init__(seed)
        self._shuffle = shuffle
        self._whole = factors.long()
        self._fraction = factors - self._whole

    @staticmethod
    def repeat_factors_from_category_frequency(
        dataset_dicts: Sequence[dict[str, Any]], repeat_thresh: float, sqrt: bool = True
    ) -> torch.Tensor:
        """(N,) float32 factors that repeat the images of rare categories, as in the LVIS paper.

        A category that occurs in the share f of the images has the factor max(1, sqrt(repeat_thresh / f)),
        without the root unless `sqrt`. An image has the largest factor among its categories, or 1.
        """
        images, categories = categories_by_image(dataset_dicts)
        ratio = repeat_thresh * len(dataset_dicts) / np.bincount(categories)[categories]
        factors = np.ones(len(dataset_dicts))
        np.maximum.at(factors, images, np.sqrt(ratio) if sqrt else ratio)
        return torch.from_numpy(factors).float()

    def _rounds(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        while True:
            extra = torch.rand(len(self._whole), generator=generator, device="cpu") < self._fraction
            indices = torch.from_numpy(np.repeat(np.arange(len(extra)), (self._whole + extra).numpy()))
            yield self._order(indices, generator)


class WeightedMixSampler(_EndlessSampler):
    """Mix datasets that lie one after another: each index is from dataset d with a chance of `weights[d]`.

    Args:
        sizes: the length of each dataset.
        weights: their relative shares of the samples, whatever their sizes.
        shuffle: whether each dataset is shuffled. Either way, it is used up before any of it repeats.
    """

    _ROUND = 2048

    def __init__(
        self, sizes: Sequence[int], weights: Sequence[float], *, shuffle: bool = True, seed: int | None = None
    ) -> None:
        self._sizes = [check_count("sizes", size) for size in sizes]
        shares = np.array(weights, dtype=np.float64)
        if (
            shares.shape != (len(sizes),)
            or not (np.isfinite(shares) & (shares >= 0)).all()
            or not shares.any()
        ):
            raise InputError(
                f"`weights` needs a finite number >= 0 for each of the {len(sizes)} datasets, not all of "
                f"them 0, but is {shares.tolist()}."
            )
        super().__init__(seed)
        self._shuffle = shuffle
        self._bounds = shares.cumsum() / shares.cumsum()[-1]

    def _rounds(self, generator: torch.Generator) -> Iterator[torch.Tensor]:
        datasets = torch.arange(sum(self._sizes), device="cpu").split(self._sizes)
        unused = [np.arange(0) for _ in self._sizes]
        while True:
            draws = torch.rand(self._ROUND, dtype=torch.float64, generator=generator, device="cpu").numpy()
            origins = self._bounds.searchsorted(draws, "right")
            indices = np.empty(self._ROUND, np.int64)
            for d, size in enumerate(self._sizes):
                slots = (origins == d).nonzero()[0]
                count = len(slots)
                rounds = range(len(unused[d]), count, size)
                refills = [self._order(datasets[d], generator).numpy() for _ in rounds]
                supply = np.concatenate([unused[d], *refills])
                indices[slots], unused[d] = supply[:count], supply[count:]
            yield torch.from_numpy(indices)
