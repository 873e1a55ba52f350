"""Fixtures for tests that register datasets. conftest.py makes them available everywhere."""

import copy
import os
from pathlib import Path

import pytest


@pytest.fixture
def clean_catalogs():
    """Undo whatever the test registers, removes or sets in the two catalogs."""
    import toolkit.data.datasets  # noqa: F401
    from toolkit.data.catalog import DatasetCatalog, MetadataCatalog

    datasets = dict(DatasetCatalog)
    metadata = {name: copy.copy(value) for name, value in MetadataCatalog.items()}
    yield
    DatasetCatalog.data, MetadataCatalog.data = datasets, metadata


@pytest.fixture(scope="session")
def coco_root(tmp_path_factory):
    """A dataset root with coco_2017_val_100 and its keypoint split: the real one, else a generated one."""
    from toolkit.data.datasets.builtin_meta import read_categories
    from toolkit.data.datasets.shapes import write_shapes

    root = Path(os.environ.get("TOOLKIT_DATASETS", "datasets")).resolve()
    if (root / "coco/annotations/instances_val2017_100.json").exists():
        return root
    root = tmp_path_factory.mktemp("datasets")
    things = [{"id": c["id"], "name": c["name"]} for c in read_categories("coco") if c["isthing"]]
    for stem, categories in [("person_keypoints", things[:1]), ("instances", things)]:
        json_file = root / f"coco/annotations/{stem}_val2017_100.json"
        write_shapes(
            json_file, root / "coco/val2017", None, 100, image_size=(240, 320), categories=categories
        )
    return root


@pytest.fixture
def coco_val_100(coco_root, clean_catalogs, monkeypatch):
    """Point the built-in COCO names at `coco_root`, here and in subprocesses. Gives "coco_2017_val_100"."""
    from toolkit.data.catalog import DatasetCatalog, MetadataCatalog
    from toolkit.data.datasets.builtin import register_all_coco

    monkeypatch.setenv("TOOLKIT_DATASETS", str(coco_root))
    for catalog in (DatasetCatalog, MetadataCatalog):
        for name in catalog.list():
            if name.startswith(("coco_201", "keypoints_coco_201")):
                catalog.remove(name)
    register_all_coco(str(coco_root))
    return "coco_2017_val_100"
