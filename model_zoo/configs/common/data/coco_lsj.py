"""COCO with large-scale jitter: 0.1 to 2 times the size, on a 1024 x 1024 canvas, in batches of 64."""

from toolkit.config import LazyCall as L
from toolkit.data import transforms as T

from .coco import dataloader

dataloader.train.mapper.augmentations = [
    L(T.ResizeScale)(min_scale=0.1, max_scale=2.0, target_height=1024, target_width=1024),
    L(T.FixedSizeCrop)(crop_size=[1024, 1024]),
    L(T.RandomFlip)(horizontal=True),
]
dataloader.train.mapper.recompute_boxes = True
dataloader.train.total_batch_size = 64
