"""Panoptic COCO as instance masks for things and a label map for stuff."""

from toolkit.config import LazyCall as L
from toolkit.evaluation import COCOEvaluator, COCOPanopticEvaluator, SemSegEvaluator

from .coco import dataloader

dataloader.train.dataset.update(names="coco_2017_train_panoptic_separated", filter_empty=False)
dataloader.test.dataset.names = "coco_2017_val_panoptic_separated"
dataloader.evaluator = [
    L(_evaluator)(dataset_name="${...test.dataset.names}")
    for _evaluator in (COCOEvaluator, SemSegEvaluator, COCOPanopticEvaluator)
]
