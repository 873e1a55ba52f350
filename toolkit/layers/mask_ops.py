"""Pasting small masks, such as a mask head predicts, into an image."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .ops.checks import as_pair, check_tensor
from .ops.native import DTYPE_CODES, define_operator, launch, widened


def paste_masks_in_image(
    masks: Tensor, boxes: Any, image_shape: Sequence[int], threshold: float = 0.5
) -> Tensor:
    """Stretch each mask over its box, bilinearly, and keep the pixels that reach `threshold`.

    A mask fades to zero over half a cell beyond its box.

    Args:
        masks: (N, mask height, mask width) probabilities.
        boxes: `Boxes`, or (N, 4) as x1, y1, x2, y2. One that is empty or not finite covers nothing.
        image_shape: height and width.
        threshold: a negative one asks for the probabilities themselves, as uint8 from 0 to 255.

    Returns:
        bool (N, height, width).
    """
    boxes = getattr(boxes, "tensor", boxes)
    check_tensor("masks", masks, ("N", "H", "W"))
    check_tensor("boxes", boxes, (masks.shape[0], 4), masks)
    as_pair("masks.shape[1:]", masks.shape[1:])
    height, width = as_pair("image_shape", image_shape, least=0)
    return _paste(
        widened(masks, boxes).detach(), widened(boxes, masks).detach(), height, width, float(threshold)
    )


def paste_masks_reference(masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float) -> Tensor:
    out = _fake(masks, boxes, height, width, threshold)
    sides = boxes[:, 2:] - boxes[:, :2]
    usable = ((sides > 0) & sides.isfinite()).all(1)
    xs, ys = (torch.arange(size, dtype=masks.dtype, device=masks.device) + 0.5 for size in (width, height))
    centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
    for i in range(len(masks) if height and width else 0):
        grid = torch.where(usable[i], (centres - boxes[i, :2]) / sides[i] * 2 - 1, 9)
        values = F.grid_sample(masks[i, None, None], grid[None], align_corners=False)[0, 0]
        out[i] = values >= threshold if threshold >= 0 else (values * 255).clamp(0, 255)
    return out


def _native(masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float) -> Tensor:
    if threshold == 0:
        out = _fake(masks, boxes, height, width, threshold).fill_(True)
    elif masks.is_cpu and masks.shape[0] * height * width:
        # NumPy's zeros are untouched pages, which cost nothing until a mask lands on them.
        out = torch.from_numpy(np.zeros((masks.shape[0], height, width), bool if threshold > 0 else np.uint8))
    else:
        out = _fake(masks, boxes, height, width, threshold).zero_()
    masks, boxes = masks.contiguous(), boxes.contiguous()
    launch(
        "paste_masks", masks, DTYPE_CODES[masks.dtype], (*masks.shape, height, width), masks.data_ptr(),
        boxes.data_ptr(), threshold, out.data_ptr(),
    )  # fmt: skip
    return out


def _fake(masks: Tensor, boxes: Tensor, height: int, width: int, threshold: float) -> Tensor:
    return masks.new_empty(
        (masks.shape[0], height, width), dtype=torch.bool if threshold >= 0 else torch.uint8
    )


_paste = define_operator(
    "paste_masks(Tensor masks, Tensor boxes, SymInt height, SymInt width, float threshold) -> Tensor",
    _native,
    _fake,
    paste_masks_reference,
)
