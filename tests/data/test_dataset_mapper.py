import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.data.transforms.scenarios import FLIP, write_record
from toolkit.annotations import rle
from toolkit.config import get_cfg
from toolkit.data import DatasetMapper, MetadataCatalog
from toolkit.data import detection_utils as utils
from toolkit.data import transforms as T
from toolkit.modeling import DetectionTTA
from toolkit.structures import BitMasks, BoxMode, PolygonMasks, RotatedBoxes
from toolkit.utils.errors import InputError


@pytest.fixture
def record(tmp_path):
    np.random.seed(0)
    return write_record(tmp_path)


@pytest.fixture
def dataset_name():
    MetadataCatalog.get("mapper_test").set(
        keypoint_names=["left", "right", "nose"],
        keypoint_flip_map=[("left", "right")],
        class_image_count=[{"id": 2, "image_count": 9}, {"id": 1, "image_count": 4}],
    )
    yield "mapper_test"
    MetadataCatalog.remove("mapper_test")


def mapper(*augs, cls=DatasetMapper, **options):
    return cls(**{"is_train": True, "augmentations": augs, "image_format": "BGR", **options})


def test_a_sample_shares_nothing_with_its_record(record):
    record["tags"] = ["day"]
    record["annotations"][0]["bbox"] = np.array(record["annotations"][0]["bbox"])
    record["annotations"][0]["segmentation"] = [np.array(record["annotations"][0]["segmentation"][0])]
    before = copy.deepcopy(record)
    options = {"use_instance_mask": True, "use_keypoint": True, "keypoint_hflip_indices": FLIP}
    sample = mapper(T.RandomFlip(1.0), **options)(record)
    sample["tags"].clear()
    np.testing.assert_equal(record, before)
    assert sample["image"].is_contiguous() and sample["image"].dtype == torch.uint8
    pixels = np.array(Image.open(record["file_name"]))
    np.testing.assert_array_equal(sample["image"].permute(1, 2, 0), pixels[:, ::-1, ::-1])
    assert sample["instances"].gt_classes.tolist() == [0, 1, 2, 3, 5]
    x, y, _ = record["annotations"][1]["keypoints"][:3]
    assert sample["instances"].gt_keypoints.tensor[1, 1].tolist() == pytest.approx([100 - x, y, 2])
    assert sample["sem_seg"].dtype == torch.int64 and "annotations" not in sample


def test_a_mapper_written_on_the_utilities_gives_the_same(record):
    augs = [T.ResizeScale(0.5, 3, 64, 64), T.FixedSizeCrop((64, 64)), T.RandomFlip()]
    for seed in range(8):
        np.random.seed(seed)
        sample = mapper(*augs, use_instance_mask=True, instance_mask_format="bitmask")(record)
        np.random.seed(seed)
        image, transforms = T.apply_transform_gens(augs, utils.read_image(record["file_name"], "BGR"))
        objects = [
            {k: v for k, v in each.items() if k != "keypoints"}
            for each in record["annotations"]
            if not each["iscrowd"]
        ]
        objects = [utils.transform_instance_annotations(each, transforms, (64, 64)) for each in objects]
        instances = utils.filter_empty_instances(utils.annotations_to_instances(objects, (64, 64), "bitmask"))
        np.testing.assert_array_equal(sample["image"], image.transpose(2, 0, 1))
        assert sample["instances"].gt_masks.tensor.equal(instances.gt_masks.tensor)
        assert sample["instances"].gt_boxes.tensor.equal(instances.gt_boxes.tensor)


@pytest.mark.parametrize("mask_format", ["polygon", "bitmask"])
def test_images_without_objects_have_every_field(record, mask_format):
    options = {"use_keypoint": True, "keypoint_hflip_indices": FLIP, "instance_mask_format": mask_format}
    run = mapper(
        T.RandomFlip(1.0),
        T.CropTransform(0, 0, 1, 1),
        use_instance_mask=True,
        recompute_boxes=True,
        **options,
    )
    for annotations in ([], record["annotations"]):
        instances = run({**record, "annotations": annotations})["instances"]
        assert len(instances) == 0 and instances.gt_keypoints.tensor.shape == (0, 3, 3)
        assert isinstance(instances.gt_masks, PolygonMasks if mask_format == "polygon" else BitMasks)


