import copy

import pytest
import torch
from torch import nn

from toolkit.modeling.adapters import TorchvisionDetector

detection = pytest.importorskip("torchvision.models.detection")

KINDS = ["FasterRCNN", "MaskRCNN", "KeypointRCNN", "RetinaNet", "FCOS"]


def small(kind):
    """A real detector of `kind` on a one-layer backbone, whose own resizing leaves 64-pixel images alone."""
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


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_predictions_are_the_models_own_at_the_original_size(kind, samples):
    network = small(kind).eval()
    batch = samples(is_train=False)[:1]
    [own] = copy.deepcopy(network)([batch[0]["image"].flip(0) / 255])
    [output] = TorchvisionDetector(network).eval()(batch)
    found, kept = output["instances"], own["labels"] > 0
    assert kept.any()
    assert found.image_size == (128, 160)
    assert found.pred_classes.tolist() == (own["labels"][kept] - 1).tolist()
    torch.testing.assert_close(found.pred_boxes.tensor, own["boxes"][kept] * 2)
    torch.testing.assert_close(found.scores, own["scores"][kept])
    if kind == "MaskRCNN":
        assert (found.pred_masks.shape, found.pred_masks.dtype) == ((3, 128, 160), torch.bool)
    if kind == "KeypointRCNN":
        torch.testing.assert_close(found.pred_keypoints[..., :2], own["keypoints"][..., :2] * 2)


@pytest.mark.parametrize("kind", KINDS)
def test_training_with_and_without_objects(kind, samples):
    model = TorchvisionDetector(small(kind))
    batch = samples(use_instance_mask=True, use_keypoint=True)
    batch[1]["instances"] = batch[1]["instances"][:0]
    batch[1]["instances"].remove("gt_masks")
    batch[1]["instances"].remove("gt_keypoints")
    losses = model(batch)
    assert ("loss_mask" in losses, "loss_keypoint" in losses) == (kind == "MaskRCNN", kind == "KeypointRCNN")
    sum(losses.values()).backward()
    assert 0 < model.network.backbone.weight.grad.abs().sum() < float("inf")


def test_missing_masks_and_unknown_names_are_explained(shapes, samples):
    with pytest.raises(ValueError, match="use_instance_mask=True"):
        TorchvisionDetector(small("MaskRCNN"))(samples())
    with pytest.raises(KeyError, match="fcos_resnet50_fpn"):
        TorchvisionDetector("fcos_resnet50", shapes)
    with pytest.raises(ValueError, match=r"'ellipse'.*weights=None"):
        TorchvisionDetector("fcos_resnet50_fpn", shapes, weights="DEFAULT")
