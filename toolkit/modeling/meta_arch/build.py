"""Build the model that a yacs config names."""

from typing import Any

from torch import nn

from toolkit.utils.errors import UnknownNameError
from toolkit.utils.registry import Registry

META_ARCH_REGISTRY = Registry("META_ARCH")
"""Classes and functions that take `cfg` and give a whole model."""

_DETECTRON2S_OWN = ("GeneralizedRCNN", "PanopticFPN", "ProposalNetwork", "RetinaNet", "SemanticSegmentor")


def build_model(cfg: Any) -> nn.Module:
    """Build `cfg.MODEL.META_ARCHITECTURE` on `cfg.MODEL.DEVICE`. No weights are loaded."""
    name = cfg.MODEL.META_ARCHITECTURE
    if name in _DETECTRON2S_OWN and name not in META_ARCH_REGISTRY:
        raise UnknownNameError(
            f"MODEL.META_ARCHITECTURE is {name!r}, but the toolkit has no complete detector. Name a model "
            "that you add to META_ARCH_REGISTRY, or wrap Detectron2's in modeling.adapters.Detectron2Model."
        )
    return META_ARCH_REGISTRY.get(name)(cfg).to(cfg.MODEL.DEVICE)