@pytest.mark.parametrize("aug", [T.FixedSizeCrop((128, 128)), T.RandomAffine(30, scale=(0.8, 0.9))], ids=repr)
def test_run_length_masks_are_not_set_in_the_padding(record, aug):
    [first, *_] = record["annotations"]
    encoded = rle.from_polygons(first["segmentation"], 75, 100)
    forms = [first["segmentation"], encoded, rle.uncompress(encoded), rle.decode(encoded)]
    record["annotations"] = [{**first, "segmentation": form} for form in forms]
    sample = mapper(aug, use_instance_mask=True, instance_mask_format="bitmask", use_padding_mask=True)(
        record
    )
    drawn, *moved = sample["instances"].gt_masks
    assert sample["padding_mask"].equal(sample["sem_seg"] == 255)
    for mask in moved:
        assert mask.equal(moved[0]) and (mask & drawn).sum() > 0.8 * (mask | drawn).sum()


def test_a_crop_keeps_all_of_a_polygon_that_crosses_itself_or_has_a_hole():
    bow = [0, 0, 20, 20, 20, 0, 0, 20]
    ring = [0, 0, 20, 0, 20, 20, 0, 20, 0, 0, 8, 8, 8, 12, 12, 12, 12, 8, 8, 8]
    objects = [{"bbox": [0, 0, 20, 20], "bbox_mode": 0, "segmentation": [each]} for each in (bow, ring)]
    cut = utils.transform_annotations(objects, T.CropTransform(2, 0, 16, 20), (20, 16))
    masks = PolygonMasks([each["segmentation"] for each in cut])
    assert masks.area().tolist() == pytest.approx([128, 304])
    hole = BitMasks.from_polygon_masks(masks, 20, 16).tensor[1].logical_not()
    assert hole.sum() == hole[8:12, 6:10].sum() == 16


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    "cut", [T.CropTransform(0, 0, 50, 75), T.AffineTransform(75, 100, 75, 50, np.eye(2, 3))]
)
@pytest.mark.parametrize(
    "then", [T.FixedSizeCrop((75, 100)), T.RandomRotation(45), T.RandomExtent((3, 3), (0, 0))], ids=repr
)
def test_what_was_cut_off_does_not_come_back_in_the_padding(record, cut, then, rotated):
    record["annotations"] = [
        {
            "bbox": [x, 30, 20, 10],
            "bbox_mode": BoxMode.XYWH_ABS,
            "category_id": x,
            "segmentation": [[x, 30, x + 20, 30, x + 20, 40, x, 40]],
            "keypoints": [x + 1, 35, 2, x + 19, 35, 2],
        }
        for x in (35, 52)
    ]
    assert mapper(cut, then, use_rotated_boxes=rotated)(record)["instances"].gt_classes.tolist() == [35]
    instances = mapper(cut, then, use_instance_mask=True, use_keypoint=True)(record)["instances"]
    assert instances.gt_masks.area().tolist() == pytest.approx([150], rel=0.01)
    torch.testing.assert_close(instances.gt_boxes.tensor, instances.gt_masks.get_bounding_boxes().tensor)
    assert instances.gt_keypoints.tensor[0, :, 2].tolist() == [2, 0]


def test_a_transform_with_its_own_rule_for_polygons_is_obeyed(record):
    class FirstOnly(T.HFlipTransform):
        def apply_polygons(self, polygons):
            return super().apply_polygons(polygons[:1])

    masks = mapper(FirstOnly(100), use_instance_mask=True)(record)["instances"].gt_masks
    assert {len(rings) for rings in masks} == {1}
    assert masks.polygons[1][0][0] == 100 - record["annotations"][1]["segmentation"][0][0]


def test_steps_can_be_replaced_one_at_a_time(record):
    class Own(DatasetMapper):
        def read_image(self, record):
            return np.ones((75, 100, 5), np.float32)

        def select_annotations(self, record):
            return record["annotations"]

        def build_instances(self, annotations, image_shape):
            instances = super().build_instances(annotations, image_shape)
            instances.crowd = [each["iscrowd"] for each in annotations]
            return instances

    sample = mapper(T.Resize((30, 40)), T.RandomFlip(1.0), cls=Own)(record)
    torch.testing.assert_close(sample["image"], torch.ones(5, 30, 40))
    assert sample["image"].is_contiguous() and sample["instances"].crowd == [0, 0, 0, 0, 1, 0]
    assert all("segmentation" in each for each in record["annotations"])


def test_an_overridden_step_may_edit_the_annotations(record):
    class Editing(DatasetMapper):
        def select_annotations(self, record):
            record["annotations"][1]["segmentation"][0][0] += 1
            return record["annotations"]

    original = copy.deepcopy(record)
    mapper(cls=Editing)(record)
    assert record == original


