"""Boxes as offsets from other boxes (Girshick et al., 2014, appendix C), and the loss on them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from toolkit.layers import ciou_loss, diou_loss
from toolkit.structures import Boxes
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.torchscript import fvcore_nn

_DEFAULT_SCALE_CLAMP = math.log(1000 / 16)
_OVERLAP_LOSSES = {"giou": fvcore_nn.giou_loss, "diou": diou_loss, "ciou": ciou_loss}


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, Tensor]:
    sides = boxes[..., 2:] - boxes[..., :2]
    return boxes[..., :2] + sides / 2, sides


class Box2BoxTransform:
    """Deltas are (dx, dy, dw, dh): the centre's shift in sides of the box, and the log of each side's growth.

    Args:
        weights: a factor on each of the four.
        scale_clamp: the most that dw and dh count when they are applied, after division by their weights.
    """

    def __init__(self, weights: Sequence[float], scale_clamp: float = _DEFAULT_SCALE_CLAMP) -> None:
        self.weights, self.scale_clamp = weights, scale_clamp

    def get_deltas(self, src_boxes: Tensor, target_boxes: Tensor) -> Tensor:
        """The (N, 4) deltas that turn each of `src_boxes` into its target. Boxes are x1, y1, x2, y2."""
        centres, sides = _centres_and_sides(src_boxes)
        if not (sides > 0).all():
            raise InputError("Deltas start from boxes with a width and a height. Drop the empty ones first.")
        target_centres, target_sides = _centres_and_sides(target_boxes)
        deltas = torch.cat(((target_centres - centres) / sides, (target_sides / sides).log()), -1)
        return deltas * deltas.new_tensor(self.weights)

    def apply_deltas(self, deltas: Tensor, boxes: Tensor) -> Tensor:
        """Apply K deltas (N, K x 4) to each of `boxes` (N, 4), which gives float32 boxes (N, K x 4)."""
        steps = deltas.float().unflatten(1, (deltas.shape[1] // 4, 4))
        steps = steps / steps.new_tensor(self.weights)
        centres, sides = _centres_and_sides(boxes.float()[:, None])
        centres = centres + steps[..., :2] * sides
        halves = steps[..., 2:].clamp(max=self.scale_clamp).exp() * sides / 2
        return torch.cat((centres - halves, centres + halves), -1).flatten(1)


def _dense_box_regression_loss(
    anchors: Sequence[Boxes | Tensor],
    box2box_transform: Any,
    pred_anchor_deltas: Sequence[Tensor],
    gt_boxes: Sequence[Tensor],
    fg_mask: Tensor,
    box_reg_loss_type: str = "smooth_l1",
    smooth_l1_beta: float = 0.0,
) -> Tensor:
    """The sum of the loss over the foreground anchors of N images, of R anchors each.

    Args:
        anchors, pred_anchor_deltas: for each feature map, its (Ri, 4) boxes and (N, Ri, 4) predictions.
        gt_boxes: for each image, the (R, 4) boxes that its anchors are matched with.
        fg_mask: bool (N, R).
        box_reg_loss_type: "smooth_l1" on the deltas, or "giou", "diou" or "ciou" on the boxes.
    """
    joined = torch.cat([level if isinstance(level, Tensor) else level.tensor for level in anchors])
    images, rows = fg_mask.nonzero(as_tuple=True)
    sources, targets = joined[rows], torch.stack(list(gt_boxes))[images, rows]
    deltas = torch.cat(list(pred_anchor_deltas), 1)[images, rows]
    if box_reg_loss_type == "smooth_l1":
        wanted = box2box_transform.get_deltas(sources, targets)
        return fvcore_nn.smooth_l1_loss(deltas, wanted, smooth_l1_beta, "sum")
    if box_reg_loss_type not in _OVERLAP_LOSSES:
        raise unknown_name("box regression loss", box_reg_loss_type, ["smooth_l1", *_OVERLAP_LOSSES])
    return _OVERLAP_LOSSES[box_reg_loss_type](box2box_transform.apply_deltas(deltas, sources), targets, "sum")
