"""Networks that turn images into named feature maps."""

from toolkit.modeling.backbone.backbone import Backbone
from toolkit.modeling.backbone.build import BACKBONE_REGISTRY, build_backbone
from toolkit.modeling.backbone.fpn import FPN
from toolkit.modeling.backbone.resnet import (
    BasicStem,
    BottleneckBlock,
    ResNet,
    ResNetBlockBase,
    build_resnet_backbone,
    make_stage,
)

__all__ = [
    "BACKBONE_REGISTRY",
    "FPN",
    "Backbone",
    "BasicStem",
    "BottleneckBlock",
    "ResNet",
    "ResNetBlockBase",
    "build_backbone",
    "build_resnet_backbone",
    "make_stage",
]
