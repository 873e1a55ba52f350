"""Masks on a large image, each of which takes only the room of its own object."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from toolkit.annotations import rle
from toolkit.annotations.columns import Ragged, Rles


class Patch(NamedTuple):
    """The filled part of a mask that, at any resolution, covers a `window` x1, y1, x2, y2 of the image.

    It stays at that resolution, so a large object in the shrunken whole image takes little room.
    """

    pixels: np.ndarray
    top: int
    left: int
    mask_size: tuple[int, ...]
    window: Sequence[int]

    @classmethod
    def of(cls, mask: np.ndarray, window: Sequence[int]) -> "Patch":
        if not len(rows := np.flatnonzero(mask.any(1))):
            return cls(np.zeros((0, 0), bool), 0, 0, mask.shape, window)
        band = mask[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(0))
        return cls(band[:, columns[0] : columns[-1] + 1].copy(), rows[0], columns[0], mask.shape, window)

    def encoded(self, size: tuple[int, int]) -> dict[str, Any]:
        """Its uncompressed RLE on an image of (height, width) `size`. Only the ends of runs are stretched."""
        (x1, y1, x2, y2), (height, width) = self.window, self.pixels.shape
        framed = np.zeros((width, height + 2), bool)
        framed[:, 1:-1] = self.pixels.T
        columns, rows = (framed[:, 1:] != framed[:, :-1]).nonzero()
        rows = y1 + _stretched(rows + self.top, self.mask_size[0], y2 - y1)
        starts = x1 + _stretched(np.arange(width + 1) + self.left, self.mask_size[1], x2 - x1)
        by_column = Ragged(rows, columns.searchsorted(np.arange(width + 1)))
        by_column = by_column.take(np.arange(width).repeat(starts[1:] - starts[:-1]))
        edges = np.arange(starts[0], starts[-1]).repeat(by_column.lengths) * size[0] + by_column.values
        # A run that goes on in the next column has two edges in one place, and so has none.
        edges, counts = np.unique(edges, return_counts=True)
        runs = np.diff(np.concatenate([[0], edges[counts % 2 == 1], [size[0] * size[1]]]))
        return {"size": [*size], "counts": (runs if runs[-1] else runs[:-1]).tolist()}


def _stretched(places: np.ndarray, length: int, wanted: int) -> np.ndarray:
    """On an axis that is stretched to `wanted` pixels, the first whose centre is at or past each place."""
    return (2 * wanted * places + length - 1) // (2 * length)


class EncodedMasks:
    """N run-length masks as a field of Instances. Iterating gives COCO's RLE dicts."""

    def __init__(self, rles: Rles, image_size: tuple[int, int]) -> None:
        self.rles, self.image_size = rles, image_size

    @classmethod
    def join(cls, objects: Sequence[Sequence[Patch]], size: tuple[int, int]) -> "EncodedMasks":
        """A mask for each object: the union of its patches."""
        merged = [rle.merge([patch.encoded(size) for patch in patches]) for patches in objects]
        return cls(Rles.from_rows(merged), size)

    def __len__(self) -> int:
        return len(self.rles)

    def __getitem__(self, item: Any) -> "EncodedMasks":
        rows = torch.arange(len(self))[item.cpu() if torch.is_tensor(item) else item]
        return EncodedMasks(self.rles.take(rows.view(-1).numpy()), self.image_size)

    def __iter__(self) -> Iterator[Any]:
        return (self.rles[row] for row in range(len(self)))

    def decode(self) -> torch.Tensor:
        """Bool (N, H, W), which takes the image's area for each mask."""
        if not len(self):
            return torch.zeros(0, *self.image_size, dtype=torch.bool)
        return torch.from_numpy(rle.decode(self.rles).view(bool))
