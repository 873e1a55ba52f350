"""Cityscapes instance segmentation on the fine annotations."""

from toolkit.config import LazyCall as L
from toolkit.evaluation import CityscapesInstanceEvaluator

from .coco import dataloader

dataloader.train.dataset.names = "cityscapes_fine_instance_seg_train"
dataloader.train.mapper.augmentations[0].update(short_edge_length=list(range(800, 1025, 32)), max_size=2048)
dataloader.train.total_batch_size = 8
dataloader.test.dataset.names = "cityscapes_fine_instance_seg_val"
dataloader.test.mapper.augmentations[0].update(short_edge_length=1024, max_size=2048)
dataloader.evaluator = L(CityscapesInstanceEvaluator)(dataset_name="${..test.dataset.names}")
