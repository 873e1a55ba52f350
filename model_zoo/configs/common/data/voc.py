"""Pascal VOC: train on the 2007 and 2012 trainval sets, and test on 2007."""

from toolkit.config import LazyCall as L
from toolkit.evaluation import PascalVOCDetectionEvaluator

from .coco_detection import dataloader

dataloader.train.dataset.names = ["voc_2007_trainval", "voc_2012_trainval"]
dataloader.train.mapper.augmentations[0].short_edge_length = list(range(480, 801, 32))
dataloader.test.dataset.names = "voc_2007_test"
dataloader.evaluator = L(PascalVOCDetectionEvaluator)(dataset_name="${..test.dataset.names}")
