"""Anchors (Ren et al., 2015): boxes of a few sizes and shapes around each cell of a feature map."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toolkit.config import configurable
from toolkit.layers import ShapeSpec
from toolkit.structures import Boxes
from toolkit.utils.errors import InputError
from toolkit.utils.registry import Registry

ANCHOR_GENERATOR_REGISTRY = Registry("ANCHOR_GENERATOR")
"""Classes and functions that take `(cfg, input_shape)` and give a module from feature maps to anchors."""


def _for_each_level(values: Sequence[Any], levels: int, name: str) -> list[Sequence[float]]:
    lists = list(values) if values and isinstance(values[0], Sequence) else [values]
    if len(lists) not in (1, levels) or not all(lists):
        raise InputError(
            f"{name} is a list of numbers, or one for each of {levels} feature maps, not {values}."
        )
    return lists if len(lists) == levels else lists * levels


@ANCHOR_GENERATOR_REGISTRY.register()
class DefaultAnchorGenerator(nn.Module):
    """Gives each cell an anchor of every size and aspect ratio. It has nothing in its state dict.

    Args:
        sizes: square roots of areas, in pixels. One list, or one for each feature map.
        aspect_ratios: heights divided by widths, likewise.
        strides: of the feature maps.
        offset: where in its cell an anchor's centre lies, from 0 to under 1.
    """

    box_dim = 4

    @configurable
    def __init__(
        self,
        *,
        sizes: Sequence[Any],
        aspect_ratios: Sequence[Any],
        strides: Sequence[int],
        offset: float = 0.5,
    ) -> None:
        super().__init__()
        if not 0 <= offset < 1:
            raise InputError(f"offset is a share of a cell, from 0 to under 1, not {offset}.")
        self.strides, self.offset, self.num_features = strides, offset, len(strides)
        sizes = _for_each_level(sizes, len(strides), "sizes")
        aspect_ratios = _for_each_level(aspect_ratios, len(strides), "aspect_ratios")
        # They are no buffers, so that they stay float32 in a half-precision model.
        self.cell_anchors = list(map(self.generate_cell_anchors, sizes, aspect_ratios))

    @classmethod
    def from_config(cls, cfg: Any, input_shape: Sequence[ShapeSpec]) -> dict[str, Any]:
        settings = cfg.MODEL.ANCHOR_GENERATOR
        return {
            "sizes": settings.SIZES,
            "aspect_ratios": settings.ASPECT_RATIOS,
            "strides": [shape.stride for shape in input_shape],
            "offset": settings.OFFSET,
        }

    @property
    def num_anchors(self) -> list[int]:
        """How many anchors a cell of each feature map has."""
        return [len(anchors) for anchors in self.cell_anchors]

    num_cell_anchors = num_anchors

    def generate_cell_anchors(
        self, sizes: Sequence[float] = (32, 64, 128, 256, 512), aspect_ratios: Sequence[float] = (0.5, 1, 2)
    ) -> Tensor:
        """(sizes x aspect_ratios, 4): the anchors of a cell whose centre is the origin."""
        sides = [
            (size / math.sqrt(ratio), size * math.sqrt(ratio)) for size in sizes for ratio in aspect_ratios
        ]
        halves = torch.tensor(sides, dtype=torch.float32) / 2
        return torch.cat((-halves, halves), 1)

    def forward(self, features: Sequence[Tensor]) -> list[Boxes]:
        """For each map (..., H, W), its H x W x num_anchors boxes in that order, in the image's pixels."""
        if len(features) != self.num_features:
            raise InputError(f"These anchors are for {self.num_features} feature maps, not {len(features)}.")
        anchors = []
        for feature, stride, cell in zip(features, self.strides, self.cell_anchors, strict=True):
            axes = [torch.arange(length, device=feature.device) for length in feature.shape[-2:]]
            centres = (torch.cartesian_prod(*axes).flip(1) + self.offset) * stride
            anchors.append(Boxes((centres.repeat(1, 2)[:, None] + cell.to(feature.device)).flatten(0, 1)))
        return anchors


def build_anchor_generator(cfg: Any, input_shape: Sequence[ShapeSpec]) -> nn.Module:
    """Build `cfg.MODEL.ANCHOR_GENERATOR.NAME` for feature maps of these shapes."""
    return ANCHOR_GENERATOR_REGISTRY.get(cfg.MODEL.ANCHOR_GENERATOR.NAME)(cfg, input_shape)
