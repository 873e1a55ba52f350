"""The overlap of every upright box of one set with every box of another."""

import torch
from torch import Tensor

from .ops.checks import check_tensor
from .ops.native import DTYPE_CODES, define_operator, launch, widened

OF_UNION, OF_SECOND, AREA = range(3)


def pairwise_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over union. A box that is empty or not finite overlaps nothing.

    Args:
        boxes1, boxes2: (N, 4) and (M, 4) as x1, y1, x2, y2.

    Returns:
        (N, M), in float64 if either input is, else in float32. Gradients flow to both inputs.
    """
    return _pairwise(boxes1, boxes2, OF_UNION)


def pairwise_ioa(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over the area of the box of `boxes2`. See `pairwise_iou`."""
    return _pairwise(boxes1, boxes2, OF_SECOND)


def pairwise_intersection(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The area of the intersection. See `pairwise_iou`."""
    return _pairwise(boxes1, boxes2, AREA)


def _pairwise(boxes1: Tensor, boxes2: Tensor, kind: int) -> Tensor:
    check_tensor("boxes1", boxes1, ("N", 4))
    check_tensor("boxes2", boxes2, ("M", 4), boxes1)
    boxes1, boxes2 = widened(boxes1, boxes2), widened(boxes2, boxes1)
    if (boxes1.requires_grad or boxes2.requires_grad) and torch.is_grad_enabled():
        return box_overlap_reference(boxes1, boxes2, kind)
    return _box_overlap(boxes1, boxes2, kind)


def box_overlap_reference(boxes1: Tensor, boxes2: Tensor, kind: int = OF_UNION) -> Tensor:
    (a, area_a), (b, area_b) = _usable(boxes1), _usable(boxes2)
    width = torch.minimum(a[:, 2, None], b[:, 2]) - torch.maximum(a[:, 0, None], b[:, 0])
    height = torch.minimum(a[:, 3, None], b[:, 3]) - torch.maximum(a[:, 1, None], b[:, 1])
    shared = width.clamp(min=0) * height.clamp(min=0)
    if kind == AREA:
        return shared
    whole = area_a[:, None] + area_b - shared if kind == OF_UNION else area_b
    return shared / torch.where(shared > 0, whole, 1)


def _usable(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The boxes, with zeros for those that are empty or not finite, and their areas."""
    sides = boxes[:, 2:] - boxes[:, :2]
    boxes = torch.where((sides > 0).all(1, keepdim=True) & sides.prod(1, keepdim=True).isfinite(), boxes, 0)
    return boxes, (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _native(boxes1: Tensor, boxes2: Tensor, kind: int) -> Tensor:
    a, b, out = boxes1.contiguous(), boxes2.contiguous(), _fake(boxes1, boxes2, kind)
    n, m = out.shape
    launch("box_overlap", a, DTYPE_CODES[a.dtype], a.data_ptr(), n, b.data_ptr(), m, kind, out.data_ptr())
    return out


def _fake(boxes1: Tensor, boxes2: Tensor, kind: int) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0], boxes2.shape[0])


_box_overlap = define_operator(
    "box_overlap(Tensor boxes1, Tensor boxes2, int kind) -> Tensor", _native, _fake, box_overlap_reference
)
