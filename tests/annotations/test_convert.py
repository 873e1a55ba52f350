import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from tests.annotations.files import coco, objects, voc_xml, write
from toolkit.annotations import read_dataset, rle
from toolkit.annotations.check.dataset import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.dataset import find_splits
from toolkit.annotations.formats.common import writing
from toolkit.cli import main
from toolkit.utils.errors import InputError

BOXES = coco(
    (1, 2, [10.25, 20, 30, 40.1]),
    (2, 1, [-5, 0, 50, 100]),
    images=("a b.v2.jpg", "x/図.png", "empty.jpg"),
    classes=("no", "<dog> & 'co': #1", "unused"),
)
RING = np.zeros((100, 200), bool)
RING[10:60, 20:90], RING[30:40, 40:50], RING[80:90, 150:160] = True, False, True


def mask_of(table, row):
    mask = table.annotations.segmentation(row)
    return rle.decode(mask) > 0 if isinstance(mask, dict) else rle.polygons_to_bitmask(mask, 100, 200)


def convert(root, document, to, **options):
    done = convert_dataset(write(root, {"in/a.json": document}) / "in/a.json", root / to, to, **options)
    return read_dataset(root / to), dict(done.losses)


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
@pytest.mark.parametrize("with_images", [True, False])
def test_boxes_classes_and_empty_images_survive_a_round_trip(tmp_path, to, with_images):
    if with_images:
        write(tmp_path / "in", {image["file_name"]: (200, 100) for image in BOXES["images"]})
    converted, _ = convert(tmp_path, BOXES, to)
    assert (converted.image_root is not None) == with_images
    convert_dataset(tmp_path / to, tmp_path / "back.json", "coco")
    original, back = read_dataset(BOXES), read_dataset(tmp_path / "back.json")
    first, outside = objects(original)
    assert objects(back) == [first, (*outside[:2], 0, 0, 45, 100) if to == "yolo" else outside]
    assert [*back.categories.names] == [*original.categories.names]
    assert sorted(back.images.file_names) == sorted(original.images.file_names)
    assert back.images.widths.tolist() == [200] * 3 and back.images.ids.dtype == np.int64


def test_coco_keeps_every_field(tmp_path):
    rng = np.random.default_rng(0)
    polygon = (rng.random(600) * 10.0 ** rng.integers(-9, 9, 600)).tolist()
    document = coco(
        (
            1,
            1,
            [1 / 3, 2, 3, 4],
            {"segmentation": [polygon, [1, 1, 5, 1, 5, 5]], "iscrowd": 0, "note": {"é": [None]}},
        ),
        (
            1,
            2,
            [1, 2, 3, 4],
            {"segmentation": rle.encode(RING), "iscrowd": 1, "keypoints": [1, 2, 2], "num_keypoints": 1},
        ),
    )
    document["images"][0] |= {"license": 3, "neg_category_ids": [2], "not_exhaustive_category_ids": []}
    document["categories"][0]["supercategory"] = "pet"
    document["annotations"][0]["id"] = "first"
    document |= {"info": {"year": "2020"}, "licenses": [{"id": 3}], "type": "instances"}
    done = convert_dataset(write(tmp_path, {"a.json": document}) / "a.json", tmp_path / "b.json", "coco")
    assert json.loads((tmp_path / "b.json").read_bytes()) == document and not done.losses
    assert len(COCO(tmp_path / "b.json").anns) == 2


def test_voc_keeps_its_other_elements_through_coco(tmp_path):
    inside = "<pose>Left</pose><difficult>1</difficult><part><name>a</name></part><part><name>b</name></part>"
    write(tmp_path, {"in/a.xml": voc_xml(("cat", 1, 2, 30, 40), inside=inside)})
    convert_dataset(tmp_path / "in", tmp_path / "a.json", "coco")
    convert_dataset(tmp_path / "a.json", tmp_path / "out", "voc")
    before, after = read_dataset(tmp_path / "in"), read_dataset(tmp_path / "out")
    assert objects(before) == objects(after) and after.annotations.ignore.all()
    assert before.annotations.extras[0] == after.annotations.extras[0] != {}