@pytest.mark.parametrize("key", ["image", "file_name"])
def test_a_record_may_hold_its_image_as_bytes(record, key):
    expected = mapper(T.Resize(40))(record)["image"]
    record[key] = Path(record.pop("file_name")).read_bytes()
    assert torch.equal(mapper(T.Resize(40))(record)["image"], expected)
    for broken in ({"height": 9}, {key: record[key][:99]}):
        with pytest.raises(InputError, match=r"its record says|cannot be read") as error:
            mapper()(record | broken)
        assert len(str(error.value)) < 250


def test_augmentations_see_the_boxes(record):
    sizes = {mapper(T.Resize(200), T.MinIoURandomCrop([0.01]))(record)["image"].shape for _ in range(9)}
    assert len(sizes) > 2


def test_rotated_boxes(record):
    record["annotations"] = [{"bbox": [30, 20, 16, 8, 30], "bbox_mode": BoxMode.XYWHA_ABS, "category_id": 1}]
    boxes = mapper(T.Resize((150, 200)), T.RandomFlip(1.0), use_rotated_boxes=True)(record)[
        "instances"
    ].gt_boxes
    assert isinstance(boxes, RotatedBoxes) and boxes.tensor.tolist() == [[140, 40, 32, 16, -30]]
    assert len(mapper(T.CropTransform(60, 0, 40, 75), use_rotated_boxes=True)(record)["instances"]) == 0


def test_panoptic_segments_become_instances(record, tmp_path):
    colours = np.zeros((75, 100, 3), np.uint8)
    colours[:10, :20], colours[30:40], colours[50:] = (1, 2, 3), (9, 0, 0), (7, 0, 0)
    Image.fromarray(colours).save(tmp_path / "panoptic.png")
    segments = [{"id": i, "category_id": c, "iscrowd": c == 2} for c, i in enumerate((0x030201, 5, 9, 7))]
    assert utils.panoptic_to_instances(colours, segments).gt_boxes.tensor.tolist() == [
        [0, 0, 20, 10],
        [0, 50, 100, 75],
    ]
    record.update(pan_seg_file_name=tmp_path / "panoptic.png", segments_info=segments)
    instances = mapper(T.RandomFlip(1.0), T.FixedSizeCrop((90, 110)), use_panoptic=True)(record)["instances"]
    assert instances.gt_classes.tolist() == [0, 3]
    assert instances.gt_boxes.tensor.tolist() == [[80, 0, 100, 10], [0, 50, 100, 75]]
    assert instances.gt_masks.tensor.sum((1, 2)).tolist() == [200, 2500]


def test_label_maps_keep_palette_indices_and_sixteen_bits(record):
    labels = np.arange(7500, dtype=np.uint16).reshape(75, 100)
    paletted = Image.fromarray(labels.astype(np.uint8))
    paletted.putpalette(np.random.randint(0, 256, 768).tolist())
    for picture in (paletted, Image.fromarray(labels)):
        picture.save(record["sem_seg_file_name"])
        sample = mapper(T.RandomFlip(1.0), T.Resize((150, 200)))(record)
        np.testing.assert_array_equal(sample["sem_seg"][::2, ::2], np.array(picture)[:, ::-1])


def test_the_recorded_size_settles_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (30, 20)).save(tmp_path / "phone.jpg", exif=exif)
    for size in [(20, 30), (30, 20)]:
        record = {"file_name": tmp_path / "phone.jpg", "height": size[0], "width": size[1]}
        assert mapper()(record)["image"].shape == (3, *size)
    with pytest.raises(utils.SizeMismatchError, match="reading_of"):
        utils.check_image_size({"height": 20, "width": 30}, utils.read_image(tmp_path / "phone.jpg"))


def test_from_a_yacs_config(record, dataset_name):
    cfg = get_cfg()
    cfg.merge_from_list(
        ["INPUT.MIN_SIZE_TRAIN", (48,), "INPUT.MIN_SIZE_TEST", 30, "INPUT.CROP.ENABLED", True]
    )
    cfg.merge_from_list(["MODEL.MASK_ON", True, "MODEL.KEYPOINT_ON", True, "DATASETS.TRAIN", (dataset_name,)])
    train = DatasetMapper(cfg, is_train=True)
    assert [type(aug) for aug in train.augmentations.augs] == [
        T.RandomCrop,
        T.ResizeShortestEdge,
        T.RandomFlip,
    ]
    assert train.recompute_boxes and train.keypoint_hflip_indices == FLIP
    assert min(train(record)["instances"].image_size) == 48
    sample = DatasetMapper(cfg, False)(record)
    assert sample["image"].shape == (3, 30, 40) and "instances" not in sample
    assert DatasetMapper(cfg, True, augmentations=[])(record)["image"].shape == (3, 75, 100)


