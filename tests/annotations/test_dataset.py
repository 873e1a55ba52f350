import json

import numpy as np
import pytest
from PIL import Image

from tests.annotations.files import coco, objects, voc_xml, write
from toolkit.annotations import read_dataset, read_predictions, rle
from toolkit.annotations.check.dataset import check_dataset
from toolkit.evaluation import evaluate_coco
from toolkit.utils.errors import InputError

DOCUMENT = coco((1, 2, [10, 20, 30, 40]))
DOTA = "10 20 50 20 50 40 10 40 small vehicle 1\n10 10 20 0 30 10 20 20 plane\n"


@pytest.mark.parametrize(
    ("json_file", "folder"),
    [
        ("train/_annotations.coco.json", "train"),
        ("annotations/instances_default.json", "images"),
        ("annotations/instances_train.json", "images/train"),
        ("annotations/instances_val2017.json", "val2017"),
        ("wrapper/labels.JSON", "wrapper/data"),
    ],
)
def test_coco_files_and_their_images_are_found(tmp_path, json_file, folder):
    write(
        tmp_path,
        {json_file: DOCUMENT, f"{folder}/a.jpg": (200, 100), "README.roboflow.txt": "Hi", "x.json": {}},
    )
    for path in (tmp_path, tmp_path / json_file):
        table = read_dataset(path)
        assert objects(table) == [("a.jpg", "dog", 10, 20, 30, 40)] and table.image_root == str(
            tmp_path / folder
        )


def test_image_names_from_another_machine(tmp_path):
    write(tmp_path, {"result.json": coco(images=["C:\\upload\\3\\a.jpg"]), "images/a.jpg": (200, 100)})
    table = read_dataset(tmp_path)
    assert [*table.images.file_names] == ["a.jpg"] and table.image_root == str(tmp_path / "images")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": (9, 9)}, "no annotations were found"),
        ({"a.png": (9, 9)}, "no annotations were found"),
        ({"a.json": DOCUMENT, "a.xml": voc_xml()}, "holds COCO JSON .* and Pascal VOC XML"),
        ({"a.json": [{"image_id": 1, "bbox": [1, 1, 2, 2], "score": 1}]}, "predictions"),
        ({"a.json": json.dumps(DOCUMENT)[:-20]}, r"a\.json"),
        ({"a.yaml": "names: [a]", "b.yaml": "names: [b]"}, "several YOLO configs"),
    ],
)
def test_folders_that_are_not_one_dataset(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write(tmp_path, files))


def test_splits_are_never_merged_by_accident(tmp_path):
    write(tmp_path / "set", {f"{folder}/a.xml": voc_xml() for folder in ("train", "val", "extra")})
    with pytest.raises(InputError, match="has the splits default, train, val"):
        read_dataset(tmp_path / "set")
    for year in (2007, 2012):
        files = {
            "Annotations/a.xml": voc_xml(),
            "Annotations/b.xml": voc_xml(),
            "ImageSets/Main/val.txt": "a",
        }
        write(tmp_path / f"kit/VOC{year}", files | {"../README": ""})
        if year == 2007:
            assert len(read_dataset(tmp_path / "kit", split="val").images) == 1
    with pytest.raises(InputError, match="several VOC datasets"):
        read_dataset(tmp_path / "kit")


def test_missing_paths(tmp_path):
    for name in ("gone", "gone.json", "gone.yaml"):
        with pytest.raises(InputError, match=f"{name}.*Check the path"):
            read_dataset(tmp_path / name)
    with pytest.raises(InputError, match="no such folder of images"):
        read_dataset(write(tmp_path, {"a.json": DOCUMENT}), tmp_path / "gone")


def test_a_link_back_to_its_own_folder_is_not_followed(tmp_path):
    write(tmp_path, {"a.xml": voc_xml(("cat", 1, 1, 5, 5))})
    (tmp_path / "again").symlink_to(tmp_path)
    assert len(read_dataset(tmp_path).images) == 1


@pytest.mark.parametrize(
    "text", [DOTA, "\ufeffimagesource:GoogleEarth\r\ngsd:0.146\r\n" + DOTA.replace("\n", "\r\n")]
)
def test_dota(tmp_path, text):
    files = {"train/labelTxt/P1.txt": text, "train/labelTxt/P0.txt": "", "train/images/P1.png": (64, 48)}
    write(tmp_path, files | {"val/labelTxt/P2.txt": "0 0 5 0 5 5 0 5 harbor 0"})
    table = read_dataset(tmp_path, split="train")
    assert objects(table) == [("P1.png", "plane", 10, 0, 20, 20), ("P1.png", "small vehicle", 10, 20, 40, 20)]
    assert [*table.categories.names] == ["harbor", "plane", "small vehicle"]
    side = np.sqrt(200)
    np.testing.assert_allclose(table.annotations.rotated, [[30, 30, 40, 20, 0], [20, 10, side, side, 45]])
    assert table.annotations.ignore.tolist() == [True, False] and table.images.widths.tolist() == [0, 64]

    write(tmp_path / "run", {"Task1_plane.txt": "P1 0.5 10 10 20 0 30 10 20 20"})
    np.testing.assert_allclose(
        read_predictions(tmp_path / "run", table).annotations.rotated, table.annotations.rotated[1:]
    )


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2 3 4 plane 0", "not a DOTA row"),
        ("1 2 3 x 5 6 7 8 plane 0", "'x'"),
        ("1 2 3 4 5 6 7 8 plane 0.9", "predictions"),
    ],
)
def test_broken_dota_rows_are_named(tmp_path, row, message):
    with pytest.raises(InputError, match=f"P1.txt line 3 .*{message}"):
        read_dataset(write(tmp_path, {"P1.txt": DOTA + row}))


def test_label_maps(tmp_path):
    labels = np.array([[0, 0, 2], [255, 0, 2]], np.uint8)
    write(tmp_path, {"images/val/a.jpg": (3, 2), "annotations/val/keep": ""})
    Image.fromarray(labels).save(tmp_path / "annotations/val/a.png")
    table = read_dataset(tmp_path)
    assert objects(table) == [("a.jpg", "0", 0, 0, 2, 2), ("a.jpg", "2", 2, 0, 1, 2)]
    assert (rle.decode(table.annotations.segmentation(1)) == (labels == 2)).all()
    with pytest.raises(InputError, match=r"a\.png has the value 2, but 2 classes"):
        read_dataset(write(tmp_path, {"classes.txt": "sky\nsea"}))


def test_real_coco_exports_match_themselves(real_sample):
    paths = sorted(real_sample("exports/coco").glob("*/*"))
    assert paths
    for path in paths:
        table, document = read_dataset(path.parent), json.loads(path.read_bytes())
        assert (len(table.images), len(table.annotations)) == (
            len(document["images"]),
            len(document["annotations"]),
        )
        boxes = zip(document["annotations"], table.annotations.boxes.tolist(), strict=True)
        results = [
            {"image_id": a["image_id"], "category_id": a["category_id"], "bbox": box, "score": 1}
            for a, box in boxes
        ]
        unmatchable = [p for p in check_dataset(path).as_dict()["problems"] if p["kind"] == "zero-area"]
        assert (evaluate_coco(path, results).stats[0] == pytest.approx(1)) != bool(unmatchable), path
