"""Boxes around polygons, and the corners of rotated boxes, for many objects at once."""

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged

_ROWS_IN_CACHE = 512


def bounds(rings: Ragged) -> np.ndarray:
    """(N, 4) x, y, width, height around rings of x, y, x, y, ..., none of which is empty."""
    if not len(rings):
        return np.zeros((0, 4))
    x, y, starts = rings.values[0::2], rings.values[1::2], rings.offsets[:-1] // 2
    left, top = np.minimum.reduceat(x, starts), np.minimum.reduceat(y, starts)
    return np.column_stack(
        [left, top, np.maximum.reduceat(x, starts) - left, np.maximum.reduceat(y, starts) - top]
    )


def ring_areas(rings: Ragged) -> np.ndarray:
    """(N,) the area that each ring encloses."""
    return _C.objects.ring_areas(rings.values, rings.offsets)


def enclosing_rotated_boxes(corners: np.ndarray) -> np.ndarray:
    """The smallest rectangle around each of (N, 4, 2) quadrilaterals.

    Returns:
        (N, 5) centre x, centre y, width, height and degrees counter-clockwise. The width of a true rectangle
        runs from its first corner to its second.
    """
    boxes = np.empty((len(corners), 5))
    for start in range(0, len(corners), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        boxes[rows] = _enclose(*np.ascontiguousarray(corners[rows].T))
    return boxes


def _enclose(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """`enclosing_rotated_boxes` for (4, N) coordinates."""
    # One side lies along an edge of the convex hull, which may be a diagonal.
    starts, ends = [0, 1, 2, 3, 0, 1], [1, 2, 3, 0, 2, 3]
    dx, dy = x[ends] - x[starts], y[ends] - y[starts]
    along, across = x[:, None] * dx + y[:, None] * dy, y[:, None] * dx - x[:, None] * dy
    with np.errstate(invalid="ignore"):
        areas = np.ptp(along, axis=0) * np.ptp(across, axis=0) / (dx * dx + dy * dy)
    # Of the edges that do nearly as well as the best, the first counts. A lone point has none.
    good = areas * (1 - 1e-3) <= np.fmin.reduce(areas)
    chosen = good.argmax(axis=0), np.arange(x.shape[1])
    best = np.where(good[chosen], (dx[chosen], dy[chosen]), [[1], [0]])
    cos, sin = best / np.hypot(*best)
    along, across = x * cos + y * sin, y * cos - x * sin
    width, height = np.ptp(along, axis=0), np.ptp(across, axis=0)
    u, v = along.min(axis=0) + width / 2, across.min(axis=0) + height / 2
    return np.column_stack(
        [u * cos - v * sin, u * sin + v * cos, width, height, 0 - np.degrees(np.arctan2(sin, cos))]
    )


def as_rotated_boxes(boxes: np.ndarray, degrees: np.ndarray | float = 0) -> np.ndarray:
    """(N, 5) rotated boxes: (N, 4) x, y, width, height, turned counter-clockwise about their centres."""
    return np.column_stack([boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:], np.zeros(len(boxes)) + degrees])


def upright_bounds(boxes: np.ndarray) -> np.ndarray:
    """(N, 4) x, y, width, height around (N, 5) rotated boxes. Exact at every multiple of 90 degrees."""
    angle = np.radians(boxes[:, 4:])
    cos, sin = (np.where(abs(part) < 1e-12, 0, abs(part)) for part in (np.cos(angle), np.sin(angle)))
    sides = cos * boxes[:, 2:4] + sin * boxes[:, 3:1:-1]
    return np.hstack([boxes[:, :2] - sides / 2, sides])


def untwisted(corners: np.ndarray) -> np.ndarray:
    """(N, 4, 2) quadrilaterals, with two corners exchanged wherever two sides cross."""
    sides = np.roll(corners, -1, axis=1) - corners
    following = np.roll(sides, -1, axis=1)
    turns = np.sign(sides[..., 0] * following[..., 1] - sides[..., 1] * following[..., 0])
    # Only a crossed one turns twice each way. The two sides that do not cross have like turns at their ends.
    crossed = turns.all(axis=1) & (turns.sum(axis=1) == 0)
    exchanged = np.where((turns[:, 0] == turns[:, 1])[:, None], [0, 2, 1, 3], [0, 1, 3, 2])
    return np.take_along_axis(corners, np.where(crossed[:, None], exchanged, range(4))[..., None], axis=1)


def rotated_box_corners(boxes: np.ndarray) -> np.ndarray:
    """The (N, 4, 2) corners of (N, 5) rotated boxes, clockwise from what is the top left at angle 0."""
    angle = np.radians(boxes[:, 4])
    along = np.column_stack([np.cos(angle), -np.sin(angle)]) * boxes[:, 2:3] / 2
    across = np.column_stack([np.sin(angle), np.cos(angle)]) * boxes[:, 3:4] / 2
    return boxes[:, None, :2] + np.stack([-along - across, along - across, along + across, across - along], 1)
