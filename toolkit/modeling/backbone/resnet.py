"""ResNet (He et al., 2016) as a backbone, and building one from a yacs config."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from toolkit.layers import CNNBlockBase, ShapeSpec
from toolkit.modeling.backbone.backbone import Backbone
from toolkit.modeling.backbone.build import BACKBONE_REGISTRY
from toolkit.modeling.backbone.resnet_blocks import (
    BasicBlock,
    BasicStem,
    BottleneckBlock,
    DeformBottleneckBlock,
)
from toolkit.utils.errors import InputError, unknown_name

__all__ = [
    "BasicBlock",
    "BasicStem",
    "BottleneckBlock",
    "DeformBottleneckBlock",
    "ResNet",
    "ResNetBlockBase",
    "build_resnet_backbone",
    "make_stage",
]

ResNetBlockBase = CNNBlockBase

_BLOCKS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_FIRST_WITH_BOTTLENECKS = 50


class ResNet(Backbone):
    """A stem, then stages named "res2", "res3" and so on, then perhaps a classifier named "linear".

    Args:
        stages: the blocks of each stage. Stages after the last of `out_features` are dropped.
        num_classes: the classifier's, or None to have none.
        out_features: the names to return, "stem" among them. By default, the last.
        freeze_at: as for `freeze`.
    """

    def __init__(
        self,
        stem: CNNBlockBase,
        stages: Sequence[Sequence[CNNBlockBase]],
        num_classes: int | None = None,
        out_features: Sequence[str] | None = None,
        freeze_at: int = 0,
    ) -> None:
        super().__init__()
        names = ["stem", *(f"res{index + 2}" for index in range(len(stages)))]
        if num_classes is not None:
            names.append("linear")
        self._out_features = list(names[-1:] if out_features is None else out_features)
        if not self._out_features:
            raise InputError(f"A ResNet needs at least one of {names} as out_features.")
        for name in set(self._out_features).difference(names):
            raise unknown_name("feature of this ResNet", name, names)
        needed = stages if num_classes is not None else stages[: max(map(names.index, self._out_features))]

        self.stem, self.num_classes = stem, num_classes
        self.stage_names = tuple(names[1 : len(needed) + 1])
        self.stages = [nn.Sequential(*blocks) for blocks in needed]
        channels, stride = stem.out_channels, stem.stride
        self._out_feature_channels, self._out_feature_strides = {"stem": channels}, {"stem": stride}
        for name, stage, blocks in zip(self.stage_names, self.stages, needed, strict=True):
            self.add_module(name, stage)
            channels, stride = blocks[-1].out_channels, stride * math.prod(block.stride for block in blocks)
            self._out_feature_channels[name], self._out_feature_strides[name] = channels, stride
        if num_classes is not None:
            self.avgpool = nn.AdaptiveAvgPool2d(1)
            self.linear = nn.Linear(channels, num_classes)
            nn.init.normal_(self.linear.weight, std=0.01)
        self.freeze(freeze_at)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        if x.ndim != 4:
            raise InputError(f"A ResNet takes images (N, C, H, W), not {tuple(x.shape)}.")
        features = {}
        for name in ("stem", *self.stage_names):
            x = getattr(self, name)(x)
            if name in self._out_features:
                features[name] = x
        if "linear" in self._out_features:
            features["linear"] = self.linear(self.avgpool(x).flatten(1))
        return features

    def freeze(self, freeze_at: int = 0) -> "ResNet":
        """Stop training the first `freeze_at` parts, and return the network. 1 is the stem, 2 adds "res2"."""
        parts: list[Any] = [[self.stem], *self.stages]
        for blocks in parts[: max(freeze_at, 0)]:
            for block in blocks:
                block.freeze()
        return self

    @staticmethod
    def make_stage(
        block_class: Any, num_blocks: int, *, in_channels: int, out_channels: int, **kwargs: Any
    ) -> list[CNNBlockBase]:
        """A chain of blocks. Each gets `kwargs`, and its item of one such as `stride_per_block=[2, 1]`."""
        each: list[dict[str, Any]] = [{} for _ in range(num_blocks)]
        for key, value in kwargs.items():
            name = key.removesuffix("_per_block")
            if name != key and (name in kwargs or len(value) != num_blocks):
                raise InputError(
                    f"Give either {name}, or {key} with a value for each of {num_blocks} blocks."
                )
            for index, options in enumerate(each):
                options[name] = value if name == key else value[index]
        return [
            block_class(
                in_channels=out_channels if index else in_channels, out_channels=out_channels, **options
            )
            for index, options in enumerate(each)
        ]

    @staticmethod
    def make_default_stages(depth: int, block_class: Any = None, **kwargs: Any) -> list[list[CNNBlockBase]]:
        """The four stages of the paper's network of this depth. `kwargs` go to `make_stage`."""
        bottlenecks = depth >= _FIRST_WITH_BOTTLENECKS
        stages, channels = [], 64
        for index, count in enumerate(_block_counts(depth)):
            width = 64 << index
            options = {"bottleneck_channels": width} if bottlenecks else {}
            blocks = ResNet.make_stage(
                block_class or (BottleneckBlock if bottlenecks else BasicBlock),
                count,
                in_channels=channels,
                out_channels=4 * width if bottlenecks else width,
                stride_per_block=_strides(count, halves=index > 0),
                **(kwargs | options),
            )
            stages.append(blocks)
            channels = blocks[-1].out_channels
        return stages


