import logging
import pickle
from collections import Counter
from pathlib import PurePath

import numpy as np
import pytest
from torch.utils.data import ConcatDataset

from toolkit.data import (
    DatasetCatalog,
    DatasetFromList,
    MetadataCatalog,
    RecordList,
    get_detection_dataset_dicts,
    load_proposals_into_dataset,
)
from toolkit.data.records.statistics import class_counts
from toolkit.structures import BoxMode
from toolkit.utils.errors import InputError, UnknownNameError

pytestmark = pytest.mark.usefixtures("clean_catalogs")


def register(name, records, classes=("a", "b")):
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).thing_classes = list(classes)


def record(*classes, **fields):
    return {"file_name": "x.jpg", "annotations": [{"category_id": c, **fields} for c in classes]}


@pytest.mark.parametrize(("prefix", "min_keypoints"), [("", 0), ("keypoints_", 1), ("keypoints_", 18)])
def test_the_table_is_filtered_as_its_dicts_would_be(coco_val_100, prefix, min_keypoints):
    ours = get_detection_dataset_dicts(prefix + coco_val_100, min_keypoints=min_keypoints)
    assert isinstance(ours, RecordList)
    assert len(ours.split()[1]) == 0
    assert list(ours) == [
        each
        for each in DatasetCatalog.get(prefix + coco_val_100)
        if not all(a["iscrowd"] for a in each["annotations"])
        and sum(np.count_nonzero(a.get("keypoints", [])[2::3]) for a in each["annotations"]) >= min_keypoints
    ]


def test_what_is_dropped_and_the_class_counts_are_logged(caplog):
    register("mine", [{}, record(), record(0, iscrowd=1), record(1, 1, 0)])
    with caplog.at_level(logging.INFO, "toolkit"):
        assert get_detection_dataset_dicts("mine") == [record(1, 1, 0)]
    assert "Removed 3 images" in caplog.text
    assert "a 1 | b 2 | total 3" in " ".join(caplog.text.split())
    assert len(get_detection_dataset_dicts("mine", filter_empty=False)) == 4


def test_datasets_are_joined(coco_val_100):
    register("labels", [{"sem_seg_file_name": "a.png"}])
    joined = get_detection_dataset_dicts(["labels", coco_val_100], filter_empty=False)
    assert list(joined) == DatasetCatalog.get("labels") + DatasetCatalog.get(coco_val_100)
    register("torch", DatasetFromList([1, 2]))
    assert get_detection_dataset_dicts("torch") is DatasetCatalog.get("torch")
    assert isinstance(get_detection_dataset_dicts(["torch", "torch"]), ConcatDataset)


def test_bad_datasets():
    register("good", [record(0)])
    register("swapped", [record(0)], classes="ba")
    register("from_one", [record(1, 2)])
    register("empty", [])
    register("background", [record()])
    for names, message in [
        ([], "No dataset was named"),
        (["good", "swapped"], "thing_classes"),
        ("from_one", r"x\.jpg has an object with category_id 2"),
        ("empty", "has no images"),
        ("background", "filter_empty=False"),
    ]:
        with pytest.raises(InputError, match=message):
            get_detection_dataset_dicts(names)
    assert len(get_detection_dataset_dicts(["good", "swapped"], check_consistency=False)) == 2
    with pytest.raises(UnknownNameError, match="nearest names are: good"):
        get_detection_dataset_dicts("goood")


def test_proposals(tmp_path):
    def write(**content):
        path = tmp_path / "proposals.pkl"
        path.write_bytes(pickle.dumps(content))
        return path

    boxes, logits = np.arange(8.0).reshape(2, 4), np.array([0.1, 0.9])
    register("mine", [{"image_id": 7}])
    path = write(ids=["7"], boxes=[boxes], objectness_logits=[logits], bbox_mode=BoxMode.XYWH_ABS)
    [loaded] = get_detection_dataset_dicts("mine", proposal_files=[path])
    assert loaded["proposal_boxes"].tolist() == boxes[::-1].tolist()
    assert loaded["proposal_objectness_logits"].tolist() == [0.9, 0.1]
    assert loaded["proposal_bbox_mode"] is BoxMode.XYWH_ABS
    with pytest.raises(InputError, match="no proposals for image 8"):
        load_proposals_into_dataset([{"image_id": 8}], write(indexes=[7], boxes=[boxes], scores=[logits]))
    with pytest.raises(InputError, match="holds a pathlib"):
        load_proposals_into_dataset([], write(ids=PurePath()))
    with pytest.raises(InputError, match=r"missing\.pkl"):
        load_proposals_into_dataset([], tmp_path / "missing.pkl")


@pytest.mark.parametrize("seed", range(3))
def test_a_tables_class_counts_are_those_of_its_dicts(seed, coco_val_100):
    whole = get_detection_dataset_dicts(coco_val_100, filter_empty=False)
    records = whole.take(np.random.default_rng(seed).integers(0, len(whole), 2 * len(whole))) + whole[::2]
    records[0]["annotations"].append({"category_id": 3})
    counts = class_counts(records)
    assert counts == Counter(
        a["category_id"] for r in records for a in r["annotations"] if not a.get("iscrowd")
    )
