"""Box regression losses of Zheng et al., "Distance-IoU Loss" (arXiv:1911.08287)."""

import math

import torch
from torch import Tensor

from toolkit.utils.errors import InputError

from .ops.native import widened


def diou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """1 - IoU, plus the squared distance of the centres over the squared diagonal of the box around both.

    Args:
        boxes1, boxes2: (..., 4) as x1, y1, x2, y2, paired by position.
        reduction: "none", "sum" or "mean". The mean of no boxes is 0.
        eps: is added to each divisor.

    Returns:
        float64 for float64 boxes, else float32: squared distances would overflow float16.
    """
    loss, _, _, _ = _distance_loss(boxes1, boxes2, eps)
    return _reduce(loss, reduction)


def ciou_loss(boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7) -> Tensor:
    """`diou_loss` plus a penalty for different aspect ratios, whose weight gets no gradient."""
    loss, iou, sides1, sides2 = _distance_loss(boxes1, boxes2, eps)
    mismatch = (_diagonal_angle(sides1) - _diagonal_angle(sides2)).square() * (4 / math.pi**2)
    with torch.no_grad():
        weight = mismatch / (1 + eps - iou + mismatch).clamp(min=eps)
    return _reduce(loss + weight * mismatch, reduction)


def _distance_loss(boxes1: Tensor, boxes2: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The DIoU loss, the IoU, and the (2, ...) sides of both boxes."""
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        if boxes.shape[-1:] != (4,):
            raise InputError(f"`{name}` must have shape (..., 4), not {tuple(boxes.shape)}.")
    # A contiguous plane for each coordinate is several times as fast as slices of the last axis.
    a, b = (x.movedim(-1, 0) for x in torch.broadcast_tensors(boxes1, boxes2))
    (low1, high1), (low2, high2) = (widened(x).contiguous().split(2) for x in (a, b))
    sides1, sides2 = high1 - low1, high2 - low2
    if not torch.compiler.is_compiling() and sides1.numel() and sides1.detach().min() < 0:
        raise InputError("`boxes1` holds a box with x2 < x1 or y2 < y1. Give boxes as x1, y1, x2, y2.")
    # On each axis, twice the overlap is the two sides less the gaps between their ends, and twice the hull
    # is the same plus the gaps. That is much cheaper to differentiate than minima and maxima.
    low_gap, high_gap = low1 - low2, high1 - high2
    sides, gaps = sides1 + sides2, low_gap.abs() + high_gap.abs()
    shared = _area((sides - gaps).relu()) / 4
    iou = shared / (_area(sides1) + _area(sides2) - shared + eps)
    offset, hull = low_gap + high_gap, sides + gaps
    return 1 - iou + (offset * offset).sum(0) / ((hull * hull).sum(0) + 4 * eps), iou, sides1, sides2


def _diagonal_angle(sides: Tensor) -> Tensor:
    width, height = sides.unbind()
    # A point gets a height, because atan2 has no gradient at (0, 0).
    return torch.atan2(width, height + (width + height).detach().logical_not())


def _area(sides: Tensor) -> Tensor:
    return torch.mul(*sides.unbind())


def _reduce(loss: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return loss
    if reduction not in ("sum", "mean"):
        raise InputError(f'`reduction` must be "none", "sum" or "mean", not {reduction!r}.')
    return loss.mean() if reduction == "mean" and loss.numel() else loss.sum()
