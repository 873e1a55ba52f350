import tracemalloc

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from toolkit.annotations import rle
from toolkit.data import DatasetMapper, MapDataset
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.structures import BoxMode

SIDE, CROP, COUNT = 800, 200, 256


def crowded(as_rle):
    """A record with small triangles in a grid."""
    annotations = []
    for i in range(COUNT):
        y, x = (50 * at + 5 for at in divmod(i, 16))
        mask = [[x, y, x + 30, y, x, y + 30]]
        mask = rle.from_polygons(mask, SIDE, SIDE) if as_rle else mask
        annotations.append(
            {"bbox": [x, y, 30, 30], "bbox_mode": BoxMode.XYWH_ABS, "category_id": i, "segmentation": mask}
        )
    return {"image": np.zeros((SIDE, SIDE, 3), np.uint8), "annotations": annotations}


crop = T.RandomCrop("absolute", (CROP, CROP))
RECIPES = {
    "crop": [crop],
    "jitter": [T.RandomFlip(1.0), T.ResizeScale(1.2, 1.2, SIDE, SIDE), T.FixedSizeCrop((CROP, CROP))],
    "rotation": [T.RandomRotation(30), crop],
    "crop and pad": [crop, T.FixedSizeCrop((CROP + 9, CROP + 9))],
    "mosaic": [T.Mosaic(SIDE), T.RandomAffine(scale=(1, 1), size=CROP)],
    "copy-paste": [T.CopyPaste(0.2, augmentations=[T.RandomFlip(1.0)]), crop],
    "torchvision": [crop, v2.RandomHorizontalFlip(1.0)],
}


def mapped(record, augmentations, kind=DatasetMapper, **options):
    mapper = kind(
        True,
        augmentations=augmentations,
        image_format="RGB",
        use_instance_mask=True,
        instance_mask_format="bitmask",
        **options,
    )
    np.random.seed(0)
    return MapDataset([record], mapper)[0]["instances"]


@pytest.mark.parametrize(
    ("recipe", "as_rle", "share"),
    [*((recipe, True, 0) for recipe in RECIPES), ("copy-paste", False, 0), ("crop and pad", True, 0.5)],
)
def test_memory_follows_the_masks_that_are_kept(recipe, as_rle, share):
    record = crowded(as_rle)
    mapped(record | {"annotations": record["annotations"][:20]}, RECIPES[recipe])  # Imports take memory too.
    check_memory(record, RECIPES[recipe], min_visible_share=share)


def test_memory_follows_the_panoptic_segments_that_are_kept(tmp_path):
    ids = np.zeros((SIDE, SIDE, 3), np.uint8)
    ids[..., 0] = np.arange(COUNT).reshape(16, 16).repeat(50, 0).repeat(50, 1)
    Image.fromarray(ids).save(path := tmp_path / "segments.png")
    segments = [{"id": i, "category_id": i} for i in range(1, COUNT)]
    check_memory(
        {"image": ids, "pan_seg_file_name": path, "segments_info": segments}, [crop], use_panoptic=True
    )


def test_memory_follows_the_masks_that_are_kept_in_a_mapper_of_one_s_own():
    transform, size = T.CropTransform(0, 0, CROP, CROP), (CROP, CROP)
    annotations = crowded(as_rle=True)["annotations"]
    tracemalloc.start()
    try:
        moved = [utils.transform_instance_annotations(each, transform, size) for each in annotations]
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < COUNT * CROP**2 / 4
    assert len(utils.filter_empty_instances(utils.annotations_to_instances(moved, size, "bitmask"))) == 16
    moved[-1]["segmentation"][0, 0] = 1
    assert not moved[-2]["segmentation"].any()


def check_memory(record, augmentations, **options):
    tracemalloc.start()
    try:
        instances = mapped(record, augmentations, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 4 < len(instances) < COUNT / 4
    assert peak < COUNT * SIDE**2 / 6


@pytest.mark.parametrize("recipe", ["crop", "jitter", "rotation", "crop and pad"])
def test_masks_that_wait_equal_those_that_take_each_step(recipe):
    record = crowded(as_rle=True)
    instances = mapped(record, RECIPES[recipe])
    np.random.seed(0)
    _, transforms = T.apply_augmentations(RECIPES[recipe], record["image"])
    for category, mask in zip(instances.gt_classes, instances.gt_masks, strict=True):
        pixels = rle.decode(record["annotations"][category]["segmentation"])
        np.testing.assert_array_equal(mask, transforms.apply_segmentation(pixels) == 1)


def test_overrides_get_dicts_with_dense_masks():
    class Checking(DatasetMapper):
        def build_instances(self, annotations, image_shape):
            assert type(annotations) is list and annotations[0]["segmentation"].shape == image_shape
            return utils.annotations_to_instances(annotations, image_shape, "bitmask")

    record = crowded(as_rle=True)
    ours, theirs = mapped(record, [crop]), mapped(record, [crop], Checking)
    assert torch.equal(ours.gt_masks.tensor, theirs.gt_masks.tensor)
    assert torch.equal(ours.gt_boxes.tensor, theirs.gt_boxes.tensor)
