import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.annotations.files import coco, write
from toolkit.annotations import rle
from toolkit.data import DatasetCatalog, DatasetMapper, MetadataCatalog
from toolkit.data.datasets import convert_to_coco_json, load_coco_json, register_coco_instances
from toolkit.data.datasets.coco import convert_to_coco_dict
from toolkit.data.datasets.shapes import register_shapes
from toolkit.io.images import read_label_map, read_pixels
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError

pytestmark = pytest.mark.usefixtures("clean_catalogs")
BOX = [10, 20, 30, 40]


def register(root, document, name="mine", **metadata):
    register_coco_instances(name, metadata, write(root, {f"{name}.json": document}) / f"{name}.json", root)
    return DatasetCatalog.get(name)


def classes(records):
    return [fields["category_id"] for record in records for fields in record["annotations"]]


def test_records(tmp_path):
    more = {
        "segmentation": [[1, 1, 5, 1, 5, 5], [7, 7]],
        "keypoints": [3, 4, 2],
        "attributes": {"seen": True},
    }
    document = coco((2, 2, BOX, more), (2, 1, BOX, {"iscrowd": 1}), images=("a.jpg", "sub\\b.jpg"))
    document["images"].reverse()
    del document["images"][1]["width"]
    path = write(tmp_path, {"a.json": document, "a.jpg": (64, 48)}) / "a.json"
    first, second = load_coco_json(path, tmp_path, "mine", ["attributes", "id", "absent"])
    assert first == {
        "file_name": f"{tmp_path}/a.jpg",
        "image_id": 1,
        "height": 48,
        "width": 64,
        "annotations": [],
    }
    assert second["file_name"] == f"{tmp_path}/sub/b.jpg"
    shared = {"bbox": BOX, "bbox_mode": BoxMode.XYWH_ABS}
    assert second["annotations"] == [
        shared
        | more
        | {
            "id": 1,
            "iscrowd": 0,
            "category_id": 1,
            "segmentation": [[1, 1, 5, 1, 5, 5]],
            "keypoints": [3.5, 4.5, 2],
        },
        shared | {"id": 2, "iscrowd": 1, "category_id": 0, "segmentation": []},
    ]
    assert MetadataCatalog.get("mine").thing_dataset_id_to_contiguous_id == {1: 0, 2: 1}
    assert classes(load_coco_json(path, tmp_path)) == [2, 1]


def test_single_records_are_fresh_and_equal_the_list(coco_val_100):
    records, dataset = DatasetCatalog.get(coco_val_100), DatasetCatalog.get_table(coco_val_100)
    assert type(records) is list and len(dataset) == 100
    dataset.record(0)["annotations"][0]["bbox"][0] = -1
    assert [dataset.record(index) for index in range(100)] == records
    assert pickle.loads(pickle.dumps(dataset)).record(-1) == records[-1]


def test_given_classes_decide_the_numbers_by_name(tmp_path):
    document = coco((1, 1, BOX), (1, 3, BOX), classes=("cat", "unused", "dog"))
    assert classes(register(tmp_path, document, thing_classes=["dog", "fox", "cat"])) == [2, 0]
    assert MetadataCatalog.get("mine").thing_dataset_id_to_contiguous_id == {1: 2, 3: 0, 4: 1}
    assert classes(DatasetCatalog.get("mine")) == [2, 0]
    with pytest.raises(InputError, match=r"Only the file has 'unused', 'dog'.*has 'fox'"):
        register(tmp_path, document, "other", thing_classes=["cat", "fox"])
    with pytest.raises(InputError, match=r"category 1 is 'cat'.*maps that id to class 1"):
        register(
            tmp_path,
            document,
            "third",
            thing_classes=["cat", "dog"],
            thing_dataset_id_to_contiguous_id={1: 1, 3: 0},
        )


