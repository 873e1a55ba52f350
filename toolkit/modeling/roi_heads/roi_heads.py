"""The registry of second stages, which projects fill."""

from toolkit.modeling.registry import ProjectRegistry

ROI_HEADS_REGISTRY = ProjectRegistry(
    "ROI_HEADS", ("CascadeROIHeads", "RROIHeads", "Res5ROIHeads", "StandardROIHeads")
)
build_roi_heads = ROI_HEADS_REGISTRY.build_part
