"""Exactly the files that a config or a layout names are read."""

import json

import pytest

from tests.annotations.files import coco, objects, voc_xml, write
from toolkit.annotations import read_dataset
from toolkit.annotations.check.dataset import check_dataset
from toolkit.annotations.dataset import find_layout
from toolkit.utils.errors import InputError

ROW, SIZE = "0 0.5 0.5 0.2 0.4\n", (100, 80)
CONFIG = "train: images/train\nval: images/val\nnames: [cat]\n"
DOTA_ROW = "10 20 50 20 50 60 10 60 {} 0\n"


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("settings")))


def labelled(*images):
    """Each image, with a label where Ultralytics expects it."""
    labels = ("labels/".join(name.rsplit("images/", 1))[:-3] + "txt" for name in images)
    return dict.fromkeys(images, SIZE) | dict.fromkeys(labels, ROW)


def two_splits(folder, stem=""):
    return labelled(f"{folder}/images/train/{stem}t.jpg", f"{folder}/images/val/{stem}v.jpg")


def found(path, images=None):
    """The names of the images in each split."""
    splits = find_layout(path, images).splits
    return {split: sorted(read_dataset(path, images, split=split).images.file_names) for split in splits}


def kinds(path):
    return sorted(problem["kind"] for problem in check_dataset(path).as_dict()["problems"])


@pytest.mark.parametrize("path", ["mine", "datasets/mine", "../datasets/mine", "/home/me/datasets/mine"])
@pytest.mark.parametrize("named", ["mine.yaml", ""])
def test_a_config_beside_a_folder_of_datasets(tmp_path, path, named):
    files = two_splits("datasets/mine") | two_splits("datasets/other", "x")
    write(tmp_path, files | {"mine.yaml": f"path: {path}\n{CONFIG}"})
    assert found(tmp_path / named) == {"train": ["t.jpg"], "val": ["v.jpg"]}


def test_a_path_counts_from_the_working_folder_or_ultralytics_own(tmp_path, monkeypatch):
    settings = {"Ultralytics/settings.json": {"datasets_dir": str(tmp_path / "store")}}
    write(tmp_path, two_splits("store/mine") | settings | {"configs/a.yaml": f"path: mine\n{CONFIG}"})
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "store")
        assert found(tmp_path / "configs/a.yaml")["val"] == ["v.jpg"]
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    assert found(tmp_path / "configs/a.yaml")["val"] == ["v.jpg"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.yaml": f"path: gone\n{CONFIG}"} | two_splits("datasets/other"), "none of its splits is there"),
        ({"a.yaml": f"path: x\n{CONFIG}"} | two_splits("datasets/x") | two_splits("x"), "fits both"),
        ({"a.yaml": "train: /x/images\nval: /y/images\nnc: 1"} | labelled("images/a.jpg"), "none of its"),
        ({"a.yaml": f"{CONFIG}train: images/val"} | two_splits("."), '"train" stands twice'),
        ({"a.yaml": CONFIG, "images/train/a.jpg": SIZE, "xml/a.xml": voc_xml()}, "no image of any split has"),
        ({"a.yaml": "train: a.json\nnc: 1", "a.json": coco()}, "name it in place of the config"),
        (
            {"x/data.yaml": CONFIG, "y/data.yaml": "names: [dog]"} | two_splits("x") | two_splits("y"),
            "several datasets",
        ),
    ],
)
def test_nothing_wider_is_read_in_place_of_what_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write(tmp_path, files), split="train")


@pytest.mark.parametrize("entry", ["extra/images/train", "/mnt/extra/images/train", "night/images/val"])
def test_an_absent_folder_is_not_shortened_into_another(tmp_path, entry):
    write(tmp_path, two_splits(".") | {"data.yaml": f"train: images/train\ntest: {entry}\nnames: [cat]"})
    assert found(tmp_path) == {"train": ["t.jpg"]} and kinds(tmp_path) == ["missing-split"]


def test_splits_never_come_from_two_datasets(tmp_path):
    write(
        tmp_path,
        labelled("mine/images/train/t.jpg", "images/val/x.jpg") | {"a.yaml": f"path: mine\n{CONFIG}"},
    )
    assert found(tmp_path) == {"train": ["t.jpg"]}


def test_every_listed_folder_is_a_split(tmp_path):
    config = f"{CONFIG}minival: few.txt\nnight: images/night\ntrain_ratio: 0.8\nbackup: labels"
    files = {"data.yaml": config, "few.txt": "./images/val/v.jpg"} | labelled("images/night/n.jpg")
    assert found(write(tmp_path, two_splits(".") | files)) == {
        "train": ["t.jpg"],
        "val": ["v.jpg"],
        "minival": ["v.jpg"],
        "night": ["n.jpg"],
    }


def test_a_list_means_its_own_images_once(tmp_path):
    files = {
        "data.yaml": "train: [a.txt, a.txt]\nnc: 1",
        "a.txt": "# few\n./images/a.png\n",
        "images/a.jpg": SIZE,
    }
    assert found(write(tmp_path, files | labelled("images/a.png", "images/b.png"))) == {"train": ["a.png"]}
    with pytest.raises(InputError, match="has no image"):
        read_dataset(write(tmp_path, {"a.txt": "./images/a.png\n./images/gone.png"}))


@pytest.mark.parametrize("config", [{}, {"data.yaml": "train: images\nnames: [cat]"}])
def test_neither_name_nor_first_line_makes_a_label_none(tmp_path, config):
    for stem in ("license_plate_01", "valley", "street", "notes"):
        write(tmp_path, {f"images/{stem}.jpg": SIZE, f"labels/{stem}.txt": f"#{'x' * 5000}\n{ROW}"})
    write(tmp_path, config | {"labels/README.txt": "Resized to 640 x 640", "names.txt": "valley\nstreet"})
    assert len(read_dataset(tmp_path).annotations) == 4 and not kinds(tmp_path)
    with pytest.raises(InputError, match=r"valley\.txt line 1"):
        read_dataset(write(tmp_path, {"labels/valley.txt": "to do"}))


