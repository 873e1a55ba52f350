"""Loading, exporting and scoring behind a store that is not the local file system."""

import json
import shutil

import numpy as np
import pytest

from benchmarks import label_scenes
from tests.annotations.formats.test_cityscapes import write_city
from tests.data.datasets.test_builtin import LOADED, root  # noqa: F401
from toolkit import evaluation
from toolkit.annotations import read_dataset
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import builtin, convert_to_coco_json, prepare
from toolkit.data.datasets.shapes import register_shapes
from toolkit.io.images import read_label_map

pytestmark = pytest.mark.usefixtures("clean_catalogs")


def test_built_in_datasets(root, tmp_path, elsewhere):  # noqa: F811
    def load(folder):
        DatasetCatalog.clear()
        MetadataCatalog.clear()
        builtin.register_all(folder)
        return json.dumps([DatasetCatalog.get(name) for name in LOADED]).replace(folder, "")

    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    assert load(str(tmp_path)) == load(elsewhere)
    for split in ("training", "validation"):
        label_scenes.save(tmp_path / f"ADEChallengeData2016/annotations/{split}/b.png", np.uint8([[0, 1]]))
    prepare.prepare_ade20k()
    prepared = tmp_path / "ADEChallengeData2016/annotations_detectron2/training/b.png"
    assert read_label_map(prepared).tolist() == [[255, 0]]


def test_writing(tmp_path, elsewhere):
    register_shapes("shapes", elsewhere, 2)
    for _ in range(2):
        convert_to_coco_json("shapes", f"{elsewhere}/out.json")
    assert len(read_dataset(tmp_path / "out.json").images) == len([*tmp_path.glob("shapes/images/*")]) == 2


def test_a_cityscapes_folder(tmp_path, elsewhere):
    write_city(tmp_path)
    table = read_dataset(elsewhere, split="val")
    assert table.image_root == f"{elsewhere}/leftImg8bit/val" and len(table.annotations) == 2


def test_scoring(tmp_path, elsewhere):
    label_scenes.write_panoptic(tmp_path / "panoptic", 2, 0, (40, 60), 6)
    label_scenes.write_semantic(tmp_path / "semantic", 2, 0, (40, 60), 5)
    label_scenes.write_cityscapes(tmp_path, 2, 0, (60, 90))
    for score, truth, found in (
        (evaluation.evaluate_panoptic, "panoptic/truth.json", "panoptic/found.json"),
        (evaluation.evaluate_sem_seg, "semantic/truth", "semantic/found"),
        (evaluation.evaluate_cityscapes_instances, "gtFine", "instances"),
        (evaluation.evaluate_cityscapes_sem_seg, "gtFine", "pixels"),
    ):
        local = score(tmp_path / truth, tmp_path / found)
        assert repr(score(f"{elsewhere}/{truth}", f"{elsewhere}/{found}")) == repr(local)
