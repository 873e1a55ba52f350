"""Upright boxes and the overlaps between them."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from toolkit.layers import box_iou
from toolkit.structures._rows import as_float32, select_rows
from toolkit.structures.box_mode import BoxMode
from toolkit.utils.errors import InputError

__all__ = [
    "BoxMode",
    "Boxes",
    "matched_pairwise_iou",
    "pairwise_intersection",
    "pairwise_ioa",
    "pairwise_iou",
    "pairwise_point_box_distance",
]


class Boxes:
    """N boxes, held in `tensor` as float32 (N, 4): x1, y1, x2, y2 in pixels."""

    def __init__(self, tensor: Any) -> None:
        tensor = as_float32(tensor)
        if tensor.ndim != 2 or tensor.shape[1] != 4:
            if tensor.numel():
                raise InputError(f"Boxes takes a shape of (N, 4), not {tuple(tensor.shape)}.")
            tensor = tensor.reshape(0, 4)
        self.tensor: Tensor = tensor

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def clone(self) -> "Boxes":
        return Boxes(self.tensor.clone())

    def to(self, *args: Any, **kwargs: Any) -> "Boxes":
        """Move to a device, with the arguments of `Tensor.to`. The boxes stay float32."""
        return Boxes(self.tensor.to(*args, **kwargs))

    def area(self) -> Tensor:
        """(N,) areas."""
        x1, y1, x2, y2 = self.tensor.unbind(1)
        return (x2 - x1) * (y2 - y1)

    def clip(self, box_size: tuple[int, int]) -> None:
        """Limit the boxes to an image of (height, width). `tensor` is replaced, not written to."""
        height, width = box_size
        if not self.tensor.isfinite().all():
            raise InputError("Cannot clip boxes that hold NaN or infinity. Has training diverged?")
        limit = self.tensor.new_tensor((width, height, width, height))
        self.tensor = self.tensor.clamp(min=0).clamp(max=limit)

    def nonempty(self, threshold: float = 0.0) -> Tensor:
        """bool (N,): whether both sides are longer than `threshold`."""
        x1, y1, x2, y2 = self.tensor.unbind(1)
        return torch.minimum(x2 - x1, y2 - y1) > threshold

    def inside_box(self, box_size: tuple[int, int], boundary_threshold: int = 0) -> Tensor:
        """bool (N,): whether a box is within an image of (height, width) grown by `boundary_threshold`."""
        height, width = (size + boundary_threshold for size in box_size)
        x1, y1, x2, y2 = self.tensor.unbind(1)
        return (torch.minimum(x1, y1) >= -boundary_threshold) & (x2 < width) & (y2 < height)

    def get_centers(self) -> Tensor:
        """(N, 2) centres as x, y."""
        return torch.lerp(self.tensor[:, :2], self.tensor[:, 2:], 0.5)

    def scale(self, scale_x: float, scale_y: float) -> None:
        """Multiply the coordinates, in place."""
        self.tensor.mul_(self.tensor.new_tensor((scale_x, scale_y, scale_x, scale_y)))

    @classmethod
    def cat(cls, boxes_list: Sequence["Boxes"]) -> "Boxes":
        """All the boxes in a new tensor."""
        return cls(torch.cat([boxes.tensor for boxes in boxes_list]) if len(boxes_list) else ())

    def __getitem__(self, item: Any) -> "Boxes":
        """Select by an integer (which gives one box), a slice, indices or a mask."""
        return Boxes(select_rows(self.tensor, item))

    def __len__(self) -> int:
        return self.tensor.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.tensor)

    def __repr__(self) -> str:
        return f"Boxes({self.tensor})"


def pairwise_intersection(boxes1: Boxes, boxes2: Boxes) -> Tensor:
    """(N, M) areas that each of N boxes has in common with each of M boxes."""
    return box_iou.pairwise_intersection(boxes1.tensor, boxes2.tensor)


def pairwise_iou(boxes1: Boxes, boxes2: Boxes) -> Tensor:
    """(N, M) intersections over unions. An empty box overlaps nothing."""
    return box_iou.pairwise_iou(boxes1.tensor, boxes2.tensor)


def pairwise_ioa(boxes1: Boxes, boxes2: Boxes) -> Tensor:
    """(N, M) intersections over the areas of `boxes2`."""
    return box_iou.pairwise_ioa(boxes1.tensor, boxes2.tensor)


def matched_pairwise_iou(boxes1: Boxes, boxes2: Boxes) -> Tensor:
    """(N,) intersections over unions of the boxes at equal indices. An empty box overlaps nothing."""
    if len(boxes1) != len(boxes2):
        raise InputError(f"Cannot pair {len(boxes1)} boxes with {len(boxes2)}. Use pairwise_iou for that.")
    first, second = boxes1.tensor, boxes2.tensor
    _, _, right, bottom = torch.minimum(first, second).unbind(1)
    left, top, _, _ = torch.maximum(first, second).unbind(1)
    common = (right - left).relu_() * (bottom - top).relu_()
    return common / torch.where(common > 0, boxes1.area() + boxes2.area() - common, 1)


def pairwise_point_box_distance(points: Tensor, boxes: Boxes) -> Tensor:
    """(N, M, 4) distances from points (N, 2) to the left, top, right and bottom sides of M boxes.

    All four are positive for a point inside the box.
    """
    sign = boxes.tensor.new_tensor((1, 1, -1, -1))
    return (torch.cat((points, -points), 1))[:, None] - boxes.tensor * sign