def test_dota_rows_under_a_yolo_config(tmp_path):
    config = "path: ../datasets/roboflow\ntrain: train/images\nval: valid/images\nnc: 2\nnames: [ship, plane]"
    for split in ("train", "valid"):
        files = {f"{split}/images/a.jpg": SIZE, f"{split}/labelTxt/a.txt": DOTA_ROW.format("plane")}
        write(tmp_path, files | {"data.yaml": config})
    for path in (tmp_path, tmp_path / "data.yaml"):
        table = read_dataset(path, split="val")
        assert objects(table) == [("a.jpg", "plane", 10, 20, 40, 40)] and table.annotations.category == [1]
    assert find_layout(tmp_path).format.title == "DOTA"
    with pytest.raises(InputError, match="Only the file has 'tank'"):
        read_dataset(write(tmp_path, {"valid/labelTxt/a.txt": DOTA_ROW.format("tank")}), split="val")


def test_a_list_of_images_beside_dota_labels(tmp_path):
    write(tmp_path, {"imgnamefile.txt": "P1\n", "labelTxt/P1.txt": DOTA_ROW.format("plane")})
    assert objects(read_dataset(tmp_path)) == [("P1.png", "plane", 10, 20, 40, 40)]


def test_labels_pair_with_their_own_images_only(tmp_path):
    files = {"images/night/a.jpg": SIZE, "labels/day/a.txt": ROW, "images/B.jpg": SIZE, "labels/b.txt": ROW}
    write(
        tmp_path, files | {"images/c.jpg": SIZE, "labels/c.jpg.txt": ROW, "data.yaml": "train: images\nnc: 1"}
    )
    assert [row[0] for row in objects(read_dataset(tmp_path))] == ["B.jpg", "c.jpg"]
    assert kinds(tmp_path) == ["no-image"]


def test_an_image_of_a_kind_that_cannot_be_read_is_not_passed_over(tmp_path):
    write(tmp_path, labelled("images/a.jpg") | {"images/b.heic": b"\0\0\0\x18ftypheic", "labels/b.txt": ROW})
    assert kinds(tmp_path) == ["unreadable-image"]


@pytest.mark.parametrize("config", [{}, {"set/data.yaml": CONFIG}])
def test_one_folder_of_images_does_not_put_every_image_in_every_split(tmp_path, config):
    files = {"set/labels/train/t.txt": ROW, "set/labels/val/v.txt": ROW, "all/t.jpg": SIZE, "all/v.jpg": SIZE}
    write(tmp_path, files | config)
    assert found(tmp_path / "set", tmp_path / "all") == {"train": ["t.jpg"], "val": ["v.jpg"]}
    assert found(tmp_path / "set/labels/train", tmp_path / "all") == {"default": ["t.jpg"]}


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["train", "night"], {"train", "default"}),
        (["train", "eval", "holdout"], {"train", "eval", "holdout"}),
        (["training/train", "training/val"], {"train", "val"}),
        (["bus", "car", "train"], {"default"}),
    ],
)
def test_folders_beside_a_split_are_not_merged_into_it(tmp_path, folders, splits):
    write(tmp_path, {f"{folder}/a.xml": voc_xml() for folder in folders} | {"README": ""})
    assert {*find_layout(tmp_path).splits} == splits


def test_a_dataset_in_a_subfolder_is_read_by_its_config(tmp_path):
    files = two_splits("set") | labelled("set/images/old/o.jpg") | {"set/data.yaml": CONFIG, "README.md": ""}
    assert found(write(tmp_path, files)) == {"train": ["t.jpg"], "val": ["v.jpg"]}


def test_each_coco_file_is_read_or_reported(tmp_path):
    names = ["instances_train", "person_keypoints_train", "lvis_v1_train", "val"]
    write(tmp_path, {f"{name}.json": json.dumps(coco(images=[name])) for name in names} | {"test.json": ""})
    assert found(tmp_path) == {"train": ["instances_train"], "val": ["val"]}
    problems = check_dataset(tmp_path).as_dict()["problems"]
    assert [p["record"] for p in problems if p["kind"] == "in-no-split"] == [
        "lvis_v1_train.json",
        "test.json",
    ]


def test_a_config_in_a_subfolder_hides_no_other_dataset(tmp_path):
    write(tmp_path, two_splits("yolo") | {"yolo/data.yaml": CONFIG, "coco/a.json": coco()})
    with pytest.raises(InputError, match=r"holds YOLO .* and COCO"):
        read_dataset(tmp_path, split="train")


def test_a_copy_of_a_dataset_is_not_taken_for_the_original(tmp_path, monkeypatch):
    write(tmp_path, two_splits("mine") | two_splits("copy") | {"copy/data.yaml": f"path: mine\n{CONFIG}"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="fits both"):
        read_dataset(tmp_path / "copy", split="train")


@pytest.mark.parametrize("folder", ["ImageSets/Main", "ImageSets"])
def test_the_lists_of_voc_keep_its_splits_apart(tmp_path, folder):
    for split in ("train", "val"):
        write(
            tmp_path,
            {f"Annotations/{split}.xml": voc_xml(name=f"{split}.jpg"), f"{folder}/{split}.txt": split},
        )
    assert found(tmp_path) == {"train": ["train.jpg"], "val": ["val.jpg"]}
