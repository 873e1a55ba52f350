"""Structures and the building blocks of detectors give on a device what they give on the CPU."""

import pytest
import torch
import torch.nn.functional as F

from tests.layers.helpers import rotated_boxes, upright_boxes
from toolkit.modeling import detector_postprocess
from toolkit.modeling.anchor_generator import DefaultAnchorGenerator
from toolkit.modeling.box_regression import Box2BoxTransform
from toolkit.modeling.matcher import Matcher
from toolkit.modeling.poolers import ROIPooler
from toolkit.modeling.postprocessing import sem_seg_postprocess
from toolkit.modeling.roi_heads.fast_rcnn import fast_rcnn_inference_single_image
from toolkit.modeling.sampling import subsample_labels
from toolkit.structures import (
    BitMasks,
    Boxes,
    ImageList,
    Instances,
    Keypoints,
    PolygonMasks,
    RotatedBoxes,
    heatmaps_to_keypoints,
    pairwise_iou,
)

SIZE = (48, 64)


def masks(boxes, maps):
    outlines = PolygonMasks([[box[[0, 1, 2, 1, 2, 3]].tolist()] for box in boxes])
    filled = BitMasks.from_polygon_masks(outlines, *SIZE).to(boxes.device)
    found = Instances(SIZE, filled=filled, outlines=outlines, names=[*"abcdef"])[filled.nonempty()]
    crops = [each.crop_and_resize(boxes + 0.3, 5) for each in (found.filled, found.outlines)]
    return found.filled.get_bounding_boxes().tensor, *crops


def keypoints(boxes, maps):
    found = heatmaps_to_keypoints(maps[:6, None].expand(-1, 2, -1, -1), boxes)
    return found, *Keypoints(F.pad(found[..., :2], (0, 1), value=2)).to_heatmap(boxes, 7)


def rotated(boxes, maps):
    turned = RotatedBoxes(rotated_boxes(6, 40, 20)).to(boxes.device)
    turned.scale(2, 0.5)
    turned.clip(SIZE, 180)
    return turned.tensor, turned.inside_box(SIZE)


def images(boxes, maps):
    padded = ImageList.from_tensors([maps[:3], maps[3:6, :5, :9]], 8, pad_value=-1)
    return padded.tensor, sem_seg_postprocess(padded.tensor[1], (5, 9), 11, 13)


def matching(boxes, maps):
    [anchors] = DefaultAnchorGenerator(sizes=[12], aspect_ratios=[0.5, 2], strides=[4])([maps])
    qualities = pairwise_iou(Boxes(boxes), anchors)
    matches, labels = Matcher([0.2, 0.4], [0, -1, 1], True)(qualities)
    positives = subsample_labels(labels, len(labels), 1, 0)[0].sort().values
    return labels, Box2BoxTransform([1, 1, 2, 2]).get_deltas(anchors.tensor, boxes[matches])[positives]


def detection(boxes, maps):
    pooler = ROIPooler(3, [1 / 4, 1 / 8], 2, "ROIAlignV2", canonical_box_size=12, canonical_level=3)
    pooled = pooler([maps[None], maps[None, :, ::2, ::2]], [Boxes(boxes)])
    found, rows = fast_rcnn_inference_single_image(boxes, pooled[:, :3, 0, 0].softmax(1), SIZE, 0.1, 0.3, 5)
    found.pred_masks = pooled[rows, :1].sigmoid()
    found = detector_postprocess(found, 24, 32)
    return pooled, found.pred_boxes.tensor, found.pred_classes, found.pred_masks


@pytest.mark.parametrize("work", [masks, keypoints, rotated, images, matching, detection])
def test_results_are_those_of_the_cpu(device, work):
    def on(place):
        torch.manual_seed(0)
        return work((upright_boxes(6, 25, 20) + 10).to(place), torch.randn(8, 12, 16).to(place))

    for found, wanted in zip(on(device), on("cpu"), strict=True):
        assert found.device.type == device and found.numel()
        torch.testing.assert_close(found.cpu(), wanted, rtol=1e-4, atol=1e-4)
