"""DeepLab's ResNet, which has a deeper stem and dilates its last stages in place of striding."""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from toolkit.layers import CNNBlockBase, ShapeSpec
from toolkit.modeling.backbone import BACKBONE_REGISTRY, BasicStem, ResNet
from toolkit.modeling.backbone.resnet import resnet_from_config
from toolkit.modeling.backbone.resnet_blocks import normalised_convolution
from toolkit.utils.errors import unknown_name


class DeepLabStem(CNNBlockBase):
    """A stem with three 3x3 convolutions in place of the 7x7 one."""

    def __init__(self, in_channels: int = 3, out_channels: int = 128, norm: Any = "BN") -> None:
        super().__init__(in_channels, out_channels, 4)
        width = out_channels // 2
        self.conv1 = normalised_convolution(in_channels, width, 3, norm, stride=2)
        self.conv2 = normalised_convolution(width, width, 3, norm)
        self.conv3 = normalised_convolution(width, out_channels, 3, norm)

    def forward(self, x: Tensor) -> Tensor:
        for convolution in (self.conv1, self.conv2, self.conv3):
            x = convolution(x).relu_()
        return F.max_pool2d(x, 3, stride=2, padding=1)


_STEMS = {"basic": BasicStem, "deeplab": DeepLabStem}


@BACKBONE_REGISTRY.register()
def build_resnet_deeplab_backbone(cfg: Any, input_shape: ShapeSpec) -> ResNet:
    """As `build_resnet_backbone`, and `STEM_TYPE`, `RES4_DILATION` and `RES5_MULTI_GRID` count too."""
    settings = cfg.MODEL.RESNETS
    if settings.STEM_TYPE not in _STEMS:
        raise unknown_name("MODEL.RESNETS.STEM_TYPE", settings.STEM_TYPE, _STEMS)
    stem = _STEMS[settings.STEM_TYPE]
    return resnet_from_config(cfg, input_shape, stem, settings.RES4_DILATION, settings.RES5_MULTI_GRID)
