"""Build the backbone that a yacs config names."""

from typing import Any

from toolkit.layers import ShapeSpec
from toolkit.modeling.backbone.backbone import Backbone
from toolkit.utils.registry import Registry

BACKBONE_REGISTRY = Registry("BACKBONE")
"""Classes and functions that take `(cfg, input_shape)` and give a Backbone."""


def build_backbone(cfg: Any, input_shape: ShapeSpec | None = None) -> Backbone:
    """Build `cfg.MODEL.BACKBONE.NAME`. By default the input has a channel for each `MODEL.PIXEL_MEAN`."""
    build = BACKBONE_REGISTRY.get(cfg.MODEL.BACKBONE.NAME)
    return build(cfg, input_shape or ShapeSpec(channels=len(cfg.MODEL.PIXEL_MEAN)))
