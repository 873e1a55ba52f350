"""The registry of mask heads, which projects fill."""

from toolkit.modeling.registry import ProjectRegistry

ROI_MASK_HEAD_REGISTRY = ProjectRegistry("ROI_MASK_HEAD", ("MaskRCNNConvUpsampleHead",))
build_mask_head = ROI_MASK_HEAD_REGISTRY.build_part
