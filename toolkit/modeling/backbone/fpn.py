"""The feature pyramid network (Lin et al., 2017), on top of any backbone."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from toolkit.layers import Conv2d, ShapeSpec, get_norm
from toolkit.modeling.backbone.backbone import Backbone
from toolkit.modeling.backbone.build import BACKBONE_REGISTRY
from toolkit.modeling.backbone.resnet import build_resnet_backbone
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.torchscript import fvcore_nn


def _convolution(inputs: int, outputs: int, size: int, norm: Any = None, stride: int = 1) -> Conv2d:
    layer = Conv2d(inputs, outputs, size, stride, size // 2, bias=not norm, norm=get_norm(norm, outputs))
    fvcore_nn.c2_xavier_fill(layer)
    return layer


def _assert_strides_are_log2_contiguous(strides: Sequence[int]) -> None:
    if any(coarse != 2 * fine for fine, coarse in itertools.pairwise(strides)):
        raise InputError(f"In a pyramid, each stride is twice the one before, but they are {list(strides)}.")


class FPN(Backbone):
    """Returns a map of `out_channels` for each level, named "p2" at stride 4, "p3" at stride 8 and so on.

    Args:
        in_features: the maps of `bottom_up` to build on, from the finest to the coarsest.
        top_block: a module that adds `num_levels` coarser levels, from the map that its `in_feature` names.
        fuse_type: "sum" or "avg", of a level's own map and the one from above.
        square_pad: if above 0, the side of the square that images are to be padded to.
    """

    def __init__(
        self,
        bottom_up: Backbone,
        in_features: Sequence[str],
        out_channels: int,
        norm: Any = "",
        top_block: Any = None,
        fuse_type: str = "sum",
        square_pad: int = 0,
    ) -> None:
        super().__init__()
        shapes: dict[str, Any] = bottom_up.output_shape()
        if fuse_type not in ("sum", "avg"):
            raise InputError(f'fuse_type is "sum" or "avg", not {fuse_type!r}.')
        if not in_features:
            raise InputError(f"An FPN needs in_features (MODEL.FPN.IN_FEATURES), out of {list(shapes)}.")
        for name in set(in_features).difference(shapes):
            raise unknown_name("output of the FPN's backbone", name, shapes)
        strides = [int(shapes[name].stride) for name in in_features]
        _assert_strides_are_log2_contiguous(strides)

        lowest = strides[0].bit_length() - 1
        # Both are in the order of use, from the coarsest level down.
        self.lateral_convs: list[nn.Module] = []
        self.output_convs: list[nn.Module] = []
        for level, name in enumerate(in_features, lowest):
            self.lateral_convs.insert(0, _convolution(shapes[name].channels, out_channels, 1, norm))
            self.output_convs.insert(0, _convolution(out_channels, out_channels, 3, norm))
            self.add_module(f"fpn_lateral{level}", self.lateral_convs[0])
            self.add_module(f"fpn_output{level}", self.output_convs[0])
        self.top_block, self.bottom_up, self.in_features = top_block, bottom_up, tuple(in_features)
        self._fuse_type, self._square_pad, self._size_divisibility = fuse_type, square_pad, strides[-1]

        count = len(strides) + (0 if top_block is None else top_block.num_levels)
        self._out_feature_strides = {f"p{level}": 2**level for level in range(lowest, lowest + count)}
        self._out_features = list(self._out_feature_strides)
        self._out_feature_channels = dict.fromkeys(self._out_features, out_channels)

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    @property
    def padding_constraints(self) -> dict[str, int]:
        return {"square_size": self._square_pad}

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        below = self.bottom_up(x)
        levels: list[Tensor] = []
        merged = None
        for name, lateral, output in zip(
            self.in_features[::-1], self.lateral_convs, self.output_convs, strict=True
        ):
            above, merged = merged, lateral(below[name])
            if above is not None:
                merged = merged + F.interpolate(above, merged.shape[2:], mode="nearest")
                if self._fuse_type == "avg":
                    merged = merged / 2
            levels.insert(0, output(merged))
        if self.top_block is not None:
            sources = dict(zip(self._out_features, levels, strict=False)) | below
            levels += self.top_block(sources[self.top_block.in_feature])
        return dict(zip(self._out_features, levels, strict=True))


class LastLevelMaxPool(nn.Module):
    """Makes "p6" of every other pixel of "p5"."""

    def __init__(self) -> None:
        super().__init__()
        self.num_levels, self.in_feature = 1, "p5"

    def forward(self, x: Tensor) -> list[Tensor]:
        return [x[..., ::2, ::2].contiguous()]


class LastLevelP6P7(nn.Module):
    """Makes "p6" and "p7" with strided convolutions, as RetinaNet does."""

    def __init__(self, in_channels: int, out_channels: int, in_feature: str = "res5") -> None:
        super().__init__()
        self.num_levels, self.in_feature = 2, in_feature
        self.p6 = _convolution(in_channels, out_channels, 3, stride=2)
        self.p7 = _convolution(out_channels, out_channels, 3, stride=2)

    def forward(self, c5: Tensor) -> list[Tensor]:
        p6 = self.p6(c5)
        return [p6, self.p7(p6.relu())]


def _pyramid(cfg: Any, bottom_up: Backbone, top_block: nn.Module) -> FPN:
    settings = cfg.MODEL.FPN
    return FPN(
        bottom_up, settings.IN_FEATURES, settings.OUT_CHANNELS, settings.NORM, top_block, settings.FUSE_TYPE
    )


@BACKBONE_REGISTRY.register()
def build_resnet_fpn_backbone(cfg: Any, input_shape: ShapeSpec) -> FPN:
    """The pyramid of `cfg.MODEL.FPN` on a ResNet, up to "p6"."""
    return _pyramid(cfg, build_resnet_backbone(cfg, input_shape), LastLevelMaxPool())


@BACKBONE_REGISTRY.register()
def build_retinanet_resnet_fpn_backbone(cfg: Any, input_shape: ShapeSpec) -> FPN:
    """The pyramid of `cfg.MODEL.FPN` on a ResNet, with "p6" and "p7" made from "res5"."""
    resnet = build_resnet_backbone(cfg, input_shape)
    return _pyramid(
        cfg, resnet, LastLevelP6P7(resnet._out_feature_channels["res5"], cfg.MODEL.FPN.OUT_CHANNELS)
    )
