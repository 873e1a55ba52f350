"""torchvision's Faster R-CNN on the 1x schedule."""

from ..common.data.coco_detection import dataloader
from ..common.torchvision_1x import lr_multiplier, model, optimizer, train, trained_overrides

model.model = "fasterrcnn_resnet50_fpn"
