"""What programs import from pycocotools' compiled module."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolkit.pycocotools.mask import (
    area,
    box_outline,
    decode,
    encode,
    from_polygons,
    frPyObjects,
    iou,
    merge,
    toBbox,
)

__all__ = [
    "area",
    "decode",
    "encode",
    "frBbox",
    "frPoly",
    "frPyObjects",
    "frUncompressedRLE",
    "iou",
    "merge",
    "toBbox",
]


def frPoly(poly: Iterable[Sequence[float]], h: int, w: int) -> list[dict[str, Any]]:
    """The RLE of each polygon on an image of `h` by `w`."""
    return [from_polygons([part], h, w) for part in poly]


def frBbox(bb: Iterable[Sequence[float]], h: int, w: int) -> list[dict[str, Any]]:
    """The RLE of each x, y, width, height."""
    return frPoly(map(box_outline, bb), h, w)


def frUncompressedRLE(ucRles: Iterable[Mapping[str, Any]], h: int, w: int) -> list[dict[str, Any]]:
    """Each RLE with its "counts" compressed. It keeps its own size."""
    return [merge([each]) for each in ucRles]
