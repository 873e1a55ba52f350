"""KITTI, VisDrone and CSV."""

import csv
from collections import Counter

import pytest
from PIL import Image

from tests.annotations.files import objects, voc_xml, write
from tests.annotations.formats.exports import CSV_HEADER, SIZE, kitti_row
from toolkit.annotations import read_dataset
from toolkit.annotations.check import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.evaluation import evaluate_detections
from toolkit.utils.errors import InputError

CAT = [("a.jpg", "cat", 10.5, 20, 39.5, 40)]
OPEN_IMAGES = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf\n"
REGIONS = {
    "Car": kitti_row("Car", 10, 20, 50, 60) + kitti_row("DontCare", 100, 0, 200, 100),
    "car": "10,20,40,40,1,4,0,0\n100,0,100,100,0,0,0,0,\n",
    "van": "10;20;40;40;1;5.0;0;0\n100,0,100,100,0,11,0,0\n",
}


def counts(table):
    found = table.annotations
    return Counter(table.categories.names[row] for row in found.category[~found.iscrowd])


@pytest.mark.parametrize("protocol", ["coco", "voc2012"])
@pytest.mark.parametrize("name", REGIONS)
def test_predictions_in_an_ignored_region_are_not_false(tmp_path, name, protocol):
    table = read_dataset(write(tmp_path / "in", {"labels/a.txt": REGIONS[name], "images/a.jpg": SIZE}))
    convert_dataset(tmp_path / "in", tmp_path / "out.json")

    def score(truth, *boxes):
        number = truth.categories.ids[[*truth.categories.names].index(name)]
        found = [
            {"image_id": truth.images.ids[0], "category_id": number, "bbox": box, "score": 1 - rank / 10}
            for rank, box in enumerate([*boxes, [10, 20, 40, 40]])
        ]
        return evaluate_detections(truth, found, protocol=protocol, pred_options={"classes": "from-0"}).stats[
            0
        ]

    for truth in (table, read_dataset(tmp_path / "out.json")):
        assert score(truth, [110, 10, 9, 9], [150, 50, 9, 9]) == pytest.approx(1)
        assert score(truth, [60, 10, 9, 9]) == pytest.approx(0.5)
    convert_dataset(tmp_path / "in", tmp_path / "yolo", "yolo")
    assert objects(read_dataset(tmp_path / "yolo")) == [("a.jpg", name, 10, 20, 40, 40)]


@pytest.mark.parametrize("protocol", ["coco", "voc2012"])
def test_a_region_does_not_take_the_prediction_of_an_object_within_it(tmp_path, protocol):
    rows = kitti_row("Car", 10, 20, 50, 60) + "".join(kitti_row("DontCare", n, 0, 99, 99) for n in range(3))
    table = read_dataset(write(tmp_path, {"labels/a.txt": rows, "images/a.jpg": SIZE}))
    found = [{"image_id": "a", "category_id": 0, "bbox": [10, 20, 40, 39], "score": 1}]
    assert evaluate_detections(table, found, protocol=protocol).stats[0] == pytest.approx(1)
    assert check_dataset(tmp_path).as_dict()["problems"] == []


def test_kitti_with_grey_images_calibration_and_split_lists(tmp_path):
    files = {
        "ImageSets/train.txt": "000000\n",
        "ImageSets/val.txt": "000001\n",
        "ImageSets/test.txt": "000000",
    }
    for stem, name in (("000000", "Van"), ("000001", "Cyclist")):
        files[f"training/label_2/{stem}.txt"] = kitti_row(name, 10, 20, 50, 60)
        files[f"training/calib/{stem}.txt"] = "P0:" + " 7.2e+02" * 12
        files[f"training/image_2/{stem}.png"] = SIZE
    for image in write(tmp_path, files).rglob("*.png"):
        Image.new("L", SIZE).save(image)
    table = read_dataset(tmp_path, split="val")
    assert objects(table) == [("000001.png", "Cyclist", 10, 20, 40, 40)] and table.images.widths[0] == 200
    assert table.annotations.category.tolist() == [5]
    assert table.annotations.extras[0]["dimensions"] == [1.5, 1.6, 3.9]
    report = check_dataset(tmp_path).as_dict()
    assert (report["format"], report["images"], report["errors"]) == ("KITTI", 2, 0)


