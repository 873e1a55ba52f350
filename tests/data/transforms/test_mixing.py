import itertools

import numpy as np
import pytest
import torch
from PIL import Image

from toolkit.data import DatasetMapper, MapDataset
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.structures import BitMasks, BoxMode
from toolkit.utils.errors import InputError


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """Black images with two rectangles each, whose grey level and label are ten times their class."""
    folder, rng, made = tmp_path_factory.mktemp("mixing"), np.random.default_rng(0), []
    for i in range(5):
        image, annotations = np.zeros((rng.integers(70, 100), rng.integers(100, 130)), np.uint8), []
        for category, left in ((2 * i + 1, 0), (2 * i + 2, 50)):
            x, y, w, h = (rng.integers(2, 12, 4) + np.array((left, 10, 20, 30))).tolist()
            image[y : y + h, x : x + w] = 10 * category
            annotations.append(rectangle(x, y, w, h, category))
        Image.fromarray(image).save(path := folder / f"{i}.png")
        made.append({"file_name": path, "sem_seg_file_name": path, "annotations": annotations})
    return made


def rectangle(x, y, w, h, category):
    return {
        "bbox": [x, y, w, h],
        "bbox_mode": BoxMode.XYWH_ABS,
        "category_id": category,
        "segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]],
        "keypoints": [x + w / 2, y + h / 2, 2],
    }


def samples(records, augs, count=12, **options):
    mapper = DatasetMapper(
        True, augmentations=augs, image_format="RGB", keypoint_hflip_indices=[0], **options
    )
    np.random.seed(0)
    return [MapDataset(records, mapper)[i % len(records)] for i in range(count)]


def core(mask):
    """The pixels that are at least two away from the mask's edge."""
    return torch.nn.functional.avg_pool2d(mask[None].float(), 5, 1, 2)[0] == 1


RECIPES = {
    "mosaic": [T.Mosaic(96, augmentations=[T.RandomFlip()]), T.RandomFlip()],
    "mosaic and affine": [T.Mosaic((80, 112)), T.RandomAffine(20, size=112)],
    "copy-paste": [T.RandomFlip(), T.CopyPaste(0.8, augmentations=[T.RandomFlip()]), T.Resize(128)],
    "copy-paste of mosaics": [T.Mosaic(64), T.CopyPaste(augmentations=[T.Mosaic(64)])],
}


@pytest.mark.parametrize("mask_format", ["polygon", "bitmask"])
@pytest.mark.parametrize("recipe", RECIPES)
def test_every_object_is_annotated_where_its_pixels_are(records, recipe, mask_format):
    options = {"use_instance_mask": True, "use_keypoint": True, "instance_mask_format": mask_format}
    mixed = samples(records, RECIPES[recipe], **options)
    assert max(len(sample["instances"]) for sample in mixed) > 2
    for sample in mixed:
        instances, grey, labels = sample["instances"], sample["image"][0], sample["sem_seg"]
        masks = instances.gt_masks
        if mask_format == "polygon":
            masks = BitMasks.from_polygon_masks(masks, *grey.shape)
        for mask, category, box in zip(masks, instances.gt_classes, instances.gt_boxes, strict=True):
            assert (grey[core(mask)] == 10 * category).all() and (labels[core(mask)] == 10 * category).all()
            x1, y1, x2, y2 = (box + torch.tensor([-1, -1, 2, 2])).clamp(min=0).int()
            assert mask[y1:y2, x1:x2].sum() == mask.sum()
        assert not (core((labels > 0) & (labels < 255)) & ~masks.tensor.any(0)).any()
        for (x, y, visibility), category in zip(
            instances.gt_keypoints.tensor[:, 0], instances.gt_classes, strict=True
        ):
            near = labels[max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2]
            assert visibility < 2 or (near == 10 * category).any()


def test_the_same_seed_draws_the_same_samples(records):
    augs = [T.Mosaic(48), T.MixUp(augmentations=[T.Mosaic(48)]), T.CopyPaste(), T.RandomHSV()]
    for first, second in zip(samples(records, augs, 3), samples(records, augs, 3), strict=True):
        assert first["image"].equal(second["image"])
        assert first["instances"].gt_boxes.tensor.equal(second["instances"].gt_boxes.tensor)
        assert set(first["instances"].get_fields()) == {"gt_boxes", "gt_classes"}


