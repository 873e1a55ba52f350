"""Cut polygons of any shape, keeping the area that rasterising them would fill."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def cut_tangled(ring: np.ndarray, width: float, height: float) -> list[np.ndarray]:
    """The parts within an image of a flat x, y polygon that crosses itself. Native code cuts the others."""
    import shapely

    return _outlines(shapely.intersection(_shapes([ring])[0], shapely.box(0, 0, width, height)))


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
