"""Build the model that a yacs config names."""

from typing import Any

from torch import nn

from toolkit.modeling.registry import ProjectRegistry

META_ARCH_REGISTRY = ProjectRegistry(
    "META_ARCH", ("GeneralizedRCNN", "PanopticFPN", "ProposalNetwork", "RetinaNet", "SemanticSegmentor")
)
"""Classes and functions that take `cfg` and give a whole model."""


def build_model(cfg: Any) -> nn.Module:
    """Build `cfg.MODEL.META_ARCHITECTURE` on `cfg.MODEL.DEVICE`. No weights are loaded."""
    return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg).to(cfg.MODEL.DEVICE)
