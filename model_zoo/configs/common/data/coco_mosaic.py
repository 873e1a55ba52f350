"""COCO boxes as YOLOv5 trains on them: RGB mosaics of 640 x 640, with affine and colour jitter."""

from toolkit.config import LazyCall as L
from toolkit.data import transforms as T

from .coco_detection import dataloader

dataloader.train.mapper.image_format = "RGB"
dataloader.train.mapper.augmentations = [
    L(T.Mosaic)(size=640),
    L(T.RandomAffine)(scale=[0.5, 1.5], translate=0.1, size="${..0.size}"),
    L(T.RandomHSV)(),
    L(T.RandomFlip)(horizontal=True),
]
dataloader.train.update(total_batch_size=64, aspect_ratio_grouping=False)
# Resized but not padded, so that a model's boxes scale straight back to the original image.
dataloader.test.mapper.augmentations[0].update(
    short_edge_length="${.max_size}", max_size="${.....train.mapper.augmentations.0.size}"
)
