"""Non-maximum suppression of upright and rotated boxes."""

import math

import torch
from torch import Tensor

from .box_iou import box_overlap_reference
from .ops.checks import check_tensor
from .ops.native import (
    DTYPE_CODES,
    address,
    define_operator,
    has_kernels,
    launch,
    on_gpu,
    warn_of_no_kernels,
    widened,
)
from .rotated_boxes import box_iou_rotated_reference


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """Keep each box that no better-scoring kept box overlaps by more than `iou_threshold`.

    Args:
        boxes: (N, 4) as x1, y1, x2, y2, in any float type. One that is empty or not finite overlaps nothing.
        scores: (N,). Of equal scores, the lower index wins. A NaN score is the best.

    Returns:
        int64 indices of the kept boxes, best first.
    """
    return _suppress(boxes, 4, scores, None, iou_threshold)


def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms` in which a box meets only those with the same entry in `idxs`, (N,), such as its class."""
    return _suppress(boxes, 4, scores, idxs, iou_threshold)


def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """`nms` of (N, 5) boxes, as centre x, centre y, width, height, degrees counter-clockwise."""
    return _suppress(boxes, 5, scores, None, iou_threshold)


def batched_nms_rotated(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    """`nms_rotated` in which a box meets only those with the same entry in `idxs`, (N,)."""
    return _suppress(boxes, 5, scores, idxs, iou_threshold)


def _suppress(boxes: Tensor, columns: int, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    check_tensor("boxes", boxes, ("N", columns))
    one_each = (boxes.shape[0],)
    check_tensor("scores", scores, one_each, boxes)
    if idxs is not None:
        check_tensor("idxs", idxs, one_each, boxes)
    if has_kernels(boxes):
        return _run(boxes, scores, idxs, threshold)
    warn_of_no_kernels(boxes)
    # The reference would wait for the device once for every kept box. A trip to the CPU waits once.
    return _run(boxes.cpu(), scores.cpu(), None if idxs is None else idxs.cpu(), threshold).to(boxes.device)


def _run(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    if idxs is not None:
        # Floats are compared by their bits, in which adding 0 makes -0 the same as 0.
        idxs = (idxs.double() + 0).view(torch.int64) if idxs.is_floating_point() else idxs.to(torch.int64)
    return _nms(_exact(boxes), _exact(scores), idxs, float(threshold))


def _exact(values: Tensor) -> Tensor:
    return widened(values) if values.is_floating_point() else values.double()


def nms_reference(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    iou = box_iou_rotated_reference if boxes.shape[1] == 5 else box_overlap_reference
    boxes = boxes.double()
    rest = scores.argsort(descending=True, stable=True)
    kept = [rest[:0]]
    while len(rest):
        best, rest = rest[:1], rest[1:]
        kept.append(best)
        covered = iou(boxes[best], boxes[rest])[0] > threshold
        rest = rest[~(covered if idxs is None else covered & (idxs[rest] == idxs[best]))]
    return torch.cat(kept)


def _native(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    boxes, idxs = boxes.contiguous(), None if idxs is None else idxs.contiguous()
    n, columns = boxes.shape
    keep = boxes.new_empty(n, dtype=torch.int64)
    given = (DTYPE_CODES[boxes.dtype], boxes.data_ptr(), columns)
    rest: tuple[float, ...]
    if on_gpu(boxes):
        # A GPU may sort by bits, which tell NaNs apart and put those with a sign last.
        scores = scores.nan_to_num(math.nan, math.inf, -math.inf)
        order = scores.argsort(descending=True, stable=True).contiguous()
        workspace = boxes.new_empty(launch("nms_workspace_bytes", boxes, n), dtype=torch.uint8)
        rest = (order.data_ptr(), address(idxs), n, threshold, workspace.data_ptr())
    else:
        scores = scores.contiguous()
        rest = (DTYPE_CODES[scores.dtype], scores.data_ptr(), address(idxs), n, threshold)
    count = launch("nms", boxes, *given, *rest, keep.data_ptr())
    return keep.resize_(count)


def _fake(boxes: Tensor, scores: Tensor, idxs: Tensor | None, threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_nms = define_operator(
    "nms(Tensor boxes, Tensor scores, Tensor? idxs, float iou_threshold) -> Tensor",
    _native,
    _fake,
    nms_reference,
)
