"""The registry of keypoint heads, which projects fill."""

from toolkit.modeling.registry import ProjectRegistry

ROI_KEYPOINT_HEAD_REGISTRY = ProjectRegistry("ROI_KEYPOINT_HEAD", ("KRCNNConvDeconvUpsampleHead",))
build_keypoint_head = ROI_KEYPOINT_HEAD_REGISTRY.build_part
