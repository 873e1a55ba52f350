"""Real detectors that are small enough to test. A test that asks for one skips without its library."""

import pytest
import torch
from torch import nn

KINDS = ["FasterRCNN", "MaskRCNN", "KeypointRCNN", "RetinaNet", "FCOS"]
LABELS = {0: "N/A", 1: "Triangle", 2: "oval", 3: "cat", 4: "rectangle"}


def small(kind):
    """A real detector of `kind` on a one-layer backbone, whose own resizing leaves 64-pixel images alone."""
    detection = pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    backbone = nn.Conv2d(3, 32, 8, stride=8)
    backbone.out_channels = 32
    anchors = detection.anchor_utils.AnchorGenerator(((8 if kind == "FCOS" else 24,),), ((1.0,),))
    options = {"anchor_generator": anchors, "score_thresh": 0.0, "detections_per_img": 30}
    if "RCNN" in kind:
        options = {
            "rpn_anchor_generator": anchors,
            "box_batch_size_per_image": 4,
            "box_detections_per_img": 3,
        }
    return getattr(detection, kind)(backbone, num_classes=4, min_size=64, **options)


def save_small_detr(path):
    """A very small DETR with random weights, saved as the hub would serve it."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    sizes = {
        "d_model": 32,
        "encoder_ffn_dim": 16,
        "decoder_ffn_dim": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, num_queries=30, id2label=LABELS, dropout=0.0, init_std=0.5, **sizes
    )
    transformers.DetrForObjectDetection(config).save_pretrained(path)
    transformers.DetrImageProcessor().save_pretrained(path)
    return str(path)