def test_visdrone_downloads_are_splits(tmp_path):
    for split in ("train", "val", "test-dev"):
        files = {"annotations/a.txt": "10,20,40,40,0,1,0,2\n", "images/a.jpg": SIZE}
        write(tmp_path / f"VisDrone2019-DET-{split}", files)
    table = read_dataset(tmp_path, split="val")
    assert table.image_root == str(tmp_path / "VisDrone2019-DET-val/images")
    assert objects(table) == [("a.jpg", "pedestrian", 10, 20, 40, 40)] and table.annotations.iscrowd.all()


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("Car", kitti_row("Car", 1, 2, 3, 4).replace("\n", " 0.9\n"), "may be predictions"),
        ("Car", kitti_row("Car", 1, "2,5", 3, 4), "where a number belongs"),
        ("Car", "Car 1 2\n", "not a KITTI row"),
        ("car", "1,2,3,4,0.9,4,-1,-1\n", "may be predictions"),
        ("car", "1,2,3,4,1,12,0,0\n", "not one of 0 to 11"),
        ("car", "1,2,3\n", "not a VisDrone row"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, row, message):
    with pytest.raises(InputError, match=rf"a\.txt line 3 .*{message}"):
        read_dataset(write(tmp_path, {"a.txt": REGIONS[name] + row}))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CSV_HEADER.replace("\n", "\r\n") + '"a.jpg",200,100, cat ,10.5,20,50,60\r\n,,,,,,,\r\n',
        "Boxes\n\nsep=;\n" + CSV_HEADER.replace(",", ";") + "a.jpg;200;100;cat;10,5;20;50;60\n",
        "\tLabel\tX max\tY max\tX min\tY min\tFile Name\r0\tcat\t50\t60\t10.5\t20\tC:\\photos\\a.jpg\r",
        CSV_HEADER + CSV_HEADER + "a.jpg,200,100,cat,50,20,10.5,60,\n",
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    table = read_dataset(write(tmp_path, {"boxes.csv": text, "a.jpg": SIZE}) / "boxes.csv")
    assert objects(table) == CAT and table.images.widths.tolist() == [200]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('a.jpg,200,100,cat,10,20,"1,050",60', "'1,050' as xmax"),
        ("a.jpg,200,100,cat,10,5,20,50,60", "has 9 cells"),
        ("a.jpg,200,100,cat,10,,50,60", "not a finite number"),
        (",200,100,cat,10,20,50,60", "names no image"),
        ("a.jpg,200,100,,10,20,50,60", "names no class"),
        ("a.jpg,40,40,cat,10,20,50,60", "another width or height"),
        ('a.jpg,200,100,"cat,10,20,50,60', "Check its quotes"),
    ],
)
def test_a_bad_csv_row_is_named(tmp_path, row, message):
    text = CSV_HEADER + "a.jpg,200,100,cat,10,20,50,60\n" * 600 + row
    with pytest.raises(InputError, match=f"line 602 .*{message}"):
        read_dataset(write(tmp_path, {"boxes.csv": text}))


def test_a_point_between_semicolons_may_stand_before_thousands(tmp_path):
    text = CSV_HEADER.replace(",", ";") + "a.jpg;2000;1000;cat;10;20;1.250;60"
    with pytest.raises(InputError, match=r"'1\.250' as xmax"):
        read_dataset(write(tmp_path, {"boxes.csv": text}))


