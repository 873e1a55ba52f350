"""Real albumentations and torchvision pipelines in a mapper. The painted pixels are the reference."""

import os
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from toolkit.config import LazyCall as L
from toolkit.config import instantiate
from toolkit.data import DatasetMapper, MapDataset, build_detection_train_loader
from toolkit.data import transforms as T
from toolkit.structures import BitMasks, BoxMode
from toolkit.utils.errors import InputError
from toolkit.utils.seeding import seed_all_rng

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A
from albumentations.pytorch import ToTensorV2


@pytest.fixture
def record(tmp_path):
    """A red object with a green left eye and a blue right one, on grey."""
    image = np.full((80, 100, 3), 60, np.uint8)
    image[20:60, 20:70] = (255, 0, 0)
    image[26:35, 26:35, 1] = image[26:35, 56:65, 2] = 255
    Image.fromarray(image).save(tmp_path / "image.png")
    Image.fromarray((image[..., 0] == 255).astype(np.uint8)).save(tmp_path / "labels.png")
    face = {"bbox": [20, 20, 70, 60], "bbox_mode": BoxMode.XYXY_ABS, "category_id": 3}
    face["segmentation"] = [[20, 20, 70, 20, 70, 60, 20, 60]]
    face["keypoints"] = [30.5, 30.5, 2, 60.5, 30.5, 2, 45.5, 50.5, 1]
    files = {"file_name": str(tmp_path / "image.png"), "sem_seg_file_name": str(tmp_path / "labels.png")}
    return {**files, "annotations": [face]}


def mapper(augmentations, **options):
    options = {
        "image_format": "RGB",
        "keypoint_hflip_indices": [1, 0, 2],
        "use_instance_mask": True,
    } | options
    return DatasetMapper(True, augmentations=augmentations, use_keypoint=True, **options)


def flat(sample):
    truth = sample["instances"]
    masks = truth.gt_masks
    masks = masks if isinstance(masks, BitMasks) else BitMasks.from_polygon_masks(masks, *truth.image_size)
    return sample["image"], sample["sem_seg"], truth.gt_boxes.tensor, masks.tensor, truth.gt_keypoints.tensor


CUT = [T.CropTransform(0, 0, 50, 80, 100, 80), T.PadTransform(0, 0, 50, 0, seg_pad_value=255)]


@pytest.mark.parametrize("mask_format", ["polygon", "bitmask"])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ([A.HorizontalFlip(p=1)], [T.RandomFlip(1)]),
        (v2.RandomHorizontalFlip(1), [T.RandomFlip(1)]),
        (v2.Compose([v2.RandomVerticalFlip(1), v2.ToPureTensor()]), [T.VFlipTransform(80)]),
        ([A.VerticalFlip(p=1), v2.RandomHorizontalFlip(1)], [T.RandomFlip(1), T.VFlipTransform(80)]),
        (A.Compose([A.Crop(0, 0, 50, 80), A.Pad((0, 0, 50, 0)), ToTensorV2(transpose_mask=True)]), CUT),
        ([CUT[0], v2.Pad([0, 0, 50, 0]), v2.ToPILImage()], CUT),
        ([A.Crop(0, 0, 50, 80), CUT[1]], CUT),
        (v2.Compose([v2.ConvertBoundingBoxFormat("CXCYWH"), v2.ToPureTensor()]), []),
    ],
)
def test_equal_to_our_own_transforms(record, theirs, ours, mask_format):
    options = {"instance_mask_format": mask_format, "use_padding_mask": True}
    got, expected = (mapper(steps, **options)(record) for steps in (theirs, ours))
    torch.testing.assert_close(flat(got), flat(expected), atol=1e-3, rtol=0)
    assert torch.equal(got["padding_mask"], expected["padding_mask"])


@pytest.mark.parametrize(
    "steps",
    [
        A.Compose(
            [A.D4(), A.Affine(scale=(0.7, 1.3), rotate=(-40, 40), p=1)], A.BboxParams("yolo", ["names"])
        ),
        [A.HorizontalFlip(), A.Perspective(p=1), A.Resize(200, 230)],
        [A.OneOf([A.ElasticTransform(30, 8), A.GridDistortion()], p=1), A.Transpose()],
        [T.Mosaic(96), A.Compose([A.HorizontalFlip(), A.RandomSizedBBoxSafeCrop(180, 180)]), T.RandomFlip()],
        [T.Mosaic(96, augmentations=v2.RandomHorizontalFlip()), v2.RandomVerticalFlip()],
        v2.Compose([v2.RandomZoomOut(side_range=(1, 1.5)), v2.RandomIoUCrop(), v2.SanitizeBoundingBoxes()]),
        [v2.RandomHorizontalFlip(), v2.RandomRotation(60, expand=True), v2.Resize(150)],
    ],
)
def test_annotations_stay_on_their_pixels(record, steps):
    dataset, eyes = MapDataset([record], mapper(steps)), 0
    for seed in range(6):
        seed_all_rng(seed)
        image, labels, boxes, masks, poses = flat(dataset[0])
        red = image[0] > 158
        for drawn in (masks.any(0), labels == 1):
            assert (drawn ^ red).sum() <= 0.12 * red.sum()
        assert (BitMasks(masks).get_bounding_boxes().tensor - boxes).mul(
            torch.tensor([1, 1, -1, -1])
        ).min() > -5
        for pose in poses:
            for x, y, _ in pose[:2][pose[:2, 2] > 0].long():
                eyes += 1
                assert image[1:, y, x].max() > 128
            if pose[:, 2].all():
                # The first eye is on the same hand as before, whichever colour it has.
                assert torch.det(pose[1:, :2] - pose[0, :2]) > 0
    assert eyes >= 6


