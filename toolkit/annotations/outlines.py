"""Turn masks into polygons, for formats that have no run lengths."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from toolkit import _C

_MOST_POINTS_COMPARED = 256


def outlines(mask: np.ndarray, *, holes: bool) -> list[np.ndarray]:
    """The rings x, y, x, y, ... around the parts of an (H, W) mask, and with `holes` around its holes too."""
    xy, offsets, areas = _C.drawing.trace(np.ascontiguousarray(mask, bool).view(np.uint8))
    spans = zip(pairwise(offsets.tolist()), areas.tolist(), strict=True)
    return [xy[2 * start : 2 * end] for (start, end), area in spans if holes or area > 0]


def join_rings(rings: Sequence[np.ndarray]) -> np.ndarray:
    """One ring that visits each of `rings` along a bridge of no width. A ring within another is a hole."""
    joined = rings[0].reshape(-1, 2)
    for ring in rings[1:]:
        points = ring.reshape(-1, 2)
        steps = [len(side) // _MOST_POINTS_COMPARED + 1 for side in (joined, points)]
        gaps = joined[:: steps[0], None] - points[None, :: steps[1]]
        here, there = np.multiply(np.unravel_index(np.square(gaps).sum(2).argmin(), gaps.shape[:2]), steps)
        joined = np.concatenate([joined[: here + 1], points[there:], points[: there + 1], joined[here:]])
    return joined.ravel()
