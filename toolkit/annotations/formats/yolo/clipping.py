"""Cut objects to their image, in fractions of it. Ultralytics drops an image with a number out of range."""

import numpy as np

from toolkit.annotations.columns import Ragged

# Beyond this, a coordinate is outside by more than the rounding of a file.
_SLACK = 1e-5


def leaves_image(values: np.ndarray) -> np.ndarray:
    """Which of some coordinates lie outside."""
    return np.abs(values - 0.5) > 0.5 + _SLACK


def rings_leaving(rings: Ragged) -> np.ndarray:
    """The rows of the rings that have a point outside."""
    return np.unique(np.searchsorted(rings.offsets, np.flatnonzero(leaves_image(rings.values)), "right") - 1)


def clip_ring(ring: np.ndarray) -> np.ndarray:
    """The part of a ring x, y, x, y, ... within the image, as one ring, which may be empty.

    Moving the outer points to the border would turn the edges that lead to them, so those are cut instead.
    """
    points = ring.reshape(-1, 2)
    for axis, border, inward in ((0, 0, 1), (0, 1, -1), (1, 0, 1), (1, 1, -1)):
        depth = (points[:, axis] - border) * inward
        next_depth, next_points = np.roll(depth, -1), np.roll(points, -1, axis=0)
        crosses = depth * next_depth < 0
        share = np.divide(depth, depth - next_depth, out=np.zeros(len(depth)), where=crosses)
        crossings = points + share[:, None] * (next_points - points)
        points = np.stack([points, crossings], axis=1)[np.column_stack([depth >= 0, crosses])]
    return points.ravel().clip(0, 1)