make_stage = ResNet.make_stage


def _block_counts(depth: int) -> tuple[int, ...]:
    if depth not in _BLOCKS_BY_DEPTH:
        raise InputError(f"A ResNet's depth is one of {list(_BLOCKS_BY_DEPTH)}, not {depth!r}.")
    return _BLOCKS_BY_DEPTH[depth]


def _strides(count: int, halves: bool) -> list[int]:
    return [2 if halves and index == 0 else 1 for index in range(count)]


def _block_options(settings: Any, index: int, dilations: list[int]) -> dict[str, Any]:
    """The class and the arguments of the blocks of stage `index`, by `MODEL.RESNETS`."""
    deformable = settings.DEFORM_ON_PER_STAGE[index]
    if settings.DEPTH < _FIRST_WITH_BOTTLENECKS:
        if deformable or (settings.RES2_OUT_CHANNELS, settings.NUM_GROUPS, max(dilations)) != (64, 1, 1):
            raise InputError(
                f"ResNet-{settings.DEPTH} needs MODEL.RESNETS.RES2_OUT_CHANNELS 64, and has no groups, "
                "dilation or deformable convolutions."
            )
        return {"block_class": BasicBlock}
    options = {
        "block_class": DeformBottleneckBlock if deformable else BottleneckBlock,
        "bottleneck_channels": (settings.NUM_GROUPS * settings.WIDTH_PER_GROUP) << index,
        "num_groups": settings.NUM_GROUPS,
        "stride_in_1x1": settings.STRIDE_IN_1X1,
        "dilation_per_block": dilations,
    }
    if deformable:
        options.update(
            deform_modulated=settings.DEFORM_MODULATED, deform_num_groups=settings.DEFORM_NUM_GROUPS
        )
    return options


def resnet_from_config(
    cfg: Any, input_shape: ShapeSpec, stem_class: Any, res4_dilation: int = 1, multi_grid: Sequence[int] = ()
) -> ResNet:
    """A dilated stage does not stride. `multi_grid` multiplies the dilation of each block of "res5"."""
    settings = cfg.MODEL.RESNETS
    dilations = (1, 1, res4_dilation, settings.RES5_DILATION)
    if dilations[2:] not in ((1, 1), (1, 2), (1, 4), (2, 4)):
        raise InputError(
            f'The dilations of "res4" and "res5" are 1 and 1, 2 or 4, or else 2 and 4, not {dilations[2:]}.'
        )
    stem = stem_class(input_shape.channels or 3, settings.STEM_OUT_CHANNELS, settings.NORM)
    stages, channels = [], stem.out_channels
    for index, (count, dilation) in enumerate(zip(_block_counts(settings.DEPTH), dilations, strict=True)):
        grid = multi_grid if multi_grid and index == 3 else [1] * count
        blocks = make_stage(
            num_blocks=count,
            in_channels=channels,
            out_channels=settings.RES2_OUT_CHANNELS << index,
            stride_per_block=_strides(count, halves=index > 0 and dilation == 1),
            norm=settings.NORM,
            **_block_options(settings, index, [dilation * factor for factor in grid]),
        )
        stages.append(blocks)
        channels = blocks[-1].out_channels
    return ResNet(stem, stages, out_features=settings.OUT_FEATURES, freeze_at=cfg.MODEL.BACKBONE.FREEZE_AT)


@BACKBONE_REGISTRY.register()
def build_resnet_backbone(cfg: Any, input_shape: ShapeSpec) -> ResNet:
    """The ResNet that `cfg.MODEL.RESNETS` describes, frozen up to `cfg.MODEL.BACKBONE.FREEZE_AT`."""
    return resnet_from_config(cfg, input_shape, BasicStem)
