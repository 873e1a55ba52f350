"""torchvision's Keypoint R-CNN on the 1x schedule."""

from ..common.data.coco_keypoint import dataloader
from ..common.torchvision_1x import lr_multiplier, model, optimizer, train, trained_overrides

model.model = "keypointrcnn_resnet50_fpn"
