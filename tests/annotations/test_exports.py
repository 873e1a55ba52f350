"""Every sample of a public tool's export has the images and objects that plain counting finds in it."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from toolkit.annotations.check.dataset import check_dataset


def in_json(folder):
    (document,) = (json.loads(path.read_bytes()) for path in folder.iterdir() if path.is_file())
    entries = document["annotations"]
    return len(document["images"]), sum(len(entry.get("segments_info", [entry])) for entry in entries)


def in_xml(folder):
    texts = [path.read_text() for path in folder.glob("*.xml")]
    return len(texts), sum(text.count("<object>") for text in texts)


def in_label_maps(folder):
    maps = [np.asarray(Image.open(path)) for path in folder.rglob("*.png")]
    return len(maps), sum(len({*np.unique(labels)} - {255}) for labels in maps)


def in_rows(folder):
    texts = {path.stem: path.read_text() for path in folder.rglob("*.txt") if path.name != "imgnamefile.txt"}
    names = [path.name for path in folder.rglob("*.jpg")]
    names += [name for path in folder.rglob("image_sizes.json") for name in json.loads(path.read_bytes())]
    stems = [name.rpartition(".")[0] for name in names] or [*texts]
    return len(stems), sum(len(re.findall(r"(?m)^\d", texts.get(stem, ""))) for stem in stems)


COUNTERS = {
    "ade20k": in_label_maps,
    "coco": in_json,
    "coco-panoptic": in_json,
    "dota": in_rows,
    "voc": in_xml,
    "voc-seg": in_label_maps,
    "yolo": in_rows,
}
# These were copied without their images, and one without its list of them.
ERRORS = {"cvat-darknet-box": "train.txt should be", "labelformat-polygon": "images .* were not found"}


@pytest.mark.parametrize("kind", COUNTERS)
def test_each_sample_has_the_right_counts_or_its_error(real_sample, kind):
    root = real_sample("exports")
    assert {path.name for path in root.iterdir() if path.is_dir()} == {*COUNTERS, "other"}
    for folder in sorted((root / kind).iterdir()):
        split = "test" if folder.name == "ultralytics-from-1" else None
        report = check_dataset(folder, split=split).as_dict()
        errors = [problem["message"] for problem in report["problems"] if problem["severity"] == "error"]
        if folder.name in ERRORS:
            assert len(errors) == 1 and re.search(ERRORS[folder.name], errors[0]), folder
        else:
            assert ((report["images"], report["annotations"]), errors) == (COUNTERS[kind](folder), []), folder


def test_labels_without_images_are_counted(real_sample):
    problems = check_dataset(real_sample("exports/yolo/coco128")).as_dict()["problems"]
    assert [problem["kind"] for problem in problems].count("no-image") == 2
