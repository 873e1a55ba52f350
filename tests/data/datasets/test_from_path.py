import pickle

import numpy as np
import pytest
from PIL import Image

from tests.annotations.files import coco, voc_xml, write
from toolkit.annotations.convert import convert_dataset
from toolkit.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from toolkit.data.datasets import check_same_classes, register_coco_instances, register_dataset
from toolkit.data.datasets.shapes import register_shapes
from toolkit.evaluation import COCOEvaluator
from toolkit.structures import Boxes, Instances
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")
BOX = [10, 20, 30, 40]


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
def test_every_format_serves_training_and_evaluation(tmp_path, to):
    shapes = register_shapes("shapes", tmp_path, 6)
    convert_dataset(shapes.json_file, tmp_path / to, to)
    assert register_dataset("mine", tmp_path / to) == ["mine"]
    evaluator = COCOEvaluator("mine")
    evaluator.reset()
    for record, original in zip(DatasetCatalog.get("mine"), DatasetCatalog.get("shapes"), strict=True):
        mapper = DatasetMapper(True, augmentations=[], image_format="RGB")
        ours, theirs = mapper(record)["instances"], mapper(original)["instances"]
        np.testing.assert_allclose(ours.gt_boxes.tensor, theirs.gt_boxes.tensor, atol=1e-4)
        found = Instances(
            ours.image_size,
            pred_boxes=Boxes(theirs.gt_boxes.tensor),
            pred_classes=theirs.gt_classes,
            scores=theirs.gt_classes + 1.0,
        )
        evaluator.process([record], [{"instances": found}])
    assert evaluator.evaluate()["bbox"]["AP"] == pytest.approx(100)
    metadata = MetadataCatalog.get("mine")
    assert metadata.thing_classes == shapes.thing_classes
    if to == "yolo":
        assert metadata.keypoint_flip_map == [*shapes.keypoint_flip_map]
    assert pickle.loads(pickle.dumps(DatasetCatalog["mine"]))() == DatasetCatalog.get("mine")


def test_splits_of_a_folder_share_their_class_numbers(tmp_path):
    write(
        tmp_path,
        {
            "train/a.json": coco((1, 2, BOX)),
            "valid/a.json": coco((1, 1, BOX), (1, 2, BOX), classes=("fox", "dog")),
        },
    )
    assert register_dataset("pets", tmp_path) == ["pets_train", "pets_valid"]
    assert [a["category_id"] for a in DatasetCatalog.get("pets_valid")[0]["annotations"]] == [2, 1]
    assert [a["category_id"] for a in DatasetCatalog.get("pets_train")[0]["annotations"]] == [1]
    assert MetadataCatalog.get("pets_train").thing_classes == ["cat", "dog", "fox"]
    check_same_classes(["pets_train", "pets_valid"])
    with pytest.raises(InputError, match="Use one of the datasets pets_train, pets_valid"):
        DatasetCatalog.get("pets")


def test_splits_registered_apart_must_agree(tmp_path):
    write(tmp_path, {"a/1.xml": voc_xml(("cat", *BOX), ("dog", *BOX)), "b/1.xml": voc_xml(("dog", *BOX))})
    register_dataset("pets_train", tmp_path / "a")
    register_dataset("pets_val", tmp_path / "b")
    register_dataset("pets_test", tmp_path / "b", metadata={"thing_classes": ["cat", "dog"]})
    DatasetCatalog.get("pets_train")
    with pytest.raises(
        InputError, match=r"has 'cat'\. Class 0 is 'cat' in 'pets_train' and 'dog' in 'pets_val'"
    ):
        DatasetCatalog.get("pets_val")
    assert DatasetCatalog.get("pets_test")[0]["annotations"][0]["category_id"] == 1


def test_check_same_classes_shows_the_difference(tmp_path):
    write(tmp_path, {"a.json": coco(), "b.json": coco(classes=("dog", "cat"))})
    for name in "ab":
        register_coco_instances(name, {}, tmp_path / f"{name}.json", tmp_path)
        DatasetCatalog.get(name)
    with pytest.raises(InputError, match="Class 0 is 'cat' in 'a' and 'dog' in 'b'"):
        check_same_classes(["a", "b"])


def test_panoptic_and_semantic_folders(tmp_path):
    document = coco()
    document["categories"][0]["isthing"], document["categories"][1]["isthing"] = 1, 0
    document["annotations"] = [
        {"image_id": 1, "file_name": "a.png", "segments_info": [{"id": 5, "category_id": 2, "bbox": BOX}]}
    ]
    write(
        tmp_path / "pan",
        {"annotations/pan.json": document, "pan/a.png": (200, 100), "images/a.jpg": (200, 100)},
    )
    register_dataset("pan", tmp_path / "pan")
    [record] = DatasetCatalog.get("pan")
    assert (record["file_name"], record["pan_seg_file_name"]) == (
        f"{tmp_path}/pan/images/a.jpg",
        f"{tmp_path}/pan/pan/a.png",
    )
    assert [(s["id"], s["category_id"], s["isthing"]) for s in record["segments_info"]] == [(5, 1, False)]
    assert MetadataCatalog.get("pan").stuff_dataset_id_to_contiguous_id == {2: 1}

    write(tmp_path / "sem", {"images/a.png": (3, 2), "classes.txt": "sky\nsea", "masks/keep": ""})
    Image.new("L", (3, 2), 1).save(tmp_path / "sem/masks/a.png")
    register_dataset("sem", tmp_path / "sem")
    mapped = DatasetMapper(True, augmentations=[], image_format="RGB")(DatasetCatalog.get("sem")[0])
    assert mapped["sem_seg"].tolist() == [[1] * 3] * 2 and MetadataCatalog.get("sem").stuff_classes == [
        "sky",
        "sea",
    ]


def test_a_split_that_is_not_there_is_named_on_registering(tmp_path, caplog):
    config = "train: images/train\nval: images/val\nnames: [cat]"
    write(tmp_path, {"data.yaml": config, "images/val/a.jpg": (9, 9), "labels/val/a.txt": ""})
    assert register_dataset("partly_there", tmp_path) == ["partly_there"]
    assert "the split train is not registered" in caplog.text
