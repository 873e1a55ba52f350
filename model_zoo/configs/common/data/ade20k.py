"""ADE20K semantic segmentation with 150 classes, on 512 x 512 crops."""

from toolkit.config import LazyCall as L
from toolkit.data import transforms as T
from toolkit.evaluation import SemSegEvaluator

from .coco_detection import dataloader

dataloader.train.dataset.names = "ade20k_sem_seg_train"
dataloader.train.mapper.augmentations = [
    L(T.ResizeShortestEdge)(short_edge_length=[256, 1024], max_size=2048, sample_style="range"),
    L(T.FixedSizeCrop)(crop_size=[512, 512], seg_pad_value=255),
    L(T.RandomFlip)(horizontal=True),
]
dataloader.test.dataset.names = "ade20k_sem_seg_val"
dataloader.test.mapper.augmentations[0].update(short_edge_length=512, max_size=2048)
dataloader.evaluator = L(SemSegEvaluator)(dataset_name="${..test.dataset.names}")
