"""pycocotools' `mask`: several dense masks are (H, W, N) in Fortran order, and an RLE's counts are bytes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from toolkit import _C
from toolkit.annotations import rle
from toolkit.pycocotools.errors import ShapeError


def encode(bimask: ArrayLike) -> Any:
    """The RLE of an (H, W) mask, or a list of them for (H, W, N), in any order and of any type."""
    masks = np.asarray(bimask)
    if masks.ndim not in (2, 3):
        raise ShapeError(f"Masks must be (H, W) or (H, W, N), but these are {masks.shape}.")
    if masks.ndim == 2 and masks.flags.f_contiguous:
        return rle.encode_fortran(masks)
    planes = masks[None] if masks.ndim == 2 else masks.transpose(2, 0, 1)
    by_columns = masks.flags.f_contiguous
    encoded = [*map(rle.encode_fortran, planes)] if by_columns else [*map(with_bytes, rle.encode(planes))]
    return encoded[0] if masks.ndim == 2 else encoded


def decode(rleObjs: Any) -> np.ndarray:
    """The uint8 (H, W) mask of an RLE, or (H, W, N) for a list."""
    masks = rle.decode(rleObjs)
    return np.asfortranarray(masks if masks.ndim == 2 else masks.transpose(1, 2, 0))


def area(rleObjs: Any) -> Any:
    """The uint32 number of pixels of an RLE, or (N,) for a list."""
    return np.uint32(rle.area(rleObjs))


def toBbox(rleObjs: Any) -> np.ndarray:
    """The x, y, width, height around an RLE, or (N, 4) for a list."""
    return rle.to_bbox(rleObjs)


def merge(rleObjs: Sequence[rle.Rle], intersect: int = 0) -> dict[str, Any]:
    """The union, or the intersection, of masks of one size."""
    if not len(rleObjs):
        return {"size": [0, 0], "counts": b""}
    return with_bytes(rle.merge(rleObjs, bool(intersect)))


def iou(dt: Any, gt: Any, pyiscrowd: Any) -> Any:
    """(D, G) IoU of RLEs or of x, y, width, height boxes, or `[]` if either side has none.

    For a crowd in `gt`, the overlap is divided by the area of the prediction alone.
    """
    if not (len(dt) and len(gt)):
        return []
    if isinstance(dt[0], Mapping) != isinstance(gt[0], Mapping):
        raise ShapeError("IoU is between boxes or between RLEs, but one side has each.")
    if isinstance(dt[0], Mapping):
        return rle.iou(dt, gt, pyiscrowd)
    try:
        return _C.cells.box_iou(np.asarray(dt, np.float64), np.asarray(gt, np.float64), pyiscrowd)
    except ValueError as error:
        raise ShapeError(f"Invalid boxes: {error}.") from None


def frPyObjects(pyobj: Any, h: int, w: int) -> Any:
    """The RLE of a polygon, a box or an uncompressed RLE on an image of `h` by `w`, or a list for several."""
    if isinstance(pyobj, Mapping):
        return merge([pyobj])
    if not isinstance(pyobj, list | tuple | np.ndarray):
        raise ShapeError(f"A mask is made of polygons, boxes or RLEs, and not of a {type(pyobj).__name__}.")
    if len(pyobj) and np.isscalar(pyobj[0]):
        return frPyObjects([pyobj], h, w)[0]
    if len(pyobj) and isinstance(pyobj[0], Mapping):
        return [merge([each]) for each in pyobj]
    if all(len(each) == 4 for each in pyobj):
        pyobj = [box_outline(box) for box in pyobj]
    return [from_polygons([part], h, w) for part in pyobj]


def from_polygons(parts: Any, height: int, width: int) -> dict[str, Any]:
    """The RLE of the union of polygons."""
    return with_bytes(rle.from_polygons(parts, int(height), int(width)))


def box_outline(box: Any) -> list[Any]:
    """The polygon of an x, y, width, height."""
    left, top = box[0], box[1]
    right, bottom = left + box[2], top + box[3]
    return [left, top, left, bottom, right, bottom, right, top]


def with_bytes(encoded: rle.Rle) -> dict[str, Any]:
    """One of the toolkit's RLEs, as pycocotools writes it."""
    return {"size": encoded["size"], "counts": encoded["counts"].encode()}
