"""LVIS v1 with masks, repeating the images of rare categories."""

from toolkit.config import LazyCall as L
from toolkit.data.samplers import RepeatFactorTrainingSampler
from toolkit.evaluation import LVISEvaluator

from .coco import dataloader

dataloader.train.dataset.names = "lvis_v1_train"
dataloader.train.sampler = L(RepeatFactorTrainingSampler)(
    repeat_factors=L(RepeatFactorTrainingSampler.repeat_factors_from_category_frequency)(
        dataset_dicts="${...dataset}", repeat_thresh=0.001
    )
)
dataloader.test.dataset.names = "lvis_v1_val"
dataloader.evaluator = L(LVISEvaluator)(dataset_name="${..test.dataset.names}")
