"""Masks on a large image, each of which takes only the room of its own object."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from toolkit.annotations import rle
from toolkit.annotations.columns import Rles


class Patch(NamedTuple):
    """A bool (h, w) part of a mask whose other pixels are empty."""

    top: int
    left: int
    pixels: np.ndarray

    @classmethod
    def of(cls, mask: np.ndarray, window: Sequence[int]) -> "Patch":
        """From a mask that, at any resolution, covers the `window` x1, y1, x2, y2 of the image."""
        x1, y1, x2, y2 = window
        if not len(filled_rows := np.flatnonzero(mask.any(1))):
            return cls(y1, x1, np.zeros((0, 0), bool))
        filled_columns = np.flatnonzero(mask[filled_rows[0] : filled_rows[-1] + 1].any(0))
        top, rows = _nearest(filled_rows, mask.shape[0], y2 - y1)
        left, columns = _nearest(filled_columns, mask.shape[1], x2 - x1)
        return cls(y1 + top, x1 + left, mask[rows][:, columns])

    def encoded(self, size: tuple[int, int]) -> dict[str, Any]:
        """Its uncompressed RLE on an image of (height, width) `size`."""
        columns, rows = np.diff(self.pixels.T, axis=1, prepend=False, append=False).nonzero()
        edges = (columns + self.left) * size[0] + rows + self.top
        # A run that goes on in the next column has two edges in one place, and so has none.
        edges, counts = np.unique(edges, return_counts=True)
        runs = np.diff(edges[counts == 1], prepend=0, append=size[0] * size[1])
        return {"size": [*size], "counts": (runs if runs[-1] else runs[:-1]).tolist()}


def _nearest(filled: np.ndarray, length: int, wanted: int) -> tuple[int, np.ndarray]:
    """Stretch an axis to `wanted` pixels. Gives the first `filled` one, and the sources from there on."""
    sources = (np.arange(wanted) * 2 + 1) * length // (2 * wanted)
    first, stop = sources.searchsorted([filled[0], filled[-1] + 1])
    return int(first), sources[first:stop]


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
