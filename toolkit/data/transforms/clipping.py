"""Cut polygons, keeping the area that rasterising them would fill."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from toolkit.structures.polygons import PackedPolygons


def clip_polygons(packed: PackedPolygons, x0: float, y0: float, x1: float, y1: float) -> PackedPolygons:
    """The parts of the polygons that are within a rectangle. An object may be left with none."""
    points, starts = packed.coords.reshape(-1, 2), np.array(packed.ring_offsets[:-1], np.intp) >> 1
    lows, highs = np.minimum.reduceat(points, starts).tolist(), np.maximum.reduceat(points, starts).tolist()
    rings = [packed.coords[a:b] for a, b in pairwise(packed.ring_offsets)]
    pieces: list[list[np.ndarray]] = [[] for _ in rings]
    crossing = []
    for i, ((left, top), (right, bottom)) in enumerate(zip(lows, highs, strict=True)):
        if left >= x0 and top >= y0 and right <= x1 and bottom <= y1:
            pieces[i].append(rings[i])
        elif right > x0 and bottom > y0 and left < x1 and top < y1:
            crossing.append(i)
    if crossing:
        import shapely

        cut = shapely.intersection(_shapes([rings[i] for i in crossing]), shapely.box(x0, y0, x1, y1))
        for i, shape in zip(crossing, cut, strict=True):
            pieces[i] = _outlines(shape)
    elif all(pieces):
        return packed
    objects = pairwise(packed.instance_offsets)
    return PackedPolygons.pack([piece for ring in pieces[a:b] for piece in ring] for a, b in objects)


def united(polygons: Sequence[np.ndarray]) -> Any:
    """The shapely geometry that flat x, y arrays cover together."""
    import shapely

    return shapely.union_all(_shapes(polygons))


def subtract_polygons(polygons: Sequence[np.ndarray], cover: Any) -> list[np.ndarray]:
    """The parts of flat x, y `polygons` that lie outside `cover`, a result of `united`."""
    import shapely

    return [piece for shape in shapely.difference(_shapes(polygons), cover) for piece in _outlines(shape)]


def _shapes(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Valid shapely geometries, although drawn outlines often cross themselves."""
    import shapely

    owners = np.repeat(np.arange(len(rings)), [len(ring) // 2 for ring in rings])
    shapes = shapely.polygons(shapely.linearrings(np.concatenate(rings).reshape(-1, 2), indices=owners))
    for i in np.flatnonzero(~shapely.is_valid(shapes)):
        # The repair leaves lines where the outline had no width.
        shapes[i] = shapely.MultiPolygon(_areas(shapely.make_valid(shapes[i])))
    return shapes


def _areas(shape: Any) -> list[Any]:
    if hasattr(shape, "geoms"):
        return [area for part in shape.geoms for area in _areas(part)]
    return [shape] if shape.area > 0 else []


def _outlines(shape: Any) -> list[np.ndarray]:
    """One flat outline for each piece. It reaches each hole by a seam of no width, and returns along it."""
    import shapely

    outlines = []
    for area in _areas(shape):
        if shapely.get_num_interior_rings(area) == 0:
            outlines.append(shapely.get_coordinates(area)[:-1].ravel())
            continue
        outer, *holes = map(shapely.get_coordinates, shapely.get_rings(area))
        outlines.append(np.concatenate([outer, *(p for hole in holes for p in (hole, outer[:1]))]).ravel())
    return outlines
