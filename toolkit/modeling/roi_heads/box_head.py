"""The registry of box heads, which projects fill."""

from toolkit.modeling.registry import ProjectRegistry

ROI_BOX_HEAD_REGISTRY = ProjectRegistry("ROI_BOX_HEAD", ("FastRCNNConvFCHead",))
build_box_head = ROI_BOX_HEAD_REGISTRY.build_part
