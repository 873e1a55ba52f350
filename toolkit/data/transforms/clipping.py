"""Cut polygons of any shape, keeping the area that rasterising them would fill."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np


def cut_tangled(ring: np.ndarray, width: float, height: float) -> list[np.ndarray]:
    """The parts within an image of a flat x, y polygon that crosses itself. Native code cuts the others."""
    import shapely

    return _outlines(shapely.intersection(_shapes([ring])[0], shapely.box(0, 0, width, height)))


def subtract_polygons(
    objects: Sequence[Sequence[np.ndarray]], cover: Sequence[np.ndarray]
) -> list[list[np.ndarray]]:
    """For each object, the parts of its flat x, y polygons that lie outside all those of `cover`."""
    import shapely

    shapes = _shapes([*cover, *chain.from_iterable(objects)])
    own, covers = shapes[len(cover) :], shapes[: len(cover)]
    # Uniting is the costly step, so it leaves out the polygons whose boxes touch no object's.
    near = np.unique(shapely.STRtree(own).query(covers)[0])
    left = iter(shapely.difference(own, shapely.union_all(covers[near])))
    return [[piece for _ in rings for piece in _outlines(next(left))] for rings in objects]


def _shapes(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Valid shapely geometries, although drawn outlines often cross themselves."""
    import shapely

    owners = np.arange(len(rings)).repeat([len(ring) // 2 for ring in rings])
    shapes = shapely.polygons(shapely.linearrings(np.concatenate(rings).reshape(-1, 2), indices=owners))
    for i in (~shapely.is_valid(shapes)).nonzero()[0]:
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