def test_roboflow_splits_share_classes_and_keep_empty_images(tmp_path):
    for split, name in (("train", "ant"), ("valid", "cat")):
        rows = f"a.jpg,200,100,{name},10.5,20,50,60\nb.jpg,200,100,,,,,\n"
        write(tmp_path / split, {"_annotations.csv": CSV_HEADER + rows, "a.jpg": SIZE, "c.jpg": SIZE})
    table = read_dataset(tmp_path, split="val")
    assert objects(table) == CAT and [*table.categories.names] == ["ant", "cat"]
    assert [*table.images.file_names] == ["a.jpg", "b.jpg", "c.jpg"]


def test_files_that_differ_only_in_their_ending_are_both_splits(tmp_path):
    text = CSV_HEADER + "a.jpg,200,100,cat,10.5,20,50,60"
    write(tmp_path, {"boxes.csv": text, "boxes.tsv": text.replace(",", "\t").replace("cat", "dog")})
    assert objects(read_dataset(tmp_path, split="boxes.csv")) == CAT
    assert objects(read_dataset(tmp_path, split="boxes.tsv"))[0][1] == "dog"


def test_a_csv_beside_the_labels_that_it_was_made_from_yields(tmp_path):
    files = {"a.xml": voc_xml(("dog", 11, 21, 50, 60)), "all.csv": CSV_HEADER + "a.jpg,200,100,cat,1,2,5,6"}
    assert [*read_dataset(write(tmp_path, files)).categories.names] == ["dog"]
    assert [*read_dataset(tmp_path, format="csv").categories.names] == ["cat"]


def test_open_images(tmp_path):
    rows = "00e1,xclick,/m/2,1,0.05,0.25,0.2,0.6,1,0\n00e1,xclick,/m/1,1,0,1,0,1,0,1\n"
    rows += "0007,xclick,/m/1,1,0,1,0,1,0,0"
    files = {
        "validation-annotations-bbox.csv": OPEN_IMAGES + rows,
        "class-descriptions-boxable.csv": '/m/1,Tortoise\n/m/2,"Cat, tame"\n/m/3,Unused\n',
        "validation/00e1.jpg": SIZE,
    }
    with pytest.raises(InputError, match=r"1 of its 2 images, such as 0007\.jpg.*missing=skip"):
        read_dataset(write(tmp_path, files))
    table = read_dataset(tmp_path, options={"missing": "skip"})
    assert objects(table) == [
        ("00e1.jpg", "Cat, tame", 10, 20, 40, 40),
        ("00e1.jpg", "Tortoise", 0, 0, 200, 100),
    ]
    assert [*table.categories.names] == ["Tortoise", "Cat, tame", "Unused"] and len(table.images) == 1
    assert table.annotations.iscrowd.tolist() == [False, True]
    assert table.annotations.extras[0] == {"IsOccluded": 1}


def test_real_kitti_and_visdrone(real_sample):
    table = read_dataset(real_sample("exports/other/kitti"))
    assert counts(table) == {"Car": 2, "Pedestrian": 1, "Truck": 1, "Cyclist": 1, "Misc": 1}
    assert table.annotations.iscrowd.sum() == 4 * 8
    folder = real_sample("exports/other/visdrone")
    stated = Counter(line.split(",")[5] for line in next(folder.rglob("*.txt")).read_text().split())
    table = read_dataset(folder)
    assert stated.total() == 88 and counts(table)["car"] == stated["4"]
    assert counts(table).total() == 88 - stated["0"] - stated["11"]


def test_real_open_images_columns_with_decimal_commas(real_sample, tmp_path):
    path = real_sample("exports/other/openimages-csv/all_bounding_boxes.csv")
    with pytest.raises(InputError, match="the images are needed"):
        read_dataset(path)
    rows = [*csv.DictReader(path.read_text().splitlines())]
    table = read_dataset(path, write(tmp_path, {row["ImageID"]: (486, 500) for row in rows}))
    assert counts(table) == Counter(row["LabelName"] for row in rows)
    assert objects(table)[0] == ("2007_000027.jpg", "person", 174, 101, 175, 250)