def test_metadata_helpers(dataset_name):
    assert utils.get_fed_loss_cls_weights(dataset_name, 0.5).tolist() == [2, 3]
    MetadataCatalog.get("mapper_other").set(keypoint_names=["tail"])
    with pytest.raises(InputError, match="'mapper_test' and 'mapper_other'"):
        utils.create_keypoint_hflip_indices([dataset_name, "mapper_other"])
    MetadataCatalog.remove("mapper_other")


def test_proposals_are_moved_clipped_and_limited():
    record = {
        "proposal_boxes": np.array([[0, 0, 2, 2], [50, 0, 5, 5], [8, 8, 9, 9], [1, 1, 1, 1]]),
        "proposal_bbox_mode": BoxMode.XYWH_ABS,
        "proposal_objectness_logits": np.array([4.0, 3, 2, 1]),
    }
    utils.transform_proposals(record, (15, 25), T.ResizeTransform(10, 10, 15, 25), proposal_topk=2)
    assert list(record) == ["proposals"] and record["proposals"].objectness_logits.tolist() == [4, 2]
    assert record["proposals"].proposal_boxes.tensor.tolist() == [[0, 0, 5, 3], [20, 12, 25, 15]]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda r: r.update(width=99), "its record says 99 x 75"),
        (lambda r: r["annotations"][1].pop("segmentation"), "use_instance_mask=False"),
        (lambda r: r["annotations"][1].pop("bbox_mode"), "bbox_mode"),
        (lambda r: r["annotations"][1].update(bbox=[1, 2, float("nan"), 4]), "NaN"),
        (lambda r: r["annotations"][1].update(segmentation=np.ones((75, 100))), "bitmask"),
        (lambda r: r["annotations"][1].update(segmentation=np.ones((7, 10))), r"A mask is \(7, 10\)"),
        (lambda r: r["annotations"][1].update(segmentation=[[1, 2, 3, 4]]), "three or more points"),
        (lambda r: r["annotations"][1].update(keypoints=[1, 1, 2]), "keypoint_hflip_indices"),
        (lambda r: Image.new("L", (5, 5)).save(r["sem_seg_file_name"]), "label map"),
    ],
)
def test_errors_name_the_image(record, spoil, message):
    spoil(record)
    options = {"use_instance_mask": True, "use_keypoint": True, "keypoint_hflip_indices": FLIP}
    options["instance_mask_format"] = "bitmask" if "A mask is" in message else "polygon"
    with pytest.raises(InputError, match=message) as raised:
        mapper(T.RandomFlip(1.0), **options)(record)
    assert record["file_name"] in str(raised.value)


@pytest.fixture
def plain_record(tmp_path):
    Image.new("RGB", (100, 80), (200, 90, 10)).save(tmp_path / "image.png")
    Image.new("L", (100, 80), 7).save(tmp_path / "labels.png")
    return {"file_name": str(tmp_path / "image.png"), "sem_seg_file_name": str(tmp_path / "labels.png")}


@pytest.mark.parametrize("step", [T.RandomRotation(30), T.RandomExtent((2, 2), (0, 0))])
def test_what_a_warp_reveals_has_no_class(plain_record, step):
    sample = DatasetMapper(True, augmentations=[step], image_format="RGB")(plain_record)
    assert sample["sem_seg"].unique().tolist() == [7, 255]


@pytest.mark.parametrize("step", [T.RandomSaturation(0, 0.5), T.RandomLighting(500), T.RandomContrast(0, 1)])
def test_colours_change_alike_in_either_channel_order(plain_record, step):
    images = []
    for image_format in ("RGB", "BGR"):
        np.random.seed(0)
        images.append(
            DatasetMapper(True, augmentations=[step], image_format=image_format)(plain_record)["image"]
        )
    assert torch.equal(images[0], images[1].flip(0))


@pytest.mark.parametrize("step", [T.Letterbox(64), T.FixedSizeCrop(40), T.RandomFlip(1)])
def test_only_resized_images_are_augmented_at_test_time(plain_record, step):
    assert "reframed" not in DatasetMapper(False, augmentations=[T.Resize(33)], image_format="RGB")(
        plain_record
    )
    sample = DatasetMapper(False, augmentations=[step], image_format="RGB")(plain_record)
    with pytest.raises(InputError, match="only resize"):
        DetectionTTA(torch.nn.Identity()).eval()([sample])
