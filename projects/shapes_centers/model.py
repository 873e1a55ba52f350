"""Objects as points (Zhou et al., 2019): a heat map of centres for each class, and a box at each centre."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from toolkit.config import CfgNode, configurable
from toolkit.layers import Conv2d, ShapeSpec, batched_nms, get_norm
from toolkit.modeling import (
    BACKBONE_REGISTRY,
    META_ARCH_REGISTRY,
    Backbone,
    build_backbone,
    detector_postprocess,
)
from toolkit.structures import Boxes, ImageList, Instances

STRIDE = 8


def add_centers_config(cfg: CfgNode) -> None:
    cfg.MODEL.CENTERS = CfgNode({"NUM_CLASSES": 3, "CHANNELS": 48, "NORM": "BN", "NMS_THRESH": 0.5})


@BACKBONE_REGISTRY.register()
class PlainBackbone(Backbone):
    """Three convolutions that halve the image, and three that widen what each cell sees."""

    def __init__(self, cfg: CfgNode, input_shape: ShapeSpec) -> None:
        super().__init__()
        width, layers = cfg.MODEL.CENTERS.CHANNELS, []
        channels = input_shape.channels or 3
        for out, stride in [(width // 4, 2), (width // 2, 2), (width, 2), *[(width, 1)] * 3]:
            norm = get_norm(cfg.MODEL.CENTERS.NORM, out)
            layers.append(Conv2d(channels, out, 3, stride, 1, bias=False, norm=norm, activation=F.relu))
            channels = out
        self.layers = nn.Sequential(*layers)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"cells": self.layers(images)}

    def output_shape(self) -> dict[str, ShapeSpec]:
        return {"cells": ShapeSpec(channels=self.layers[-1].out_channels, stride=STRIDE)}


@META_ARCH_REGISTRY.register()
class CenterDetector(nn.Module):
    """Each cell scores every class, and gives its distances to the four sides of a box."""

    @configurable
    def __init__(
        self, *, backbone: Backbone, num_classes: int, nms_thresh: float, max_detections: int
    ) -> None:
        super().__init__()
        self.backbone, self.nms_thresh, self.max_detections = backbone, nms_thresh, max_detections
        channels = backbone.output_shape()["cells"].channels or 0
        self.scores, self.sides = nn.Conv2d(channels, num_classes, 1), nn.Conv2d(channels, 4, 1)
        self.scores.bias = nn.Parameter(torch.full((num_classes,), -4.0))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "backbone": build_backbone(cfg),
            "num_classes": cfg.MODEL.CENTERS.NUM_CLASSES,
            "nms_thresh": cfg.MODEL.CENTERS.NMS_THRESH,
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
        }

    def forward(self, batch: list[dict[str, Any]]) -> Any:
        device = self.scores.weight.device
        images = ImageList.from_tensors([record["image"].to(device) / 128 - 1 for record in batch], STRIDE)
        cells = self.backbone(images.tensor)["cells"]
        rows, columns = (torch.arange(size, device=device) + 0.5 for size in cells.shape[2:])
        points = torch.cartesian_prod(rows, columns).flip(1) * STRIDE
        logits = self.scores(cells).flatten(2).mT
        sides = (self.sides(cells).flatten(2).mT + 2) * STRIDE
        boxes = torch.cat([points - sides[..., :2], points + sides[..., 2:]], -1)
        if self.training:
            return self.losses(points, logits, boxes, [record["instances"].to(device) for record in batch])
        found = map(self.detect, logits, boxes, images.image_sizes)
        return [
            {"instances": detector_postprocess(instances, record["height"], record["width"])}
            for instances, record in zip(found, batch, strict=True)
        ]

    def losses(
        self, points: Tensor, logits: Tensor, boxes: Tensor, truth: list[Instances]
    ) -> dict[str, Tensor]:
        """Cells within one stride of an object's centre learn its class and its box."""
        heat, errors = torch.zeros_like(logits), boxes.sum() * 0
        for index, instances in enumerate(truth):
            if len(instances):
                distance, nearest = torch.cdist(points, instances.gt_boxes.get_centers()).min(1)
                near = distance < STRIDE
                heat[index, near, instances.gt_classes[nearest[near]]] = 1
                errors = errors + (boxes[index, near] - instances.gt_boxes.tensor[nearest[near]]).abs().sum()
        count = heat.sum().clamp(min=1)
        return {
            "loss_center": F.binary_cross_entropy_with_logits(logits, heat, reduction="sum") / count,
            "loss_box": errors / (2 * STRIDE * count),
        }

    def detect(self, logits: Tensor, boxes: Tensor, image_size: tuple[int, int]) -> Instances:
        scores, classes = logits.sigmoid().max(1)
        kept = batched_nms(boxes, scores, classes, self.nms_thresh)[: self.max_detections]
        return Instances(
            image_size, pred_boxes=Boxes(boxes[kept]), scores=scores[kept], pred_classes=classes[kept]
        )
