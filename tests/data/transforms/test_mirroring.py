"""Left and right keypoints are found, kept apart by class, and never guessed."""

import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.keypoints import flip_order_from_names, flip_order_from_pairs
from toolkit.data import DatasetCatalog, DatasetMapper, MapDataset, MetadataCatalog
from toolkit.data import transforms as T
from toolkit.data.datasets import register_coco_instances, register_dataset
from toolkit.data.detection_utils import create_keypoint_hflip_indices
from toolkit.modeling.tta.views import flip_instances
from toolkit.structures import Instances
from toolkit.utils.errors import InputError, UnknownNameError

TWO_CLASSES = {"cat": ["L_Eye", "R_Eye", "Nose"], "car": ["roof", "wheel_FL", "plate", "wheel_FR"]}


@pytest.fixture
def name():
    yield "mirrored"
    for each in ("mirrored", "mirrored_train"):
        DatasetCatalog.pop(each, None)
        MetadataCatalog.pop(each, None)


def write(folder, classes, **top):
    """One image with an object of each class. Keypoint i lies at x = 10 i + 10.5."""
    Image.new("RGB", (100, 80)).save(folder / "a.png")
    content = {"images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 80}], **top}
    content["categories"] = [
        {"id": i, "name": label} | ({"keypoints": names} if isinstance(names, list) else {})
        for i, (label, names) in enumerate(classes.items(), 1)
    ]
    content["annotations"] = [
        {"id": i, "image_id": 1, "category_id": i, "bbox": [5, 5, 60, 60]}
        | {"keypoints": [v for k in range(len(names)) for v in (10 * k + 10, 20, 2)]}
        for i, names in enumerate(classes.values(), 1)
    ]
    (folder / "poses.json").write_text(json.dumps(content))
    return folder / "poses.json"


@pytest.mark.parametrize(
    "spelling",
    [
        "left_eye/right_eye",
        "L_Eye/R_Eye",
        "LEye/REye",
        "leye/reye",
        "eyeL/eyeR",
        "eye.l/eye.r",
        "LeftEye/RightEye",
        "左眼/右眼",
        "lefteye/right_eye/None",
        "LF_paw/RF_paw",
        "paw_fl/paw_fr",
        "L_F_Knee/R_F_Knee",
        "Left_ear/right-ear",
        "ear1L/ear1R",
        "top_left/top_right",
        "Auge_links/Auge_rechts",
        "oeil_gauche/oeil_droit",
        "l_heel/r_heel",
    ],
)
def test_spellings(spelling):
    left, right, *unpaired = spelling.split("/")
    assert flip_order_from_names([left, "tail", right]) == (None if unpaired else [2, 1, 0])


@pytest.mark.parametrize(
    "names", ["0 1 2", "head tail", "l_eye r_eye left_ear", "l_eye r_eye ear1 ear2", "l_eye r_eye r_eye"]
)
def test_names_that_leave_a_doubt(names):
    assert flip_order_from_names(names.split()) is None


@pytest.mark.parametrize("pairs", [[("left", "right")], [("a", "x")], [("a", "b"), ("b", "c")]])
def test_pairs_that_do_not_fit_are_refused(pairs):
    with pytest.raises((InputError, UnknownNameError)):
        flip_order_from_pairs(["a", "b", "c"], pairs)


def test_indices_that_are_no_pairs_are_refused():
    with pytest.raises(InputError, match="exchange pairs"):
        DatasetMapper(True, augmentations=[], image_format="RGB", keypoint_hflip_indices=[1, 1, 2])


@pytest.mark.parametrize("mixed", [False, True])
def test_each_class_is_mirrored_by_its_own_pairs(tmp_path, name, mixed):
    register_coco_instances(name, {}, write(tmp_path, TWO_CLASSES), tmp_path)
    indices = create_keypoint_hflip_indices(name)
    assert indices == {0: [1, 0, 2], 1: [0, 3, 2, 1]}
    steps = [T.RandomFlip(1), *[T.MixUp(augmentations=[T.RandomFlip(1)])] * mixed]
    mapper = DatasetMapper(
        True, augmentations=steps, image_format="RGB", use_keypoint=True, keypoint_hflip_indices=indices
    )
    points = MapDataset(DatasetCatalog.get(name), mapper)[0]["instances"].gt_keypoints.tensor
    assert points[..., 0].tolist() == [[79.5, 89.5, 69.5, 0], [89.5, 59.5, 69.5, 79.5]] * (1 + mixed)


def test_predictions_are_mirrored_by_class():
    points = torch.arange(3.0).view(1, 3, 1).repeat(3, 1, 3)
    found = Instances((10, 10), pred_keypoints=points, pred_classes=torch.tensor([1, 0, 2]))
    flipped = flip_instances(found, {0: [1, 0], 1: [0, 2, 1]})
    assert flipped.pred_keypoints[..., 1].tolist() == [[0, 2, 1], [1, 0, 2], [0, 1, 2]]
    assert len(flip_instances(found[:0], {0: [1, 0]})) == 0


@pytest.mark.parametrize(
    ("top", "metadata", "expected"),
    [
        ({}, {}, None),
        ({"flip_idx": [1, 2, 0]}, {}, None),
        ({"flip_idx": [1, 0]}, {}, None),
        ({}, {"keypoint_flip_map": []}, [0, 1, 2]),
        ({}, {"keypoint_flip_map": {"cat": [(0, 2)]}}, [2, 1, 0]),
        ({}, {"keypoint_names": ["nose", "eyeL", "eyeR"]}, [0, 2, 1]),
        ({"flip_idx": [1, 0, 2]}, {"keypoint_names": ["a", "b", "c"]}, [1, 0, 2]),
    ],
)
def test_unnamed_keypoints_need_a_declaration(tmp_path, name, top, metadata, expected):
    register_dataset(name, write(tmp_path, {"cat": range(3)}, **top), metadata=metadata)
    for _ in ("before loading", "after"):
        if expected is None:
            with pytest.raises(InputError, match="keypoint_flip_map"):
                create_keypoint_hflip_indices(name)
        else:
            assert create_keypoint_hflip_indices(name) == expected


@pytest.mark.parametrize(
    ("classes", "flip_idx", "indices"),
    [
        (TWO_CLASSES, None, {0: [1, 0, 2], 1: [0, 3, 2, 1]}),
        ({"cat": ["lear", "rear"], "dog": ["eyeL", "eyeR", "nose"]}, [1, 0, 2], {0: [1, 0], 1: [1, 0, 2]}),
        ({"cat": range(3)}, None, None),
    ],
)
def test_yolo_gets_a_flip_idx_only_if_one_is_right(tmp_path, name, classes, flip_idx, indices):
    (source := tmp_path / "in").mkdir()
    done = convert_dataset(write(source, classes), tmp_path / "out", "yolo")
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text()).get("flip_idx") == flip_idx
    assert any("flip_idx" in loss for loss in done.losses) == (flip_idx is None)
    if indices:
        register_dataset(name, tmp_path / "out")
        assert create_keypoint_hflip_indices(name) == indices


def test_animal_pose(real_sample, tmp_path, name):
    path = real_sample("exports/other/animalpose/test_animalpose.json")
    expected = [1, 0, 3, 2, 4, 5, 6, 7, *(np.arange(8, 20) ^ 1)]
    register_dataset(name, path)
    assert create_keypoint_hflip_indices(name) == expected
    convert_dataset(path, tmp_path / "out", "yolo", copy_images=False)
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["flip_idx"] == expected


def test_declared_pairs_survive_conversions(tmp_path, name):
    (source := tmp_path / "in").mkdir()
    convert_dataset(write(source, {"cat": range(3)}, flip_idx=[2, 1, 0]), tmp_path / "yolo", "yolo")
    convert_dataset(tmp_path / "yolo", tmp_path / "coco", "coco")
    register_dataset(name, tmp_path / "coco")
    assert create_keypoint_hflip_indices(name) == [2, 1, 0]
