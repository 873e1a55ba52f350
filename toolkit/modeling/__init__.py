"""What stands around a model: its interface, post-processing, test-time augmentation and adapters."""

from toolkit.modeling.base import BaseDataPreprocessor, BaseModel
from toolkit.modeling.multitask import MultiTaskBaseModel
from toolkit.modeling.postprocessing import detector_postprocess, sem_seg_postprocess
from toolkit.modeling.test_time_augmentation import DatasetMapperTTA, DetectionTTA
from toolkit.modeling.tta.base import BaseTTAModel
from toolkit.modeling.tta.box_fusion import weighted_boxes_fusion
from toolkit.solver.losses import add_loss, collect_losses

__all__ = [
    "BaseDataPreprocessor",
    "BaseModel",
    "BaseTTAModel",
    "DatasetMapperTTA",
    "DetectionTTA",
    "MultiTaskBaseModel",
    "add_loss",
    "collect_losses",
    "detector_postprocess",
    "sem_seg_postprocess",
    "weighted_boxes_fusion",
]
