"""torchvision's Mask R-CNN on the 1x schedule."""

from ..common.data.coco import dataloader
from ..common.torchvision_1x import lr_multiplier, model, optimizer, train, trained_overrides

model.model = "maskrcnn_resnet50_fpn"
dataloader.train.mapper.instance_mask_format = "bitmask"