def test_categories_that_share_a_name_stay_apart(tmp_path):
    document = coco((1, 2, BOX), (1, 3, BOX), classes=("holes", "holes", "rim"))
    assert classes(register(tmp_path, document)) == [1, 2]
    assert classes(register(tmp_path, document, "other", thing_classes=["rim", "holes"])) == [1, 0]


def test_export_gives_the_same_records_again(tmp_path):
    metadata = register_shapes("shapes", tmp_path, 4)
    convert_to_coco_json("shapes", tmp_path / "out.json")
    again = load_coco_json(tmp_path / "out.json", metadata.image_root, "again")
    assert [record["annotations"] for record in again] == [
        r["annotations"] for r in DatasetCatalog.get("shapes")
    ]


def test_export_of_a_users_records(tmp_path):
    mask = np.eye(4, dtype=bool)
    objects = [{"bbox": np.array([1, 2, 4, 6]), "bbox_mode": BoxMode.XYXY_ABS, "category_id": np.int64(1)}]
    objects += [objects[0] | {"segmentation": m} for m in (mask, [np.array([0, 0, 4, 0, 4, 4])])]
    DatasetCatalog.register("mine", lambda: [{"file_name": "a.jpg", "annotations": objects}])
    path = tmp_path / "out.json"
    convert_to_coco_json("mine", path)
    written = json.loads(path.read_text())["annotations"]
    assert [a["area"] for a in written] == [12, 4, 8] and written[0]["bbox"] == [1, 2, 3, 4]
    assert written[1]["segmentation"] == rle.encode(mask)

    objects.pop()
    convert_to_coco_json("mine", path)
    assert len(json.loads(path.read_text())["annotations"]) == 2
    path.write_text("someone else's")
    convert_to_coco_json("mine", path)
    assert path.read_text() == "someone else's"
    MetadataCatalog.get("mine").thing_classes = ["only"]
    with pytest.raises(InputError, match="category_id 1 is none of its 1 classes"):
        convert_to_coco_dict("mine")


def test_shapes_are_reproducible_and_their_annotations_fit_their_pixels(tmp_path):
    metadata = register_shapes("shapes", tmp_path, 6, seed=3)
    other = register_shapes("again", tmp_path, 6, seed=3)
    assert Path(metadata.json_file).read_bytes() == Path(other.json_file).read_bytes()
    for record in DatasetCatalog.get("shapes"):
        labels, pixels = read_label_map(record["sem_seg_file_name"]), read_pixels(record["file_name"])
        for fields in record["annotations"]:
            mask = rle.polygons_to_bitmask(fields["segmentation"], *labels.shape)
            assert (labels[mask] == fields["category_id"] + 1).mean() > 0.9
            assert pixels[mask].mean(axis=0).argmax() == fields["category_id"]
        mapped = DatasetMapper(True, augmentations=[], image_format="RGB", use_instance_mask=True)(record)
        assert len(mapped["instances"]) == len(record["annotations"]) > 0


def test_export_takes_a_box_in_a_row_and_names_a_wrong_one(tmp_path):
    fields = {"bbox": np.array([[1, 2, 4, 8]]), "bbox_mode": BoxMode.XYXY_ABS, "category_id": 0}
    DatasetCatalog.register("mine", lambda: [{"image_id": 7, "annotations": [fields] * 2500}])
    convert_to_coco_json("mine", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())["annotations"]
    assert [each["bbox"] for each in written] == [[1, 2, 3, 6]] * 2500
    fields["bbox"] = [1, 2, 3]
    with pytest.raises(InputError, match=r"image 7 .* has 3 numbers"):
        convert_to_coco_dict("mine")


def test_export_keeps_ids_as_they_are_spelled(tmp_path):
    DatasetCatalog.register("mine", lambda: [{"image_id": key} for key in ("12", "007", np.int64(3))])
    DatasetCatalog.register("empty", list)
    assert [image["id"] for image in convert_to_coco_dict("mine")["images"]] == ["12", "007", 3]
    assert convert_to_coco_dict("empty")["images"] == []
