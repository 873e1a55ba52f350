import json

import numpy as np
from PIL import Image

from tests.annotations.files import coco, run_capped, voc_xml, write
from toolkit.annotations.check.dataset import check_dataset
from toolkit.cli import main
from toolkit.data.datasets.shapes import write_shapes


def found(path, images=None):
    return sorted(
        (p["severity"], p["kind"], p["record"]) for p in check_dataset(path, images).as_dict()["problems"]
    )


def test_a_sound_dataset_is_summarised(tmp_path, capsys):
    document = coco((1, 2, [1, 1, 9, 9]), (1, 2, [-5, 1, 150, 90]), images=("a.jpg", "b.jpg"))
    assert main(["check", str(write(tmp_path, {"a.json": document})), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [report[key] for key in ("format", "images", "annotations", "categories", "problems")] == [
        "COCO",
        2,
        2,
        2,
        [],
    ]
    [summary] = report["splits"].values()
    assert summary["images_without_objects"] == 1 and summary["widths"] == {
        "min": 200,
        "median": 200,
        "max": 200,
    }
    assert summary["object_sizes"] == {"small": 1, "medium": 0, "large": 1}
    assert [entry["annotations"] for entry in summary["classes"]] == [0, 2]


def test_every_problem_is_listed_with_its_record(tmp_path, capsys):
    box = [1, 1, 9, 9]
    rows = [
        (1, 1, box),
        (1, 1, box),
        (1, 2, box),
        (1, 1, [5, 5, 0, 9]),
        (1, 1, [200, 5, 9, 9]),
        (7, 1, box),
        (1, 9, box),
    ]
    write(tmp_path, {"a.json": coco(*rows, images=("a.jpg", "a.jpg"), classes=("cat", "\x1b[2Jdog"))})
    assert found(tmp_path) == [
        ("error", "missing-category", "annotation 7"),
        ("error", "missing-image", "annotation 6"),
        ("warning", "duplicate-box", "annotation 2 (image 1)"),
        ("warning", "duplicate-file", "image 2"),
        ("warning", "outside-image", "annotation 5 (image 1)"),
        ("warning", "zero-area", "annotation 4 (image 1)"),
    ]
    assert main(["check", str(tmp_path)]) == 1
    output = capsys.readouterr().out
    assert "error: annotation 6 names image 7" in output and "2 errors" in output and "\x1b" not in output


def test_images_are_decoded_on_request(tmp_path):
    names = ("sound.jpg", "gone.jpg", "cut.jpg", "small.jpg", "turned.jpg")
    write(tmp_path, {"a.json": coco(images=names), "sound.jpg": (200, 100), "small.jpg": (100, 50)})
    write(tmp_path, {"cut.jpg": (tmp_path / "sound.jpg").read_bytes()[:-200]})
    exif = Image.Exif()
    exif[0x112] = 6
    Image.new("RGB", (100, 200)).save(tmp_path / "turned.jpg", exif=exif)
    assert found(tmp_path) == []
    assert found(tmp_path, tmp_path) == [
        ("error", "missing-image", "image 2"),
        ("error", "size-mismatch", "image 4"),
        ("error", "unreadable-image", "image 3"),
        ("warning", "exif-rotated", "image 5"),
    ]


def test_panoptic_pngs_must_hold_the_listed_segments(tmp_path):
    document = coco()
    segments = [{"id": 5, "category_id": 1, "bbox": [0, 0, 200, 100]}]
    document["annotations"] = [{"image_id": 1, "file_name": "a.png", "segments_info": segments}]
    write(tmp_path, {"pan.json": document, "images/a.jpg": (200, 100), "pan/a.png": (200, 100)})
    assert found(tmp_path, tmp_path / "images") == [("error", "bad-label-map", "image 1")]
    Image.fromarray(np.full((100, 200, 3), (5, 0, 0), np.uint8)).save(tmp_path / "pan/a.png")
    assert found(tmp_path, tmp_path / "images") == []


def test_images_in_two_splits(tmp_path):
    names = ("1.jpg", "2.jpg", "3.jpg")
    for split, classes in (("train", ("cat", "dog")), ("valid", ("dog", "cat"))):
        write(
            tmp_path,
            {f"{split}/{name}": (200, 100) for name in names}
            | {f"{split}/a.json": coco(images=names, classes=classes)},
        )
    for source, copy in (("1.jpg", "1.jpg"), ("2.jpg", "3.jpg")):
        write(tmp_path, {f"valid/{copy}": (tmp_path / "train" / source).read_bytes()})
    by_name = [("warning", "classes-differ", "split valid"), ("warning", "in-two-splits", "image 1.jpg")]
    assert found(tmp_path) == by_name
    assert found(tmp_path, tmp_path) == [*by_name, ("warning", "in-two-splits", "image 3.jpg")]


def test_trainval_may_repeat_train(tmp_path):
    lists = {f"ImageSets/Main/{name}.txt": "a" for name in ("train", "trainval")}
    assert found(write(tmp_path, lists | {"Annotations/a.xml": voc_xml()})) == []
    assert len(found(write(tmp_path, {"ImageSets/Main/test.txt": "a"}))) == 2


def test_text_formats_go_on_after_an_error(tmp_path):
    rows = "0 .5 .5 .1 .1\n5 .5 .5 .1 .1\nx\n0 .5 .5 .1 .1"
    write(tmp_path, {"classes.txt": "cat", "a.txt": rows, "a.jpg": (9, 9), "b.txt": "", "c.jpg": "text"})
    assert found(tmp_path) == [
        ("error", "bad-number", "a.txt line 3"),
        ("error", "missing-category", "a.txt line 2"),
        ("error", "unreadable-image", "c.jpg"),
        ("warning", "duplicate-box", "object 2 of a.jpg"),
        ("warning", "no-image", "b.txt"),
    ]


def test_an_unreadable_file_is_a_problem_and_torch_is_not_imported(tmp_path):
    write(tmp_path, {"in/train/a.json": coco((1, 1, [1, 1, 5, 5])), "in/val/a.json": '{"images": ['})
    code = """
import sys
from toolkit.cli import main
print(main(["check", sys.argv[1] + "/in", "--images", sys.argv[1]]))
status = main(["convert", sys.argv[1] + "/in/train", sys.argv[1] + "/out", "--to", "yolo"])
print(status, "torch" in sys.modules)
"""
    output = run_capped(code, tmp_path)
    assert (
        "error: [val] " in output
        and "Split train" in output
        and "\n1\n" in output
        and output.endswith("0 False\n")
    )


def test_decode_finds_a_broken_image_in_any_split(tmp_path):
    for split in ("train", "valid"):
        write_shapes(tmp_path / split / "_annotations.coco.json", tmp_path / split, num_images=1)
    next((tmp_path / "valid").glob("*.jpg")).write_bytes(b"no image")
    assert [main(["check", str(tmp_path), *flags]) for flags in ([], ["--decode"])] == [0, 1]