def test_a_reflected_object_is_one_of_its_own(record):
    *_, boxes, masks, poses = flat(mapper([A.Pad((0, 0, 100, 0), border_mode=2)])(record))
    assert sorted(boxes[:, 0].round().tolist()) == [20, 130] and masks.sum((1, 2)).tolist() == [2000, 2000]
    assert sorted(poses[:, 0, 0].round(decimals=1).tolist()) == [30.5, 139.5]


def test_the_libraries_filters_hold(record):
    crop = A.Crop(0, 0, 30, 80)
    assert len(mapper([crop])(record)["instances"]) == 1
    strict = A.Compose([crop], A.BboxParams("coco", ["labels"], min_visibility=0.3))
    for steps in (strict, v2.SanitizeBoundingBoxes(min_size=45)):
        assert len(mapper(steps)(record)["instances"]) == 0
        assert len(mapper(steps)(record | {"annotations": []})["instances"]) == 0


def test_sanitizing_as_many_boxes_as_the_image_has_rows(record):
    [face] = record["annotations"]
    record["annotations"] = [face] * 79 + [face | {"bbox": [20, 20, 25, 25]}]
    sample = mapper(v2.SanitizeBoundingBoxes(min_size=10))(record)
    assert len(sample["instances"]) == 79 and sample["sem_seg"].shape == (80, 100)


def test_colours_are_given_as_rgb_and_leave_polygons_alone(record):
    expected = A.Normalize()(image=np.asarray(Image.open(record["file_name"])))["image"]
    sample = mapper([A.Normalize()], image_format="BGR")(record)
    assert np.allclose(sample["image"].flip(0).permute(1, 2, 0), expected)
    assert sample["instances"].gt_masks.polygons[0][0].tolist() == record["annotations"][0]["segmentation"][0]
    test = DatasetMapper(False, augmentations=[A.Resize(8, 9), v2.Resize((4, 5))], image_format="L")
    assert test(record)["image"].shape == (1, 4, 5)


def test_workers_do_not_change_the_samples(record):
    steps = [A.Compose([A.Affine(rotate=(-30, 30), p=1), A.GaussNoise(p=1)], seed=1), v2.RandomCrop(60)]
    runs = []
    for workers in (0, 2):
        copied = pickle.loads(pickle.dumps(mapper(steps)))
        loader = build_detection_train_loader(
            [record], mapper=copied, total_batch_size=1, num_workers=workers, seed=4
        )
        runs.append([flat(batch[0]) for _, batch in zip(range(4), loader, strict=False)])
    torch.testing.assert_close(*runs, atol=0, rtol=0)
    assert len({sample[0].sum().item() for sample in runs[0]}) == 4


def test_a_lazy_config_builds_pipelines(record):
    steps = [
        L(A.Compose)(transforms=[L(A.HorizontalFlip)(p=1)]),
        L(v2.Compose)(transforms=[L(v2.Resize)(size=[40, 50])]),
    ]
    built = instantiate(L(DatasetMapper)(is_train=True, augmentations=steps, image_format="RGB"))
    assert built(record)["instances"].gt_boxes.tensor.round().tolist() == [[15, 10, 40, 30]]


def test_a_subclass_is_recognised_and_a_namesake_is_not(record):
    class Mine(A.HorizontalFlip):
        pass

    assert mapper([Mine(p=1)])(record)["instances"].gt_boxes.tensor[0, 0].round() == 30
    with pytest.raises(TypeError, match="neither"):
        mapper([type("Compose", (), {"__module__": "albumentations.core.composition"})()])


def test_what_cannot_be_followed_is_refused(record):
    with pytest.raises(InputError, match="keypoint_hflip_indices"):
        mapper([A.HorizontalFlip(p=1)], keypoint_hflip_indices=None)(record)
    with pytest.raises(InputError, match="rotated"):
        mapper([v2.RandomHorizontalFlip(1)], use_rotated_boxes=True)(record)


@pytest.mark.parametrize(
    "options",
    [{}, {"instance_mask_format": "bitmask"}, {"use_instance_mask": False}],
)
@pytest.mark.parametrize(
    ("steps", "share"),
    [
        (CUT, 0.6),
        (
            [
                T.Resize((40, 200)),
                T.CropTransform(0, 0, 100, 40),
                T.PadTransform(0, 0, 9, 9),
                T.CropTransform(0, 0, 109, 20),
            ],
            0.3,
        ),
        ([T.AffineTransform(80, 100, 100, 100, [[0, 2, -60], [1, 0, 0]])], 0.75),
        ([A.Compose([A.Crop(0, 0, 50, 80), A.Resize(160, 100)])], 0.6),
        ([T.RandomRotation(45)], 0.96),
    ],
)
def test_objects_below_the_visible_share_are_dropped(record, steps, share, options):
    if "instance_mask_format" in options:
        record["annotations"][0]["segmentation"] = np.asarray(Image.open(record["sem_seg_file_name"]))
    assert len(mapper(steps, min_visible_share=share - 0.03, **options)(record)["instances"]) == 1
    if share < 0.9:
        assert len(mapper(steps, min_visible_share=share + 0.03, **options)(record)["instances"]) == 0


def test_the_visible_share_holds_for_mixed_images(record):
    def count(steps, share):
        return len(MapDataset([record], mapper(steps, min_visible_share=share))[0]["instances"])

    mosaic = [T.Mosaic((80, 100), (0.5, 0.5))]
    # Half of each tile's height or width is cut off, which leaves 20%, 40%, 50% and all of the object.
    assert [count(mosaic, share) for share in (0.1, 0.3, 0.45, 1)] == [4, 3, 2, 1]
    paste = [T.CopyPaste(1, augmentations=CUT)]
    assert [count(paste, share) for share in (0.3, 0.5, 0.7)] == [2, 1, 0]
