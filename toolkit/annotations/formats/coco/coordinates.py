"""COCO files whose coordinates are fractions of the image, or whose boxes are two corners."""

from dataclasses import replace

import numpy as np

from toolkit.annotations.columns import Ragged
from toolkit.annotations.geometry import bounds
from toolkit.annotations.table import Annotations, Images


def are_fractions(coordinates: np.ndarray) -> bool:
    """Whether all are at most 1, give or take a box that crosses the border, and not all are whole."""
    flat = coordinates.ravel()
    # Nearly every file is cleared by its first few numbers.
    return all(np.abs(part).max(initial=0) <= 1.1 for part in (flat[:64], flat)) and bool((flat % 1).any())


def are_corners(annotations: Annotations, images: Images) -> bool:
    """Whether many different boxes all make sense as x1, y1, x2, y2, and often not as x, y, width, height."""
    boxes = annotations.boxes
    if (
        len(boxes) < 20
        or annotations.rotated is not None
        or not all((part[:, 2:] >= part[:, :2]).all() for part in (boxes[:64], boxes))
    ):
        return False
    border = 1.05 * np.column_stack([images.widths, images.heights])[annotations.image]
    as_corners, as_sizes = (
        (ends > border).any(axis=1) for ends in (boxes[:, 2:], boxes[:, :2] + boxes[:, 2:])
    )
    return as_corners.mean() < 0.02 and as_sizes.mean() > 0.25 and len(np.unique(boxes[:, 0])) >= 20


def match_as_corners(found: Annotations, truth: Annotations) -> bool:
    """Whether the best predictions find their objects as x1, y1, x2, y2, and less often as they stand.

    The large boxes of an untrained model pass `are_corners` too, but find little either way.
    """
    order = np.arange(len(found)) if found.scores is None else np.argsort(-found.scores, kind="stable")
    best = order[: min(len(truth), 200)]
    hits = np.zeros(2)
    for row in best:
        objects = truth.boxes[(truth.image == found.image[row]) & (truth.category == found.category[row])]
        start, rest = found.boxes[row].reshape(2, 2)
        sides = np.stack([rest - start, rest])[:, None]
        ends = np.minimum(start + sides, objects[:, :2] + objects[:, 2:])
        shared = (ends - np.maximum(start, objects[:, :2])).clip(0).prod(axis=2)
        # An IoU above one half.
        hits += (3 * shared > sides.prod(axis=2) + objects[:, 2:].prod(axis=1)).any(axis=1)
    return bool(hits[0] > max(hits[1], len(best) / 4))


def boxes_fit_polygons(annotations: Annotations) -> bool:
    """Whether each box is the x, y, width, height around its polygons.

    Nothing else shows what four fractions mean: a corner and a size, a centre and a size, or two corners.
    """
    polygons = annotations.polygons
    if polygons is None or not np.diff(polygons.offsets).all():
        return False
    around = bounds(Ragged(polygons.parts.values, polygons.parts.offsets[polygons.offsets]))
    return np.allclose(annotations.boxes, around, rtol=0, atol=1e-3)


def scale_to_pixels(annotations: Annotations, images: Images) -> Annotations | None:
    """Normalised boxes and polygons in pixels. None if there are other shapes, or an image has no size."""
    sizes = np.column_stack([images.widths, images.heights])[annotations.image]
    others = (annotations.keypoints, annotations.rotated, annotations.rles)
    if not sizes.all() or any(column is not None for column in others):
        return None
    boxes, polygons = annotations.boxes * np.tile(sizes, 2), annotations.polygons
    if polygons is not None:
        points = np.diff(polygons.parts.offsets[polygons.offsets]) // 2
        scaled = polygons.parts.values * np.repeat(sizes, points, axis=0).ravel()
        polygons = replace(polygons, parts=Ragged(scaled, polygons.parts.offsets))
    return replace(annotations, boxes=boxes, polygons=polygons, areas=boxes[:, 2] * boxes[:, 3])
