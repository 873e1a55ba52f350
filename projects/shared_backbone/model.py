"""The YOLO project's backbone, shared between its detection head and a semantic head."""

from typing import Any

from torch import nn
from torch.nn import functional as F

from model_zoo.tiny_yolo import STRIDES, Backbone, Batch, Block, Yolo
from toolkit.modeling import MultiTaskBaseModel, sem_seg_postprocess
from toolkit.structures import ImageList

IGNORED = 255


class Segmenter(nn.Module):
    """Class scores for every pixel, from the backbone's finest map."""

    def __init__(self, backbone: Backbone, num_classes: int) -> None:
        super().__init__()
        self.backbone = backbone
        width = backbone.channels
        # Each cell predicts 4 x 4 places within it, which keeps outlines sharper than enlarging alone.
        self.head = nn.Sequential(
            Block(width, width), nn.Conv2d(width, num_classes * 16, 1), nn.PixelShuffle(4)
        )

    def forward(self, batch: Batch) -> Any:
        coarse = self.head(self.backbone(batch)[0]).contiguous()
        scores = F.interpolate(coarse, scale_factor=STRIDES[0] / 4, mode="bilinear")
        if self.training:
            labels = ImageList.from_tensors([s["sem_seg"] for s in batch], STRIDES[-1], pad_value=IGNORED)
            return {
                "loss_sem_seg": F.cross_entropy(scores, labels.tensor.to(scores.device), ignore_index=IGNORED)
            }
        return [
            {
                "sem_seg": sem_seg_postprocess(
                    each, sample["image"].shape[1:], sample["height"], sample["width"]
                )
            }
            for each, sample in zip(scores, batch, strict=True)
        ]


def build_model(thing_classes: int, stuff_classes: int) -> MultiTaskBaseModel:
    backbone = Backbone()
    return MultiTaskBaseModel(
        {"detection": Yolo(backbone, thing_classes), "semantic": Segmenter(backbone, stuff_classes)}
    )
