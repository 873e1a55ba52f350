"""COCO masks with the heavy augmentation of large YOLO models: mosaics with copy-paste and mixup."""

from toolkit.config import LazyCall as L
from toolkit.data import transforms as T

from .coco_mosaic import dataloader

_mosaic, _affine, *_last = dataloader.train.mapper.augmentations
# Objects are pasted from one other image. Mixup blends two whole mosaics.
_pasted = [_mosaic, _affine, L(T.CopyPaste)(object_prob=0.3, augmentations=[L(T.RandomFlip)()])]

dataloader.train.mapper.augmentations = [
    *_pasted,
    L(T.RandomApply)(tfm_or_aug=L(T.MixUp)(augmentations=_pasted), prob=0.15),
    *_last,
]
dataloader.train.mapper.use_instance_mask = True
