"""A two-level feature pyramid, and a head that predicts one box from each cell as YOLOv5 does."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from toolkit.layers import batched_nms, bias_act, ciou_loss
from toolkit.modeling import detector_postprocess
from toolkit.modeling.adapters.base import class_names
from toolkit.structures import Boxes, ImageList, Instances

STRIDES = (8, 16)
Batch = Sequence[dict[str, Any]]


class Block(nn.Module):
    """A convolution and batch norm, then the bias and the activation in one pass."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, affine=False)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.conv(x))
        return bias_act(x, self.bias.to(x.dtype), act="swish")


class Backbone(nn.Module):
    """From a batch to a feature map with `channels` at each of STRIDES, padded to a multiple of the last."""

    def __init__(self, channels: int = 48) -> None:
        super().__init__()
        c = self.channels = channels
        self.early = nn.Sequential(
            Block(3, c // 4, 3, 2), Block(c // 4, c // 2, 3, 2), Block(c // 2, c, 3, 2)
        )
        self.late = nn.Sequential(Block(c, c, 3, 2), Block(c, c), Block(c, c))
        self.merge = nn.Sequential(Block(2 * c, c, 1), Block(c, c))
        self.to(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> list[Tensor]:
        images = ImageList.from_tensors([sample["image"] for sample in batch], STRIDES[-1], pad_value=114)
        pixels = images.tensor.to(next(self.parameters()).device, memory_format=torch.channels_last)
        fine = self.early(pixels / 255)
        coarse = self.late(fine)
        return [self.merge(torch.cat([fine, F.interpolate(coarse, scale_factor=2)], dim=1)), coarse]


class Yolo(nn.Module):
    """Each cell predicts a box of up to four times its anchor, an objectness and class scores.

    Args:
        anchors: the side of the square anchor at each of STRIDES, in pixels.
    """

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        anchors: Sequence[float] = (24, 48),
        score_threshold: float = 0.01,
        nms_threshold: float = 0.5,
    ) -> None:
        super().__init__()
        self.backbone, self.num_classes, self.anchors = backbone, num_classes, anchors
        self.score_threshold, self.nms_threshold = score_threshold, nms_threshold
        outputs = [nn.Conv2d(backbone.channels, 5 + num_classes, 1) for _ in STRIDES]
        for output in outputs:
            nn.init.constant_(output.get_parameter("bias")[4:5], -3.0)  # few cells hold an object
        self.outputs = nn.ModuleList(outputs)

    def forward(self, batch: Batch) -> Any:
        maps = [output(x).float() for output, x in zip(self.outputs, self.backbone(batch), strict=True)]
        cells = self._cells(maps)
        raw = torch.cat([x.flatten(2) for x in maps], dim=2).transpose(1, 2)
        centres = cells[:, :2] + (raw[..., :2].sigmoid() * 2 - 1) * cells[:, 2:3]
        sizes = (raw[..., 2:4].sigmoid() * 2) ** 2 * cells[:, 3:]
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2)
        if self.training:
            return self._losses(boxes, raw[..., 4:], cells, [sample["instances"] for sample in batch])
        scores = raw[..., 4:5].sigmoid() * raw[..., 5:].sigmoid()
        return [{"instances": self._detect(*image)} for image in zip(boxes, scores, batch, strict=True)]

    def _cells(self, maps: list[Tensor]) -> Tensor:
        """(cells, 4): the centre's x and y, the stride and the anchor, over all levels."""
        levels = []
        for x, stride, anchor in zip(maps, STRIDES, self.anchors, strict=True):
            grid = torch.cartesian_prod(*(torch.arange(n, device=x.device) for n in x.shape[2:])).flip(1)
            levels.append(torch.cat([(grid + 0.5) * stride, x.new_tensor([[stride, anchor]] * len(grid))], 1))
        return torch.cat(levels)

    def _losses(self, boxes: Tensor, logits: Tensor, cells: Tensor, truths: list[Instances]) -> Any:
        device = boxes.device
        true_boxes = Boxes.cat([truth.gt_boxes for truth in truths]).to(device)
        classes = torch.cat([truth.gt_classes for truth in truths]).to(device)
        owners = torch.repeat_interleave(torch.tensor([len(truth) for truth in truths], device=device))

        # An object trains the cells around its centre, on each level whose anchor can reach its size.
        near = ((true_boxes.get_centers()[:, None] - cells[:, :2]).abs() / cells[:, 2:3]).sum(2) < 1.01
        ratios = (true_boxes.tensor[:, None, 2:] - true_boxes.tensor[:, None, :2]) / cells[:, 3:]
        objects, cell = (near & (ratios.log().abs().exp().amax(2) < 4)).nonzero(as_tuple=True)
        at = owners[objects], cell

        misfit = ciou_loss(boxes[at], true_boxes.tensor[objects])
        objectness = torch.zeros_like(logits[..., 0]).index_put_(at, (1 - misfit.detach()).clamp(min=0))
        labels = F.one_hot(classes[objects], self.num_classes).float()
        bce, count = F.binary_cross_entropy_with_logits, max(len(objects), 1)
        return {
            "loss_box": 2 * misfit.sum() / count,
            "loss_object": 10 * bce(logits[..., 0], objectness),
            "loss_class": 0.3 * bce(logits[at][:, 1:], labels, reduction="sum") / count,
        }

    def _detect(self, boxes: Tensor, scores: Tensor, sample: dict[str, Any]) -> Instances:
        cell, classes = (scores > self.score_threshold).nonzero(as_tuple=True)
        size = tuple(sample["image"].shape[1:])
        found = Instances(
            size, pred_boxes=Boxes(boxes[cell]), scores=scores[cell, classes], pred_classes=classes
        )
        kept = batched_nms(found.pred_boxes.tensor, found.scores, classes, self.nms_threshold)[:100]
        return detector_postprocess(found[kept], sample["height"], sample["width"])


def for_dataset(dataset_name: str) -> Yolo:
    """A new network for the classes of a dataset."""
    return Yolo(Backbone(), len(class_names(dataset_name)))
