"""What stands around a model: its interface, post-processing, test-time augmentation and adapters."""

from toolkit.modeling.base import BaseDataPreprocessor, BaseModel
from toolkit.modeling.postprocessing import detector_postprocess, sem_seg_postprocess
from toolkit.modeling.tta_base import BaseTTAModel

__all__ = [
    "BaseDataPreprocessor",
    "BaseModel",
    "BaseTTAModel",
    "detector_postprocess",
    "sem_seg_postprocess",
]