@pytest.mark.parametrize(
    "interp", [Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC]
)
def test_a_warp_gets_all_that_it_reads_of_a_mosaic(interp):
    np.random.seed(0)
    images = [np.random.randint(0, 256, (*np.random.randint(9, 60, 2), 3), np.uint8) for _ in range(9)]
    others = itertools.cycle(T.Sample(image, []) for image in images)
    for degrees, image in zip([0, 40] * 18, itertools.cycle(images)):
        affine = T.RandomAffine(degrees, 0.9, (0.3, 3), degrees / 4, size=(30, 40), interp=interp)
        aug_input = T.AugInput(image, draw_sample=lambda: next(others))
        transforms = aug_input.apply_augmentations([T.Mosaic(48, (0, 2)), affine])
        np.testing.assert_array_equal(aug_input.image, transforms.apply_image(image))


def test_the_padding_of_a_mosaic(records):
    for sample in samples(records, [T.Mosaic(64), T.RandomFlip()], 4, use_padding_mask=True):
        assert sample["padding_mask"].equal(sample["sem_seg"] == 255) and sample["padding_mask"].any()


def test_rotated_boxes_in_a_mosaic(records):
    for sample in samples(records, [T.Mosaic(96), T.RandomAffine(45)], 4, use_rotated_boxes=True):
        for (x, y, *_), category in zip(
            sample["instances"].gt_boxes, sample["instances"].gt_classes, strict=True
        ):
            assert (
                sample["sem_seg"][max(int(y) - 1, 0) : int(y) + 2, max(int(x) - 1, 0) : int(x) + 2]
                == 10 * category
            ).any()


def mix(aug, own, others):
    other = T.Sample(np.full((40, 40, 3), 200, np.uint8), others)
    aug_input = T.AugInput(np.zeros((40, 40, 3), np.uint8), draw_sample=lambda: other)
    transform = aug(aug_input)
    return aug_input.image, utils.transform_annotations(own, transform, (40, 40)), transform


def test_mixup_blends_and_keeps_all_objects():
    own = rectangle(1, 1, 9, 9, 0)
    image, annotations, transform = mix(T.MixUp(), [own], [rectangle(5, 5, 9, 9, 1)])
    assert abs(image - 200 * (1 - transform.weight)).max() < 1
    assert [each["bbox"].tolist() for each in annotations] == [[1, 1, 10, 10], [5, 5, 14, 14]]
    with pytest.raises(InputError, match="transform_annotations"):
        utils.transform_instance_annotations(own, transform, (40, 40))


@pytest.mark.parametrize("as_array", [False, True])
def test_copy_paste_cuts_holes_shrinks_boxes_and_drops_what_is_covered(as_array):
    own = [rectangle(0, 0, 40, 40, 0), rectangle(12, 12, 4, 4, 1), rectangle(15, 10, 20, 10, 2)]
    pasted = rectangle(10, 10, 12, 12, 3)
    if as_array:
        pasted["segmentation"] = utils.polygons_to_bitmask(pasted["segmentation"], 40, 40)
    image, annotations, _ = mix(T.CopyPaste(1.0), own, [pasted])
    instances = utils.annotations_to_instances(annotations, (40, 40), "bitmask")
    assert instances.gt_classes.tolist() == [0, 2, 3]
    np.testing.assert_array_equal(instances.gt_masks.tensor[0], image[..., 0] == 0)
    assert instances.gt_boxes.tensor.tolist() == [[0, 0, 40, 40], [22, 10, 35, 20], [10, 10, 22, 22]]
    assert instances.gt_keypoints.tensor[:, 0, 2].tolist() == [1, 2, 2]


def test_copy_paste_needs_masks():
    with pytest.raises(InputError, match="only boxes"):
        mix(T.CopyPaste(), [], [{"bbox": [1, 1, 5, 5], "bbox_mode": BoxMode.XYXY_ABS}])
