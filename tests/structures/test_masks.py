import pickle

import numpy as np
import pytest
import torch
from pycocotools import mask as coco

from toolkit.layers import ROIAlign
from toolkit.structures import BitMasks, Boxes, PolygonMasks, ROIMasks, polygons_to_bitmask
from toolkit.structures.masks import polygon_area, rasterize_polygons_within_box
from toolkit.utils.errors import InputError

SQUARE, TRIANGLE = [1, 1, 5, 1, 5, 5, 1, 5], [6, 0, 6, 4, 9, 0]


def random_objects(count=12):
    rng = np.random.default_rng(0)
    return [[rng.uniform(-5, 60, 2 * rng.integers(3, 9)) for _ in range(1 + i % 3)] for i in range(count)]


def coco_mask(rings, height, width):
    return coco.decode(coco.merge(coco.frPyObjects([ring.tolist() for ring in rings], height, width))) > 0


def test_polygon_measures_with_an_object_that_has_none():
    masks = PolygonMasks([[SQUARE, torch.tensor(TRIANGLE)], [], [np.array(TRIANGLE)], []])
    assert masks.area().tolist() == [22, 0, 6, 0]
    assert masks.nonempty().tolist() == [True, False, True, False]
    assert masks.get_bounding_boxes().tensor.tolist() == [[1, 0, 9, 5], [0] * 4, [6, 0, 9, 4], [0] * 4]
    assert polygon_area(np.array([0, 4, 0]), np.array([0, 0, 3])) == 6


def test_no_polygons_at_all():
    masks = pickle.loads(pickle.dumps(PolygonMasks([])))
    assert masks.polygons == [] and len(masks.area()) == len(masks.get_bounding_boxes()) == 0
    assert masks.crop_and_resize(torch.zeros(0, 4), 7).shape == (0, 7, 7)
    bits = BitMasks.from_polygon_masks(masks, 4, 5)
    assert bits.image_size == (4, 5) and len(bits.nonempty()) == len(bits.get_bounding_boxes()) == 0
    assert bits.crop_and_resize(torch.zeros(0, 4), 7).shape == (0, 7, 7)


def test_edits_of_the_polygon_list_take_effect_and_spare_the_input():
    given = np.array(SQUARE, float)
    masks = pickle.loads(pickle.dumps(PolygonMasks([[given], []])))
    masks.polygons[0][0] *= 2
    masks.polygons[1].append(np.array(TRIANGLE, float))
    assert pickle.loads(pickle.dumps(masks)).area().tolist() == [64, 6]
    masks.polygons = masks.polygons[1:]
    assert masks.area().tolist() == [6]
    assert given.tolist() == SQUARE


@pytest.mark.parametrize("polygons", [[[SQUARE], [[1, 2, 3, 4]]], [[SQUARE], [SQUARE[:7]]], [[SQUARE], {}]])
def test_broken_polygons_name_their_object(polygons):
    with pytest.raises(InputError, match="object 1"):
        PolygonMasks(polygons)


def test_rasterising_equals_pycocotools():
    objects = random_objects()
    expected = np.stack([coco_mask(rings, 40, 50) for rings in objects])
    np.testing.assert_array_equal(BitMasks.from_polygon_masks(objects, 40, 50).tensor, expected)
    np.testing.assert_array_equal(polygons_to_bitmask(objects[2], 40, 50), expected[2])


def test_polygon_crops_equal_pycocotools():
    objects = random_objects()
    boxes = np.sort(np.random.default_rng(1).uniform(0, 50, (len(objects), 2, 2)), 1)
    crops = PolygonMasks(objects).crop_and_resize(torch.tensor(boxes).flatten(1), 14)
    for rings, (low, high), crop in zip(objects, boxes, crops, strict=True):
        moved = [((ring.reshape(-1, 2) - low) * (14 / (high - low))).ravel() for ring in rings]
        np.testing.assert_array_equal(crop, coco_mask(moved, 14, 14))
    assert rasterize_polygons_within_box(objects[0], boxes[0].ravel(), 14).equal(crops[0])


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.transpose(1, 2), lambda t: t[:, ::2, 1::3]])
def test_bitmask_boxes_are_tight(view):
    pixels = view(torch.rand(30, 23, 150, generator=torch.Generator().manual_seed(0)) < 0.0008)
    masks = BitMasks(pixels)
    assert masks.nonempty().equal(pixels.flatten(1).any(1)) and not masks.nonempty().all()
    for mask, box in zip(masks, masks.get_bounding_boxes(), strict=True):
        y, x = mask.nonzero().T.tolist()
        assert box.tolist() == ([min(x), min(y), max(x) + 1, max(y) + 1] if x else [0] * 4)


def test_bitmask_crops_are_roi_align_thresholded():
    masks = BitMasks.from_polygon_masks(random_objects(), 40, 50)
    boxes = torch.tensor(np.sort(np.random.default_rng(2).uniform(-8, 58, (12, 2, 2)), 1)).flatten(1).float()
    rois = torch.cat((torch.arange(12)[:, None], boxes), 1)
    expected = ROIAlign((7, 7), 1.0, 0, aligned=True)(masks.tensor[:, None].float(), rois)[:, 0] >= 0.5
    assert masks.crop_and_resize(boxes, 7).equal(expected)


def test_roi_masks_fill_their_boxes():
    boxes = Boxes([[1, 2, 5, 6], [0, 0, 3, 8]])
    masks = ROIMasks(torch.ones(2, 6, 6))
    assert masks.to_bitmasks(boxes, 8, 9).get_bounding_boxes().tensor.equal(boxes.tensor)
    assert BitMasks.from_roi_masks(masks[1], 8, 9, boxes[1].tensor).tensor.sum() == 24
