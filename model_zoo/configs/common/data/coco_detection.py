"""The standard COCO recipe, with boxes only."""

from .coco import dataloader

dataloader.train.mapper.use_instance_mask = False
