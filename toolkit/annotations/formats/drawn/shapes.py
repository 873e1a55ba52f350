"""The shapes that labelling tools draw, in pixels. What cannot be one raises ValueError with the reason."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from toolkit.annotations import geometry, rle

_ELLIPSE_CORNERS = 64


@dataclass
class Shape:
    """One thing that was drawn, with one kind of geometry.

    Attributes:
        record: what messages call it.
        group: shapes of an image that share one, other than None, may be parts of one object.
        box: centre x, centre y, width, height and degrees counter-clockwise.
        polygon: (P, 2) points.
        mask: an RLE of the whole image.
        points: x, y and visibility by name. They are keypoints of another shape, unless `is_skeleton`.
    """

    record: str
    label: str
    group: Any = None
    extras: dict[str, Any] = field(default_factory=dict)
    iscrowd: bool = False
    box: np.ndarray | None = None
    polygon: np.ndarray | None = None
    mask: dict[str, Any] | None = None
    points: dict[str, tuple[float, float, int]] = field(default_factory=dict)
    is_skeleton: bool = False

    @property
    def is_loose(self) -> bool:
        return bool(self.points) and not self.is_skeleton

    def outline(self) -> np.ndarray:
        """(P, 2) points that reach as far as the shape does."""
        if self.box is not None:
            return geometry.rotated_box_corners(self.box[None])[0]
        if self.mask is not None:
            return rle.to_bbox(self.mask).reshape(2, 2).cumsum(axis=0)
        if self.polygon is not None:
            return self.polygon
        return np.array([point[:2] for point in self.points.values() if point[2]]).reshape(-1, 2)


@dataclass
class Drawing:
    """An image and its shapes. `size` is its height and width, or zeros."""

    name: str
    size: tuple[int, int] = (0, 0)
    shapes: list[Shape] = field(default_factory=list)
    extras: dict[str, Any] = field(default_factory=dict)


def numbers(*values: Any) -> np.ndarray:
    found = np.array(values, np.float64)
    if not np.isfinite(found).all():
        raise ValueError("a coordinate is not a finite number")
    return found


def points_of(values: Any, *counts: int) -> np.ndarray:
    """(P, 2) points, of which there must be one of `counts`, if any are given."""
    points = numbers(*values) if len(values) else np.zeros((0, 2))
    if points.shape[1:] != (2,):
        raise ValueError("its points are not pairs of x and y")
    if counts and len(points) not in counts:
        raise ValueError(f"it has {len(points)} points in place of {counts[0]}")
    return points


def size_of(height: Any, width: Any) -> tuple[int, int]:
    sides = numbers(height or 0, width or 0)
    if (sides < 0).any() or (sides % 1).any() or sides.max() >= 2**31:
        raise ValueError("the image's width and height are not whole numbers of pixels")
    return int(sides[0]), int(sides[1])


def box_around(points: np.ndarray, clockwise: float = 0) -> np.ndarray:
    """The upright box around (P, 2) points, then turned about its centre by some degrees."""
    low, high = points.min(axis=0), points.max(axis=0)
    return numbers(*(low + high) / 2, *(high - low), 180 - (clockwise + 180) % 360)


def turned(points: np.ndarray, clockwise: float) -> np.ndarray:
    """Points turned about the origin by some degrees, as seen on a screen."""
    cos, sin = np.cos(np.radians(clockwise)), np.sin(np.radians(clockwise))
    return points @ np.array([[cos, sin], [-sin, cos]])


def ellipse(centre: np.ndarray, radii: np.ndarray, clockwise: float = 0) -> np.ndarray:
    """A polygon within 0.13% of the radius of an ellipse."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return centre + turned(np.column_stack([np.cos(angles), np.sin(angles)]) * radii, clockwise)


def blank_mask(size: tuple[int, int]) -> np.ndarray:
    if not 0 < size[0] * size[1] <= rle.MAX_PIXELS:
        raise ValueError(f"a mask needs the size of its image, of at most {rle.MAX_PIXELS:,} pixels")
    return np.zeros(size, bool)


def pasted(patch: np.ndarray, left: int, top: int, size: tuple[int, int]) -> dict[str, Any]:
    """The RLE of an image that is empty but for a `patch`, which may cross its border."""
    mask = blank_mask(size)
    patch, left, top = patch[max(-top, 0) :, max(-left, 0) :], max(left, 0), max(top, 0)
    window = mask[top : top + patch.shape[0], left : left + patch.shape[1]]
    window[:] = patch[: window.shape[0], : window.shape[1]]
    return rle.encode(mask)
