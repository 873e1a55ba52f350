"""Rotated boxes."""

from typing import Any

import torch
from torch import Tensor

from toolkit.layers.rotated_boxes import pairwise_iou_rotated
from toolkit.structures._rows import as_float32, select_rows
from toolkit.structures.boxes import Boxes
from toolkit.utils.errors import InputError


class RotatedBoxes(Boxes):
    """N boxes, held in `tensor` as float32 (N, 5): centre x, centre y, width, height and angle.

    The angle is in degrees, counter-clockwise as the image is seen, with y pointing down. So the box
    (5, 3, 4, 2, 90) spans x from 4 to 6 and y from 1 to 5.
    """

    def __init__(self, tensor: Any) -> None:
        tensor = as_float32(tensor)
        if tensor.ndim != 2 or tensor.shape[1] != 5:
            if tensor.numel():
                raise InputError(f"RotatedBoxes takes a shape of (N, 5), not {tuple(tensor.shape)}.")
            tensor = tensor.reshape(0, 5)
        self.tensor = tensor

    def clone(self) -> "RotatedBoxes":
        return RotatedBoxes(self.tensor.clone())

    def to(self, *args: Any, **kwargs: Any) -> "RotatedBoxes":
        """Move to a device, with the arguments of `Tensor.to`. The boxes stay float32."""
        return RotatedBoxes(self.tensor.to(*args, **kwargs))

    def area(self) -> Tensor:
        """(N,) areas."""
        return self.tensor[:, 2] * self.tensor[:, 3]

    def normalize_angles(self) -> None:
        """Bring the angles into [-180, 180). `tensor` is replaced, not written to."""
        self.tensor = self.tensor.clone()
        column = self.tensor[:, 4]
        # Taking off whole turns is exact. Only an angle within rounding of 180 can lose one too many.
        turns = (column.detach() + 180).div_(360).floor_()
        column.copy_(column.sub(turns, alpha=360).clamp(min=-180))

    def clip(self, box_size: tuple[int, int], clip_angle_threshold: float = 1.0) -> None:
        """Normalise the angles, and limit the nearly upright boxes to an image of (height, width).

        Boxes turned by more than `clip_angle_threshold` degrees stay as they are, since the part of one
        that is inside the image is not a rectangle.
        """
        self.normalize_angles()
        [rows] = (self.tensor[:, 4].abs() <= clip_angle_threshold).nonzero(as_tuple=True)
        centres, sides, angles = self.tensor.index_select(0, rows).split((2, 2, 1), 1)
        limit = self.tensor.new_tensor((box_size[1], box_size[0]))
        low, high = (centres.add(sides, alpha=half).clamp(min=0).minimum(limit) for half in (-0.5, 0.5))
        self.tensor[rows] = torch.cat(((low + high) / 2, sides.minimum(high - low), angles), 1)

    def nonempty(self, threshold: float = 0.0) -> Tensor:
        """bool (N,): whether both sides are longer than `threshold`."""
        return (self.tensor[:, 2] > threshold) & (self.tensor[:, 3] > threshold)

    def inside_box(self, box_size: tuple[int, int], boundary_threshold: int = 0) -> Tensor:
        """bool (N,): whether a box is within an image of (height, width) grown by `boundary_threshold`."""
        x, y, w, h, angles = self.tensor.unbind(1)
        radians = angles.deg2rad()
        sin, cos = radians.sin().abs(), radians.cos().abs()
        span_x, span_y = (w * cos).addcmul(h, sin), (w * sin).addcmul(h, cos)
        height, width = (size + boundary_threshold for size in box_size)
        starts_inside = (
            torch.minimum(x.sub(span_x, alpha=0.5), y.sub(span_y, alpha=0.5)) >= -boundary_threshold
        )
        return starts_inside & (x.add(span_x, alpha=0.5) < width) & (y.add(span_y, alpha=0.5) < height)

    def get_centers(self) -> Tensor:
        """(N, 2) centres as x, y."""
        return self.tensor[:, :2]

    def scale(self, scale_x: float, scale_y: float) -> None:
        """Scale the image, in place.

        Unequal factors make a box a parallelogram. It is replaced by the rectangle with the same side
        lengths whose height runs in the same direction.
        """
        x, y, w, h, angles = (self.tensor[:, column] for column in range(5))
        radians = angles.deg2rad()
        sin, cos = radians.sin(), radians.cos()
        down_x, down_y = sin * scale_x, cos * scale_y
        x.mul_(scale_x)
        y.mul_(scale_y)
        w.mul_((cos * scale_x).square().addcmul_(sin, sin, value=scale_y**2).sqrt_())
        h.mul_(down_x.square().addcmul_(down_y, down_y).sqrt_())
        angles.copy_(down_x.atan2(down_y).rad2deg_())

    def __getitem__(self, item: Any) -> "RotatedBoxes":
        """Select by an integer (which gives one box), a slice, indices or a mask."""
        return RotatedBoxes(select_rows(self.tensor, item))

    def __repr__(self) -> str:
        return f"RotatedBoxes({self.tensor})"


def pairwise_iou(boxes1: RotatedBoxes, boxes2: RotatedBoxes) -> Tensor:
    """(N, M) intersections over unions. An empty box overlaps nothing."""
    return pairwise_iou_rotated(boxes1.tensor, boxes2.tensor)
