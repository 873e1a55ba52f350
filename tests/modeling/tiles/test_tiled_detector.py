import itertools
import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from tests.modeling.painted import Finder
from toolkit.annotations import geometry, rle
from toolkit.data import DatasetMapper
from toolkit.data import transforms as T
from toolkit.evaluation.coco_evaluation import instances_to_coco_json
from toolkit.modeling.tiles import TiledDetector
from toolkit.modeling.tiles.detector import tile_windows
from toolkit.modeling.tiles.masks import EncodedMasks, Patch
from toolkit.modeling.tiles.merging import merge_detections
from toolkit.structures import RotatedBoxes, pairwise_iou_rotated


def scene(seed, shape="rectangle"):
    """Objects of up to a tile and a half, which do not touch. Each is brightest in one pixel."""
    rng, image = np.random.default_rng(seed), np.zeros((3, 200, 300), np.uint8)
    for top in (0, 100):
        for left in (0, 100, 200):
            for plane in image:
                x, y, w, h = *rng.integers(1, 20, 2), *rng.integers(4, 78, 2)
                getattr(ImageDraw.Draw(cell := Image.new("L", (100, 100))), shape)([x, y, x + w, y + h], 200)
                plane[top : top + 100, left : left + 100] = cell
                plane[top + y + h // 2, left + x + w // 2] = 255
    return {"image": torch.from_numpy(image), "height": 200, "width": 300}


def in_order(found):
    brightest = found.pred_keypoints[:, 0]
    return found[(found.pred_classes * 1e6 + brightest[:, 0] * 1e3 + brightest[:, 1]).double().argsort()]


@pytest.mark.parametrize("whole_image", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_tiles_give_what_the_model_finds_in_one_piece(seed, whole_image):
    sample, model = scene(seed, "ellipse"), Finder()
    [output] = TiledDetector(model, 50, whole_image=whole_image).eval()([sample])
    found, expected = in_order(output["instances"]), in_order(model.find(sample))
    assert max(model.batches) == 4
    assert found.pred_boxes.tensor.equal(expected.pred_boxes.tensor)
    assert found.pred_masks.decode().equal(expected.pred_masks)
    assert found.pred_keypoints[:, 0].equal(expected.pred_keypoints[:, 0])
    masks = [[one["segmentation"] for one in instances_to_coco_json(each, 1)] for each in (found, expected)]
    assert masks[0] == masks[1]


def test_rotated_pieces_are_joined():
    sample, model = scene(0), Finder(rotated=True)
    [output] = TiledDetector(model, 50, whole_image=False).eval()([sample])
    found, expected = (
        in_order(each).pred_boxes.tensor.numpy() for each in (output["instances"], model.find(sample))
    )
    np.testing.assert_allclose(geometry.upright_bounds(found), geometry.upright_bounds(expected), atol=1e-3)


def test_shrunken_views_are_scaled_back():
    sample = scene(1)
    mapper = DatasetMapper(False, augmentations=[T.ResizeShortestEdge(100)], image_format="RGB")
    [output] = TiledDetector(Finder(), 50, mapper=mapper).eval()([sample])
    found, expected = output["instances"], Finder().find(sample)
    assert len(found) == len(expected)
    distances = torch.cdist(expected.pred_boxes.tensor, found.pred_boxes.tensor, torch.inf)
    assert distances.amin(1).max() <= 2
    np.testing.assert_allclose(rle.to_bbox([*found.pred_masks])[:, :2], found.pred_boxes.tensor[:, :2])


def test_an_empty_image_has_no_objects():
    [output] = TiledDetector(Finder(), 20).eval()([{"image": torch.zeros(3, 30, 50)}])
    assert output["instances"].pred_masks.decode().shape == (0, 30, 50)
    assert instances_to_coco_json(output["instances"], 1) == []


def test_an_object_within_another_of_its_class_stays():
    boxes = np.array([[42, 10, 48, 40], [43, 12, 47, 20]] * 2, float)
    windows = np.array(tile_windows(50, 90, 50, 0.2))
    merged = merge_detections(boxes, np.ones(4), np.zeros(4, int), np.array([0, 0, 1, 1]), windows, 0.5)
    assert merged.boxes.tolist() == boxes[:2].tolist()


@pytest.mark.parametrize("share", [0, 0.5, 0.9, 1])
def test_patches_encode_as_whole_masks_do(share):
    mask = np.random.default_rng(0).random((5, 7)) < share
    [encoded] = EncodedMasks.join([[Patch.of(mask, (0, 0, 7, 5))]], (5, 7))
    assert encoded == rle.encode(mask)


def test_training_tiles_hold_an_object():
    image, boxes = np.zeros((40, 500, 3), np.uint8), np.array([[300.0, 10, 304, 14]])
    np.random.seed(0)
    crops = [T.RandomTile(64, 1, 0).get_transform(image, boxes) for _ in range(200)]
    assert {(crop.w, crop.h, crop.y0) for crop in crops} == {(64, 40, 0)}
    assert {crop.x0 for crop in crops} <= set(range(239, 303))
    assert len({crop.x0 for crop in crops}) > 40


class TurnedFinder(Finder):
    """It reads an object's angle from its brightness, and fits a box at that angle around what it sees."""

    def find(self, sample):
        found, boxes = super().find(sample), []
        for mask, channel in zip(found.pred_masks, found.pred_classes, strict=True):
            angle = (sample["image"][channel][mask][0].item() - 150) * 2
            sin, cos = np.sin(np.radians(angle)), np.cos(np.radians(angle))
            axes = np.array([[cos, -sin], [sin, cos]])
            points = (mask.nonzero().flip(1).numpy() + 0.5) @ axes.T
            boxes.append([*(points.min(0) + points.max(0)) / 2 @ axes, *np.ptp(points, axis=0) + 1, angle])
        found.pred_boxes = RotatedBoxes(torch.tensor(boxes))
        return found


@pytest.mark.parametrize("whole_image", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_boxes_at_any_angle_are_joined_across_seams(seed, whole_image):
    rng, planes, truth = np.random.default_rng(seed), [Image.new("L", (480, 320)) for _ in range(3)], []
    for plane, x, y in itertools.product(planes, (80, 240, 400), (80, 240)):
        truth.append(rng.uniform([x - 9, y - 9, 30, 12, -90], [x + 9, y + 9, 130, 40, 90]))
        corners = geometry.rotated_box_corners(truth[-1][None]) - 0.5
        ImageDraw.Draw(plane).polygon(corners.round().ravel().tolist(), 150 + round(truth[-1][4] / 2))
    sample = {"image": torch.from_numpy(np.stack(planes)), "height": 320, "width": 480}
    [output] = TiledDetector(TurnedFinder(), 80, whole_image=whole_image).eval()([sample])
    found, expected = output["instances"], TurnedFinder().find(sample)
    assert len(found) == len(expected) == len(truth)
    assert pairwise_iou_rotated(expected.pred_boxes, found.pred_boxes).amax(1).min() > 0.9


@pytest.mark.parametrize("window", [(3, 2, 33, 19), (0, 0, 40, 20), (1, 1, 5, 4)])
def test_stretched_patches_encode_as_stretched_masks_do(window):
    mask, whole = np.random.default_rng(0).random((7, 9)) < 0.6, np.zeros((20, 40), bool)
    mask[0], mask[:, :2] = False, False
    x1, y1, x2, y2 = window
    rows, columns = ((np.arange(n) * 2 + 1) * m // (2 * n) for n, m in ((y2 - y1, 7), (x2 - x1, 9)))
    whole[y1:y2, x1:x2] = mask[rows][:, columns]
    [encoded] = EncodedMasks.join([[Patch.of(mask, window)]], whole.shape)
    assert encoded == rle.encode(whole)


def test_a_large_mask_takes_the_room_of_its_outline():
    tracemalloc.start()
    masks = EncodedMasks.join([[Patch.of(np.ones((90, 90), bool), (0, 1, 9000, 9000))]], (9000, 9000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rle.area(masks.rles).tolist() == [9000 * 8999]
    assert peak < 5e6
