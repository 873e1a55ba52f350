"""The blocks that a model is built of, and what stands around it: test-time augmentation and adapters."""

from toolkit.layers import ShapeSpec
from toolkit.modeling.anchor_generator import ANCHOR_GENERATOR_REGISTRY, build_anchor_generator
from toolkit.modeling.backbone import (
    BACKBONE_REGISTRY,
    FPN,
    Backbone,
    ResNet,
    ResNetBlockBase,
    build_backbone,
    build_resnet_backbone,
    make_stage,
)
from toolkit.modeling.base import BaseDataPreprocessor, BaseModel
from toolkit.modeling.meta_arch import (
    META_ARCH_REGISTRY,
    SEM_SEG_HEADS_REGISTRY,
    build_model,
    build_sem_seg_head,
)
from toolkit.modeling.multitask import MultiTaskBaseModel
from toolkit.modeling.postprocessing import detector_postprocess, sem_seg_postprocess
from toolkit.modeling.proposal_generator import PROPOSAL_GENERATOR_REGISTRY, build_proposal_generator
from toolkit.modeling.roi_heads import (
    ROI_BOX_HEAD_REGISTRY,
    ROI_HEADS_REGISTRY,
    ROI_KEYPOINT_HEAD_REGISTRY,
    ROI_MASK_HEAD_REGISTRY,
    build_box_head,
    build_keypoint_head,
    build_mask_head,
    build_roi_heads,
)
from toolkit.modeling.test_time_augmentation import DatasetMapperTTA, DetectionTTA
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.modeling.tta.box_fusion import weighted_boxes_fusion
from toolkit.modeling.tta.rcnn import GeneralizedRCNNWithTTA
from toolkit.solver.losses import add_loss, collect_losses

__all__ = [
    "ANCHOR_GENERATOR_REGISTRY",
    "BACKBONE_REGISTRY",
    "FPN",
    "META_ARCH_REGISTRY",
    "PROPOSAL_GENERATOR_REGISTRY",
    "ROI_BOX_HEAD_REGISTRY",
    "ROI_HEADS_REGISTRY",
    "ROI_KEYPOINT_HEAD_REGISTRY",
    "ROI_MASK_HEAD_REGISTRY",
    "SEM_SEG_HEADS_REGISTRY",
    "Backbone",
    "BaseDataPreprocessor",
    "BaseModel",
    "BaseTTAModel",
    "DatasetMapperTTA",
    "DetectionTTA",
    "GeneralizedRCNNWithTTA",
    "MultiTaskBaseModel",
    "ResNet",
    "ResNetBlockBase",
    "ShapeSpec",
    "add_loss",
    "build_anchor_generator",
    "build_backbone",
    "build_box_head",
    "build_keypoint_head",
    "build_mask_head",
    "build_model",
    "build_proposal_generator",
    "build_resnet_backbone",
    "build_roi_heads",
    "build_sem_seg_head",
    "collect_losses",
    "detector_postprocess",
    "make_stage",
    "sem_seg_postprocess",
    "weighted_boxes_fusion",
]