def test_masks_become_single_polygons_and_losses_are_told(tmp_path):
    parts = [[10, 10, 60, 10, 60, 50], [100, 60, 150, 60, 150, 90, 100, 90]]
    document = coco(
        (1, 1, [10, 10, 140, 80], {"segmentation": parts}),
        (1, 1, [20, 10, 140, 80], {"segmentation": rle.encode(RING)}),
        (1, 2, [20, 10, 140, 80], {"segmentation": rle.encode(RING), "iscrowd": 1}),
    )
    table, losses = convert(tmp_path, document, "yolo")
    assert len(table.annotations) == 2 and losses["crowds were left out"] == 1
    assert (mask_of(table, 0) != rle.polygons_to_bitmask(parts, 100, 200)).sum() <= 5
    assert (mask_of(table, 1) != RING).sum() <= 5
    table, losses = convert(tmp_path, document, "voc")
    assert losses["masks were left out"] == 3 and table.annotations.ignore.tolist() == [False, False, True]


def test_poses_keep_their_names_and_flips(tmp_path):
    document = coco(
        (1, 1, [10, 10, 50, 50], {"keypoints": [20, 30, 2, 0, 0, 0, 40, 50, 1]}), classes=["bird"]
    )
    document["categories"][0]["keypoints"] = ["left wing", "beak", "right wing"]
    table, _ = convert(tmp_path, document, "yolo")
    np.testing.assert_allclose(table.annotations.keypoints[0], document["annotations"][0]["keypoints"])
    assert table.extras["flip_idx"] == [2, 1, 0]
    assert table.categories.extras[0]["keypoints"] == ["left wing", "beak", "right wing"]


def test_rotated_boxes_survive_yolo_and_coco(tmp_path):
    box = [100, 50, 60, 20, -70]
    table, _ = convert(tmp_path, coco((1, 1, box)), "yolo")
    np.testing.assert_allclose(table.annotations.rotated, [box], atol=1e-5)
    for task, length in ((None, 5), ("segment", 4)):
        convert_dataset(tmp_path / "yolo", tmp_path / "b.json", "coco", task=task, overwrite=True)
        assert len(json.loads((tmp_path / "b.json").read_text())["annotations"][0]["bbox"]) == length


def test_panoptic_segments_become_masks(tmp_path):
    document = coco()
    segment = {"id": 258, "category_id": 2, "bbox": [20, 10, 140, 80], "area": 3500}
    document["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": [segment]}]
    (tmp_path / "in/a").mkdir(parents=True)
    Image.fromarray(RING[..., None] * np.array([2, 1, 0], np.uint8)).save(tmp_path / "in/a/a.png")
    assert (mask_of(convert(tmp_path, document, "coco")[0], 0) == RING).all()


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
def test_splits_get_one_numbering(tmp_path, to):
    files = {
        "train/a.json": coco((1, 2, [1, 1, 9, 9])),
        "valid/a.json": coco((1, 1, [1, 1, 9, 9]), classes=["dog"]),
    }
    convert_dataset(write(tmp_path / "in", files), tmp_path / "out", to)
    train, val = (read_dataset(tmp_path / "out", split=split) for split in ("train", "val"))
    assert [row[1] for row in objects(train) + objects(val)] == ["dog", "dog"]
    assert [*train.categories.names] == [*val.categories.names] == ["cat", "dog"]


