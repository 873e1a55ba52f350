"""The overlap of every rotated box of one set with every box of another."""

import torch
from torch import Tensor

from .ops.checks import check_tensor
from .ops.native import (
    DTYPE_CODES,
    define_operator,
    launch,
    widened,
)


def pairwise_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Intersection over union, computed in doubles. A box that is empty or not finite overlaps nothing.

    Args:
        boxes1, boxes2: (N, 5) and (M, 5) as centre x, centre y, width, height, degrees counter-clockwise.

    Returns:
        (N, M) in [0, 1], in float64 if either input is, else in float32. It has no gradient.
        Identical boxes give exactly 1, and boxes that are apart exactly 0.
    """
    check_tensor("boxes1", boxes1, ("N", 5))
    check_tensor("boxes2", boxes2, ("M", 5), boxes1)
    return _box_iou_rotated(widened(boxes1, boxes2).detach(), widened(boxes2, boxes1).detach())


def box_iou_rotated_reference(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The method of csrc/ops/boxes/rotated_iou.h: clamp one outline into the other box and take its area."""
    a, b = _usable(boxes1)[:, None], _usable(boxes2)[None]
    half_w, half_h = a[..., 2:3] / 2, a[..., 3:4] / 2
    centre_x, centre_y = _turn(b[..., 0:1] - a[..., 0:1], b[..., 1:2] - a[..., 1:2], -a[..., 4:])
    signs = a.new_tensor([[-0.5, 0.5, 0.5, -0.5], [-0.5, -0.5, 0.5, 0.5]])
    x, y = _turn(b[..., 2:3] * signs[0], b[..., 3:4] * signs[1], b[..., 4:] - a[..., 4:])
    x, y = x + centre_x, y + centre_y
    dx, dy = x.roll(-1, -1) - x, y.roll(-1, -1) - y

    # The clamped outline bends only where an edge crosses the line of one of the four sides.
    crossings = [(side * half_w - x) / dx for side in (-1, 1)] + [
        (side * half_h - y) / dy for side in (-1, 1)
    ]
    t = torch.stack([torch.zeros_like(x), *crossings], -1).nan_to_num(0).clamp(0, 1).sort(-1).values
    x = (x[..., None] + t * dx[..., None]).flatten(-2).clamp(-half_w, half_w)
    y = (y[..., None] + t * dy[..., None]).flatten(-2).clamp(-half_h, half_h)
    shared = ((x + x.roll(-1, -1)) * (y.roll(-1, -1) - y)).sum(-1) / 2

    area_a, area_b = a[..., 2] * a[..., 3], b[..., 2] * b[..., 3]
    # Boxes that are apart leave a few roundings of the first one's area.
    shared = (
        torch.where(shared > 16 * torch.finfo(a.dtype).eps * area_a, shared, 0)
        .minimum(area_a)
        .minimum(area_b)
    )
    return torch.where(shared > 0, shared / (area_a + area_b - shared), 0).clamp(max=1).to(boxes1.dtype)


def _usable(boxes: Tensor) -> Tensor:
    boxes = boxes if boxes.is_mps else boxes.double()
    return torch.where(
        boxes.isfinite().all(1, keepdim=True) & (boxes[:, 2:4] > 0).all(1, keepdim=True), boxes, 0
    )


def _turn(x: Tensor, y: Tensor, degrees: Tensor) -> tuple[Tensor, Tensor]:
    radians = torch.deg2rad(degrees.fmod(360))
    return x * radians.cos() + y * radians.sin(), y * radians.cos() - x * radians.sin()


def _native(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    a, b, out = boxes1.contiguous(), boxes2.contiguous(), _fake(boxes1, boxes2)
    n, m = out.shape
    launch("box_iou_rotated", a, DTYPE_CODES[a.dtype], a.data_ptr(), n, b.data_ptr(), m, out.data_ptr())
    return out


def _fake(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return boxes1.new_empty(boxes1.shape[0], boxes2.shape[0])


_box_iou_rotated = define_operator(
    "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor", _native, _fake, box_iou_rotated_reference
)
