"""Build the semantic segmentation head that a yacs config names."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from toolkit.layers import ShapeSpec
from toolkit.utils.registry import Registry

SEM_SEG_HEADS_REGISTRY = Registry("SEM_SEG_HEADS")
"""Classes and functions that take `(cfg, input_shape)` and give a head."""


def build_sem_seg_head(cfg: Any, input_shape: Mapping[str, ShapeSpec]) -> nn.Module:
    """Build `cfg.MODEL.SEM_SEG_HEAD.NAME` for a backbone whose `output_shape()` is `input_shape`."""
    return SEM_SEG_HEADS_REGISTRY.get(cfg.MODEL.SEM_SEG_HEAD.NAME)(cfg, input_shape)
