"""COCO's run-length masks and polygons, with the same results as pycocotools.

An RLE is `{"size": [height, width], "counts": ...}`. Its counts may be a compressed str or bytes, or a list
of run lengths. Results have a str, so that they are ready for JSON. Dense masks are row-major, (H, W) or
(N, H, W). A mask has at most `MAX_PIXELS` pixels.

A polygon's vertex far outside the image costs no more than one inside it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike

from toolkit import _C
from toolkit.annotations.columns import Polygons, Ragged, Rles, Strings
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

MAX_PIXELS = _C.masks.MAX_PIXELS

Rle = Mapping[str, Any]
_Many = Sequence[Rle] | Rles
_T = TypeVar("_T")


def encode_column(masks: ArrayLike) -> tuple[Rles, np.ndarray, np.ndarray]:
    """Encode (N, H, W) masks, where any value but 0 is foreground.

    Returns:
        The masks, their (N,) int64 areas and their (N, 4) float64 boxes as x, y, width, height.
    """
    array = np.asarray(masks)
    return _column(_checked(_C.masks.encode, _as_bytes(array), get_num_threads()), array.shape[1:])


def encode(masks: ArrayLike) -> Any:
    """The RLE of an (H, W) mask, or a list of them for (N, H, W)."""
    array = np.asarray(masks)
    rles = _listed(encode_column(array[None] if array.ndim == 2 else array)[0])
    return rles[0] if array.ndim == 2 else rles


def encode_fortran(mask: np.ndarray) -> dict[str, Any]:
    """The RLE of an (H, W) mask in Fortran order, with bytes as its counts, as pycocotools has both."""
    counts = _checked(_C.masks.encode_fortran, mask if mask.itemsize == 1 else mask != 0)
    return {"size": [*mask.shape], "counts": counts}


def decode(rles: Rle | _Many) -> np.ndarray:
    """The uint8 (H, W) mask of an RLE, or (N, H, W) for several of one size."""
    masks = _checked(_C.masks.decode, _listed(rles), get_num_threads())
    return masks[0] if hasattr(rles, "keys") else masks


@overload
def area(rles: Rle) -> int: ...
@overload
def area(rles: _Many) -> np.ndarray: ...
def area(rles: Rle | _Many) -> int | np.ndarray:
    """The number of foreground pixels of an RLE, or (N,) int64 for several."""
    areas = _checked(_C.masks.areas, _listed(rles))
    return int(areas[0]) if hasattr(rles, "keys") else areas


def to_bbox(rles: Rle | _Many) -> np.ndarray:
    """The float64 x, y, width, height around an RLE, or (N, 4) for several. Zeros for an empty mask."""
    boxes = _checked(_C.masks.boxes, _listed(rles))
    return boxes[0] if hasattr(rles, "keys") else boxes


def merge(rles: _Many, intersect: bool = False) -> dict[str, Any]:
    """The union, or the intersection, of one or more masks of one size."""
    return _checked(_C.masks.merge, _listed(rles), intersect)


def iou(first: Sequence[Rle], second: Sequence[Rle], iscrowd: Sequence[bool] | None = None) -> np.ndarray:
    """(N, M) float64 IoU. With a crowd in `second`, the overlap is divided by the area of `first` alone."""
    crowd = np.zeros(len(second), bool) if iscrowd is None else np.asarray(iscrowd, bool)
    if crowd.shape != (len(second),):
        raise InputError(f"iscrowd needs one value for each of the {len(second)} masks, not {crowd.shape}.")
    return _checked(_C.masks.iou, [*first, *second], crowd, get_num_threads())


def uncompress(rle: Rle) -> dict[str, Any]:
    """The same mask with a list of run lengths as its counts, as COCO writes crowds."""
    runs = _checked(_C.masks.runs, rle)
    return {"size": [*map(int, rle["size"])], "counts": runs.tolist()}


def encode_polygons(polygons: Polygons, sizes: ArrayLike) -> tuple[Rles, np.ndarray, np.ndarray]:
    """Like `encode_column`, for polygons on images of one (height, width), or of (N, 2) `sizes`."""
    each = np.broadcast_to(sizes, (len(polygons), 2))
    return _column(_checked(_C.masks.encode_polygons, _outlines(polygons), each, get_num_threads()), each)


def from_polygons(parts: Sequence[ArrayLike], height: int, width: int) -> dict[str, Any]:
    """The RLE of the union of one object's polygon parts, each x1, y1, x2, y2, ..."""
    return _checked(_C.masks.from_polygons, [parts], height, width)


def polygons_to_bitmasks(
    objects: Polygons | Sequence[Sequence[ArrayLike]], height: int, width: int, out: np.ndarray | None = None
) -> np.ndarray:
    """Draw each object's polygon parts as (N, H, W) bool masks.

    Args:
        out: a contiguous (N, H, W) bool or uint8 array of zeros to draw in. Only the pixels within each
            object's box are touched.
    """
    _check_size(height, width)
    shape = (len(objects), height, width)
    masks = np.zeros(shape, bool) if out is None else out
    if masks.shape != shape or masks.itemsize != 1 or not masks.flags.c_contiguous:
        raise InputError(f"out must be a contiguous {shape} array of bool or uint8.")
    _checked(_C.masks.draw_polygons, _outlines(objects), masks.view(np.uint8), get_num_threads())
    return masks


def polygons_to_bitmask(parts: Sequence[ArrayLike], height: int, width: int) -> np.ndarray:
    """The (H, W) bool mask of the union of one object's polygon parts."""
    return polygons_to_bitmasks([parts], height, width)[0]


def _as_bytes(array: np.ndarray) -> np.ndarray:
    if array.ndim != 3:
        raise InputError(f"Masks must be (H, W) or (N, H, W), but these are {array.shape}.")
    if array.itemsize != 1 or array.strides[2] != 1:
        _check_size(*array.shape[1:])
        array = np.ascontiguousarray(array if array.itemsize == 1 else array != 0)
    return array.view(np.uint8)


def _check_size(height: int, width: int) -> None:
    if not (
        0 <= height <= MAX_PIXELS and 0 <= width <= MAX_PIXELS and int(height) * int(width) <= MAX_PIXELS
    ):
        raise InputError(
            f"A mask cannot be {height} by {width}. That is past the limit of {MAX_PIXELS:,} pixels."
        )


def _checked(function: Callable[..., _T], *args: Any) -> _T:
    try:
        return function(*args)
    except ValueError as error:
        raise InputError(f"Invalid mask: {error}.") from None


def _column(encoded: tuple[np.ndarray, ...], sizes: ArrayLike) -> tuple[Rles, np.ndarray, np.ndarray]:
    counts, offsets, areas, boxes = encoded
    each = np.empty((len(areas), 2), np.int32)
    each[:] = sizes
    return Rles(Strings(Ragged(counts, offsets)), each), areas, boxes.reshape(-1, 4)


def _outlines(objects: Polygons | Sequence[Sequence[ArrayLike]]) -> Any:
    if isinstance(objects, Polygons):
        return objects.parts.values, objects.parts.offsets, objects.offsets
    return list(objects)


def _listed(rles: Any) -> Sequence[Rle]:
    if isinstance(rles, Rles):
        return [{"size": size, "counts": c} for size, c in zip(rles.sizes.tolist(), rles.counts, strict=True)]
    return [rles] if hasattr(rles, "keys") else rles