@pytest.mark.parametrize(
    ("to", "splits"),
    [("coco", ["a2", "a!", "a?"]), ("yolo", ["test", "test2", "night"])],
    ids=["coco", "yolo"],
)
def test_a_renamed_split_takes_the_name_of_no_other(tmp_path, to, splits):
    images = "".join(
        f'<image name="{n}.jpg" subset="{split}" width="200" height="100"/>' for n, split in enumerate(splits)
    )
    write(tmp_path, {"in/a.xml": f"<annotations><version>1.1</version>{images}</annotations>"})
    convert_dataset(tmp_path / "in/a.xml", tmp_path / "out", to)
    written = [read_dataset(tmp_path / "out", split=split) for split in find_splits(tmp_path / "out").splits]
    assert sorted(name for table in written for name in table.images.file_names) == [
        "0.jpg",
        "1.jpg",
        "2.jpg",
    ]


def test_an_image_labelled_as_stored_keeps_its_frame(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    (tmp_path / "in").mkdir()
    Image.new("RGB", (200, 100)).save(tmp_path / "in/a.jpg", exif=exif)
    table, losses = convert(tmp_path, coco((1, 1, [10, 20, 30, 40])), "yolo")
    assert objects(table) == [("a.jpg", "cat", 10, 20, 30, 40)] and any("EXIF" in what for what in losses)


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
def test_files_stay_in_the_output_whatever_their_names(tmp_path, to):
    names = [
        "../../up.jpg",
        f"{tmp_path}/absolute.jpg",
        "..\\..\\win.jpg",
        "C:\\x\\a.jpg",
        "a.jpg",
        "A.png",
        "..",
        "a\0\n.jpg",
    ]
    names += [
        ".hidden.jpg",
        "classes.jpg",
        "x" * 300 + ".jpg",
        "",
        "../private.dat",
        "a.txt/b.jpg",
        "test.jpg",
    ]
    root = write(tmp_path / "one/two", {"in/a.jpg": (200, 100), "private.dat": "private"})
    write(tmp_path, {"absolute.jpg": (200, 100)})
    before = {*tmp_path.rglob("*")}
    table, _ = convert(root, coco(*[(n + 1, 1, [n, 1, 9, 9]) for n in range(len(names))], images=names), to)
    assert all(
        path.is_relative_to(root / to) for path in {*tmp_path.rglob("*")} - before - {root / "in/a.json"}
    )
    assert not any(path.read_bytes() == b"private" for path in (root / to).rglob("*") if path.is_file())
    assert sorted(row[2] for row in objects(table)) == [*range(len(names))] and len(table.images) == len(
        names
    )


def test_nothing_that_exists_is_overwritten(tmp_path):
    write(tmp_path, {"in/a.json": BOXES, "full/mine": "mine", "b.json": "mine"})
    (tmp_path / "link.json").symlink_to(tmp_path / "in/a.json")
    for source, output in [
        ("in/a.json", "in/a.json"),
        ("in/a.json", "link.json"),
        ("in", "in/a.json"),
        ("in", "in/out"),
        ("in/a.json", "in"),
    ]:
        with pytest.raises(InputError, match="overlaps the input"):
            convert_dataset(tmp_path / source, tmp_path / output, "coco", overwrite=True)
    for output in ("full", "b.json"):
        with pytest.raises(InputError, match="exists"):
            convert_dataset(tmp_path / "in", tmp_path / output, "coco")
    assert (
        json.loads((tmp_path / "in/a.json").read_text()) == BOXES
        and (tmp_path / "b.json").read_text() == "mine"
    )


def test_a_failure_leaves_nothing_behind(tmp_path, monkeypatch):
    def fail(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writing.Output, "copy_images", fail)
    with pytest.raises(OSError, match="No space"):
        convert(tmp_path, BOXES, "yolo")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_the_command(tmp_path, capsys):
    source = str(write(tmp_path, {"a.json": BOXES}) / "a.json")
    assert main(["convert", source, str(tmp_path / "out")]) == 1
    assert "--to coco or parquet or tar or voc or yolo" in capsys.readouterr().err
    assert main(["convert", source, str(tmp_path / "out"), "--to", "yolo"]) == 0
    output = capsys.readouterr().out
    assert "3 images and 2 annotations from COCO" in output and "lost their ids" in output


@pytest.mark.parametrize("to", ["coco", "voc", "yolo"])
@pytest.mark.parametrize(
    "folders", [["images"], ["labels"], ["data/val2017"], ["train", "val"], ["ImageSets"]]
)
def test_folders_in_names_are_not_taken_for_the_layout(tmp_path, to, folders):
    names = [f"{folder}/a.jpg" for folder in folders]
    write(tmp_path / "in", dict.fromkeys(names, (200, 100)))
    table, _ = convert(tmp_path, coco((1, 2, [10, 20, 30, 40]), images=names), to)
    assert [row[1:] for row in objects(table)] == [("dog", 10, 20, 30, 40)]
    assert [Path(table.image_root, name).is_file() for name in table.images.file_names] == [True] * len(names)


def test_boxes_under_a_pixel_survive_voc(tmp_path):
    table, _ = convert(tmp_path, coco((1, 1, [10, 20, 0.5, 0])), "voc")
    assert objects(table) == [("a.jpg", "cat", 10, 20, 0.5, 0)]


def test_voc_splits_keep_sharing_images_and_unlisted_labels_are_reported(tmp_path):
    lists = {"train": "a\n", "trainval": "a\nb\n", "val": "b\n"}
    files = {f"Annotations/{stem}.xml": voc_xml(("cat", 1, 1, 9, 9), name=f"{stem}.jpg") for stem in "abc"}
    source = write(tmp_path / "in", files | {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()})
    done = convert_dataset(source, tmp_path / "out", "voc", copy_images=False)
    assert {path.stem: path.read_text() for path in (tmp_path / "out/ImageSets/Main").iterdir()} == lists
    assert done.losses == {"label files are in the list of no split, so they were left out": 1}
    assert [(p.kind, p.record) for p in check_dataset(source).problems[""]] == [("in-no-split", "c.xml")]


def test_absent_splits_and_images_are_reported(tmp_path):
    assert convert(tmp_path, BOXES, "coco")[1][writing.NOT_COPIED] == 3
    files = {"data.yaml": "train: train\nval: gone\nnc: 1", "train/a.txt": "", "train/a.jpg": (20, 10)}
    done = convert_dataset(write(tmp_path / "yolo", files), tmp_path / "out", "voc")
    assert done.losses == {"split, val, was left out, as gone is not there": 1}


def test_the_current_folder_is_not_replaced(tmp_path, monkeypatch):
    (tmp_path / "voc").mkdir()
    monkeypatch.chdir(tmp_path / "voc")
    with pytest.raises(InputError, match="the current folder"):
        convert(tmp_path, BOXES, "voc")


def test_an_image_named_like_a_gdal_sidecar_survives_voc(tmp_path):
    source = write(tmp_path, {"in.json": coco((1, 1, [1, 2, 3, 4]), images=("x.aux.jpg",))}) / "in.json"
    convert_dataset(source, tmp_path / "voc", "voc")
    write(tmp_path, {"voc/JPEGImages/x.aux.jpg.aux.xml": "<PAMDataset></PAMDataset>"})
    assert objects(read_dataset(tmp_path / "voc")) == [("x.aux.jpg", "cat", 1, 2, 3, 4)]


@pytest.mark.parametrize("value", ["DIGITS", "[1, 2, DIGITS, 3]", '{"year": -DIGITS}'])
def test_an_integer_that_python_refuses_is_a_clear_error(tmp_path, value):
    text = f'{json.dumps(BOXES)[:-1]}, "info": {value}}}'
    write(tmp_path, {f"{digits}.json": text.replace("DIGITS", "7" * digits) for digits in (4300, 4301)})
    convert_dataset(tmp_path / "4300.json", tmp_path / "out.json", "coco")
    with pytest.raises(InputError, match=r"4301\.json.*line 1.*4,300 digits"):
        convert_dataset(tmp_path / "4301.json", tmp_path / "other.json", "coco")
