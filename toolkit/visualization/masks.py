"""One mask in any of its forms, and the outlines by which it is drawn."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from toolkit import _C
from toolkit.annotations import rle
from toolkit.utils.arrays import as_array
from toolkit.utils.errors import InputError


class Outlines(NamedTuple):
    """Closed rings around a bitmask, midway between the centres of set and unset pixels.

    Attributes:
        points: (N, 2) float64 x, y.
        offsets: (R + 1,) int64. Ring i is `points[offsets[i] : offsets[i + 1]]`.
        areas: (R,) int64 pixels that each ring encloses. A hole's is negative.
    """

    points: np.ndarray
    offsets: np.ndarray
    areas: np.ndarray

    @classmethod
    def trace(cls, mask: np.ndarray) -> "Outlines":
        xy, offsets, areas = _C.drawing.trace(mask.astype(bool, copy=False).view(np.uint8))
        return cls(xy.reshape(-1, 2), offsets, areas)

    @classmethod
    def trace_runs(cls, mask: dict[str, Any]) -> "Outlines":
        """Of an uncompressed RLE. Only the columns that it fills are decoded."""
        left, top, width, height = rle.to_bbox(mask).astype(int).tolist()
        if not width:
            return cls.trace(np.zeros((1, 1), bool))
        rows = mask["size"][0]
        ends = (np.cumsum(mask["counts"]) - left * rows).clip(0, width * rows)
        strip = rle.decode({"size": [rows, width], "counts": np.diff(ends, prepend=0).tolist()})
        points, offsets, areas = cls.trace(strip[top : top + height])
        return cls(points + np.array([left, top]), offsets, areas)

    def ring(self, index: int) -> np.ndarray:
        return self.points[self.offsets[index] : self.offsets[index + 1]]

    def polygons(self) -> list[np.ndarray]:
        """Each ring as a new x, y, x, y, ... array."""
        return [self.ring(index).flatten() for index in range(len(self.areas))]

    def at_least(self, area: float) -> "Outlines":
        """Without the rings that enclose fewer than `area` pixels."""
        kept, lengths = np.abs(self.areas) >= area, np.diff(self.offsets)
        return Outlines(self.points[kept.repeat(lengths)], np.r_[0, lengths[kept].cumsum()], self.areas[kept])


class GenericMask:
    """A mask given as an (H, W) array or tensor, a COCO RLE dict, or a list of x, y, x, y, ... polygons."""

    def __init__(self, mask_or_polygons: Any, height: int, width: int) -> None:
        self.height, self.width = height, width
        self._bitmask: Any = None  # an array, or an RLE, which is kept as it is
        self._parts: list[np.ndarray] = []
        if isinstance(mask_or_polygons, list | tuple):
            self._parts = [as_array(part).reshape(-1) for part in mask_or_polygons]
            if any(part.size % 2 for part in self._parts):
                raise InputError(
                    "A polygon has an odd number of values. Give masks as [[x, y, x, y, ...], ...]."
                )
            return
        if isinstance(mask_or_polygons, dict):
            self._bitmask = rle.uncompress(mask_or_polygons)
            shape = tuple(self._bitmask["size"])
        else:
            pixels = as_array(mask_or_polygons)
            self._bitmask, shape = pixels >= 0.5 if pixels.dtype.kind == "f" else pixels, pixels.shape
        if shape != (height, width):
            raise InputError(
                f"A mask has shape {shape} but its image has {(height, width)}. "
                "Draw on the image at the size that the mask was made for."
            )

    @cached_property
    def mask(self) -> np.ndarray:
        """(H, W) uint8 of 0 and 1."""
        if self._bitmask is None:
            return self.polygons_to_mask(self._parts)
        if isinstance(self._bitmask, dict):
            return rle.decode(self._bitmask)
        # NumPy would widen bools to compare them, and Pillow's hold 255.
        return ((self._bitmask.view(np.uint8) if self._bitmask.dtype == bool else self._bitmask) != 0).view(
            np.uint8
        )

    @cached_property
    def _outlines(self) -> Outlines:
        if isinstance(self._bitmask, dict):
            return Outlines.trace_runs(self._bitmask)
        return Outlines.trace(self.mask.view(bool) if self._bitmask is None else self._bitmask)

    @cached_property
    def polygons(self) -> list[np.ndarray]:
        """Flat x, y, x, y, ... arrays. The outline of each hole is one of them."""
        return self._parts if self._bitmask is None else self._outlines.polygons()

    @property
    def has_holes(self) -> bool:
        return self._bitmask is not None and bool((self._outlines.areas < 0).any())

    @cached_property
    def paths(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The `points` and `offsets` of each shape to fill. Polygons are apart, since they may overlap."""
        if self._bitmask is None:
            return [(part.reshape(-1, 2), np.array([0, part.size // 2])) for part in self._parts]
        return [self._outlines[:2]]

    def mask_to_polygons(self, mask: np.ndarray) -> tuple[list[np.ndarray], bool]:
        """The outlines of an (H, W) mask as flat arrays, and whether any of them is a hole's."""
        outlines = Outlines.trace(as_array(mask))
        return outlines.polygons(), bool((outlines.areas < 0).any())

    def polygons_to_mask(self, polygons: Sequence[np.ndarray]) -> np.ndarray:
        """(H, W) uint8: the union of the polygons."""
        return rle.polygons_to_bitmask(polygons, self.height, self.width).view(np.uint8)

    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    def bbox(self) -> np.ndarray:
        """(4,) float64 x1, y1, x2, y2 around the set pixels, or zeros if there is none."""
        return bounds(self._outlines.points)


def bounds(points: np.ndarray) -> np.ndarray:
    """(4,) float64 x1, y1, x2, y2 around (N, 2) points, or zeros if there is none."""
    # Reducing along rows is several times quicker than across pairs.
    rows = np.ascontiguousarray(points.T, float)
    return np.concatenate([rows.min(1), rows.max(1)]) if len(points) else np.zeros(4)


def deepest_point(mask: np.ndarray, box: Sequence[float]) -> tuple[float, float]:
    """An x, y well inside the part of an (H, W) bool mask that lies in x1, y1, x2, y2."""
    left, top, right, bottom = map(int, np.clip(box, 0, mask.shape[::-1] * 2))
    step = max(1, max(right - left, bottom - top) // 32)
    left, top = left + step // 2, top + step // 2
    sampled = mask[top:bottom:step, left:right:step]
    core = np.zeros((sampled.shape[0] + 2, sampled.shape[1] + 2), bool)
    core[1:-1, 1:-1] = sampled
    if not core.any():
        return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    while (
        inner := core[1:-1, 1:-1] & core[:-2, 1:-1] & core[2:, 1:-1] & core[1:-1, :-2] & core[1:-1, 2:]
    ).any():
        core[1:-1, 1:-1] = inner
    rows, columns = np.nonzero(core)
    middle = len(rows) // 2
    return left + (columns[middle] - 1) * step + 0.5, top + (rows[middle] - 1) * step + 0.5
