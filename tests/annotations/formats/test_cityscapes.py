import numpy as np
import pytest

from tests.annotations.files import write
from toolkit.annotations import read_dataset
from toolkit.cli import main
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_dataset
from toolkit.data.datasets.cityscapes import load_cityscapes_instances
from toolkit.utils.errors import InputError

FRAME = "ulm/ulm_000000_000019"
BOXES = [[30, 5, 11, 11], [5, 5, 21, 21]]


def write_city(root, labels="gtFine", images="leftImg8bit"):
    """A car and a group of people on a road, in each of two splits."""
    objects = [
        {"label": label, "polygon": [[x, y], [x + side, y], [x + side, y + side], [x, y + side]]}
        for label, x, y, side in (("road", 0, 0, 39), ("car", 5, 5, 20), ("persongroup", 30, 5, 10))
    ]
    polygons = {"imgHeight": 40, "imgWidth": 60, "objects": objects}
    for split in ("train", "val"):
        start = f"{labels}/{split}/{FRAME}_gtFine"
        write(root, {f"{start}_polygons.json": polygons, f"{start}_labelIds.png": (60, 40)})
        write(root, {f"{images}/{split}/{FRAME}_leftImg8bit.png": (60, 40)})
    return write(root, {"README": "The Cityscapes Dataset", "license.txt": "License agreement\n"})


@pytest.mark.parametrize("below", ["", "gtFine", "gtFine/val", "gtFine/val/ulm"])
def test_any_of_its_folders_is_read(tmp_path, below):
    table = read_dataset(write_city(tmp_path) / below, split="val")
    assert table.image_root == f"{tmp_path}/leftImg8bit/val"
    assert [*table.images.file_names] == [f"{FRAME}_leftImg8bit.png"]
    assert [table.categories.names[row] for row in table.annotations.category] == ["person", "car"]
    assert table.annotations.iscrowd.tolist() == [True, False] and not table.notes
    assert np.allclose(table.annotations.boxes, BOXES)


def test_images_that_lie_apart(tmp_path):
    images = "leftImg8bit_trainvaltest/leftImg8bit"
    write_city(tmp_path / "a", "gtFine_trainvaltest/gtFine", images)
    assert read_dataset(tmp_path / "a", split="val").image_root == f"{tmp_path}/a/{images}/val"
    write_city(tmp_path / "b", images="pictures")
    assert read_dataset(tmp_path / "b", split="val").image_root is None
    for given in ("pictures", "pictures/val"):
        table = read_dataset(tmp_path / "b", tmp_path / "b" / given, split="val")
        assert table.image_root == f"{tmp_path}/b/pictures/val"
    with pytest.raises(InputError, match="split train twice"):
        read_dataset(tmp_path)


def test_commands_and_registering(tmp_path, clean_catalogs, capsys):
    root = write_city(tmp_path / "city")
    assert register_dataset("city", root) == ["city_train", "city_val"]
    [record] = DatasetCatalog.get("city_val")
    [theirs] = load_cityscapes_instances(root / "leftImg8bit/val", root / "gtFine/val")
    assert (
        record["file_name"] == theirs["file_name"] and len(MetadataCatalog.get("city_val").thing_classes) == 8
    )
    for key in ("segmentation", "category_id", "iscrowd"):
        assert [a[key] for a in record["annotations"]] == [a[key] for a in theirs["annotations"]]

    assert not main(["check", str(root)])
    assert not main(["show", str(root), "-o", str(tmp_path / "sheet.jpg")])
    assert not main(["convert", str(root), str(tmp_path / "coco"), "--to", "coco"])
    assert np.allclose(read_dataset(tmp_path / "coco", split="val").annotations.boxes, BOXES)

    write(root, {f"gtFine/val/{FRAME}_gtFine_polygons.json": "{"})
    assert main(["check", str(root)]) and "not a Cityscapes polygon file" in capsys.readouterr().out
