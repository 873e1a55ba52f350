"""Pool each box from the level of a feature pyramid that suits its size (Lin et al., 2017, equation 1)."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from toolkit.layers import ROIAlign, ROIAlignRotated
from toolkit.layers import cat as cat  # Projects import it from here.
from toolkit.utils.errors import InputError, import_extra, unknown_name


def _roi_pool(output_size: tuple[int, int], scale: float, sampling_ratio: int) -> nn.Module:
    return import_extra("torchvision.ops", "torchvision").RoIPool(output_size, scale)


_POOLERS: dict[str, Callable[..., nn.Module]] = {
    "ROIAlign": partial(ROIAlign, aligned=False),
    "ROIAlignV2": ROIAlign,
    "ROIAlignRotated": ROIAlignRotated,
    "ROIPool": _roi_pool,
}


def assign_boxes_to_levels(
    box_lists: Sequence[Any], min_level: int, max_level: int, canonical_box_size: int, canonical_level: int
) -> Tensor:
    """The level of each box of all images, counted from `min_level`. Twice the size is one level more."""
    sizes = torch.cat([boxes.area() for boxes in box_lists]).sqrt().nan_to_num()
    levels = (canonical_level + (sizes / canonical_box_size + 1e-8).log2()).floor()
    return levels.clamp(min_level, max_level).long() - min_level


def convert_boxes_to_pooler_format(box_lists: Sequence[Any]) -> Tensor:
    """The Boxes or RotatedBoxes of all images in one tensor, each row after its image's index."""
    return torch.cat([F.pad(boxes.tensor, (1, 0), value=index) for index, boxes in enumerate(box_lists)])


class ROIPooler(nn.Module):
    """Pools boxes from one feature map, or from several of which each has half the scale of the one before.

    Args:
        scales: 1 / stride of each map.
        sampling_ratio: samples along each side of a bin, or 0 for about one per pixel of the map.
        pooler_type: "ROIAlignV2", "ROIAlign" (half a pixel off), "ROIAlignRotated" or "ROIPool".
        canonical_box_size, canonical_level: a square of this side is pooled at stride 2 ** canonical_level.
    """

    def __init__(
        self,
        output_size: int | Sequence[int],
        scales: Sequence[float],
        sampling_ratio: int,
        pooler_type: str,
        canonical_box_size: int = 224,
        canonical_level: int = 4,
    ) -> None:
        super().__init__()
        if pooler_type not in _POOLERS:
            raise unknown_name("pooler type", pooler_type, _POOLERS)
        self.min_level = round(-math.log2(scales[0]))
        self.max_level = self.min_level + len(scales) - 1
        if not all(math.isclose(scale, 0.5**level) for level, scale in enumerate(scales, self.min_level)):
            raise InputError(f"scales are successive powers of 1/2, such as (1/4, 1/8), not {scales}.")
        self.output_size = (output_size, output_size) if isinstance(output_size, int) else tuple(output_size)
        self.canonical_box_size, self.canonical_level = canonical_box_size, canonical_level
        build = _POOLERS[pooler_type]
        self.level_poolers = nn.ModuleList(build(self.output_size, scale, sampling_ratio) for scale in scales)

    def forward(self, x: Sequence[Tensor], box_lists: Sequence[Any]) -> Tensor:
        """From maps (N, C, H, W) and the boxes of N images to (all boxes, C, *output_size), in order."""
        if len(x) != len(self.level_poolers) or len(box_lists) != len(x[0]):
            raise InputError(
                f"This pooler takes a list of {len(self.level_poolers)} feature maps and boxes for each of "
                f"their images, not {len(x)} maps and boxes for {len(box_lists)} images."
            )
        if not box_lists:
            return x[0].new_zeros(0, x[0].shape[1], *self.output_size)
        rois = convert_boxes_to_pooler_format(box_lists)
        if len(x) == 1:
            return self.level_poolers[0](x[0], rois)
        levels = assign_boxes_to_levels(
            box_lists, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        order = levels.argsort(stable=True)
        groups = rois[order].split(levels.bincount(minlength=len(x)).tolist())
        # Levels without boxes are pooled too, so that every map gets a gradient on every rank.
        pooled = [
            pool(level, group) for pool, level, group in zip(self.level_poolers, x, groups, strict=True)
        ]
        return torch.cat(pooled).index_select(0, order.argsort())
