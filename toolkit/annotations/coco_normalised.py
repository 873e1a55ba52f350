"""COCO files whose coordinates are fractions of the image, where they should be pixels."""

from dataclasses import replace

import numpy as np

from toolkit.annotations import rle
from toolkit.annotations.columns import Ragged
from toolkit.annotations.table import Annotations, Images


def are_fractions(coordinates: np.ndarray) -> bool:
    """Whether all are at most 1, give or take a box that crosses the border, and not all are whole."""
    flat = coordinates.ravel()
    # Nearly every file is cleared by its first few numbers.
    return all(np.abs(part).max(initial=0) <= 1.1 for part in (flat[:64], flat)) and bool((flat % 1).any())


def scale_to_pixels(annotations: Annotations, images: Images) -> Annotations | None:
    """The annotations in pixels, or None if that would be a guess.

    Four fractions may be a corner and a size, a centre and a size, or two corners. They are certain only
    where each box is the one around its polygons, and every image has a size.
    """
    polygons = annotations.polygons
    sizes = np.column_stack([images.widths, images.heights])[annotations.image]
    if annotations.keypoints is not None or annotations.rotated is not None or not sizes.all():
        return None
    if polygons is None or not np.diff(polygons.offsets).all():
        return None
    points = polygons.parts.values.reshape(-1, 2)
    starts = polygons.parts.offsets[polygons.offsets] // 2
    low, high = np.minimum.reduceat(points, starts[:-1]), np.maximum.reduceat(points, starts[:-1])
    if not np.allclose(annotations.boxes, np.hstack([low, high - low]), rtol=0, atol=1e-3):
        return None
    scaled = (points * np.repeat(sizes, np.diff(starts), axis=0)).ravel()
    polygons = replace(polygons, parts=Ragged(scaled, polygons.parts.offsets))
    areas = rle.encode_polygons(polygons, sizes[:, ::-1])[1].astype(np.float64)
    return replace(annotations, boxes=annotations.boxes * np.tile(sizes, 2), polygons=polygons, areas=areas)
