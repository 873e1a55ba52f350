"""What every format in the registry is held to. A new one needs a sample here unless it writes its own."""

import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from tests.annotations.files import coco, objects, voc_xml, write
from tests.annotations.formats.exports import READ, UNREAD
from tests.annotations.stores import PREFIXES, files_below, upload
from toolkit.annotations import Evidence, Source, format_names, get_format, read_dataset, read_predictions
from toolkit.annotations.check import check_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.dataset import find_layout
from toolkit.io import storage
from toolkit.utils.errors import InputError

SIZE = (200, 100)
# Every sample holds this one object, under other names where its format dictates them.
EXPECTED = [("a.jpg", "cat", 10, 20, 40, 40)]
NAMES = {
    "cityscapes": ("ulm/a_leftImg8bit.png", "car"),
    "sa-1b": ("a.jpg", "object"),
    "visdrone": ("a.jpg", "car"),
}
CLASSES = {"classes.txt": "cat\ndog\n"}


def label_map():
    labels, file = np.full(SIZE[::-1], 255, np.uint8), io.BytesIO()
    labels[20:60, 10:50] = 0
    Image.fromarray(labels).save(file, "PNG")
    return file.getvalue()


# The first file of a sample holds its annotations.
DATASETS = {
    "cityscapes": {
        "gtFine/val/ulm/a_gtFine_polygons.json": {
            "imgWidth": 200,
            "imgHeight": 100,
            "objects": [{"label": "car", "polygon": [[10, 20], [49, 20], [49, 59], [10, 59]]}],
        },
        "leftImg8bit/val/ulm/a_leftImg8bit.png": SIZE,
    },
    "coco": {"labels.json": coco((1, 1, [10, 20, 40, 40])), "images/a.jpg": SIZE},
    "dota": {"labelTxt/a.txt": "10 20 50 20 50 60 10 60 cat 0\n", "images/a.jpg": SIZE} | CLASSES,
    # Its one object has class 0 and the rest is unlabelled, which looks like a black and white mask.
    "label-maps": {
        "masks/a.png": label_map(),
        "images/a.jpg": SIZE,
        "pixels.ini": "[pixels]\nbinary_masks = false",
    }
    | CLASSES,
    "voc": {"Annotations/a.xml": voc_xml(("cat", 11, 21, 50, 60)), "JPEGImages/a.jpg": SIZE} | CLASSES,
    "yolo": {"labels/a.txt": "0 0.15 0.4 0.2 0.4\n", "images/a.jpg": SIZE} | CLASSES,
}
DATASETS |= READ | UNREAD
PREDICTIONS = {
    "class-results": {"comp4_det_test_cat.txt": "a 0.5 11 21 50 60\n"},
    "coco": {"found.json": [{"image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 40], "score": 0.5}]},
    "yolo": {"a.txt": "0 0.15 0.4 0.2 0.4 0.5\n"},
}

READERS = [name for name in format_names() if get_format(name).reads]
WRITERS = [name for name in format_names() if get_format(name).writes]


def sample(name, folder):
    if name in DATASETS:
        return write(folder / "sample", DATASETS[name])
    convert_dataset(write(folder / "original", DATASETS["coco"]), folder / "sample", name)
    return folder / "sample"


def expected(name):
    return [(*NAMES[name], *EXPECTED[0][2:])] if name in NAMES else EXPECTED


def assert_only_claim(name, path):
    """No other format is as sure of these files, unless this one says that it refines it."""
    source, own = Source(path), get_format(name)
    assert find_layout(path).format.title == own.title
    for other in {*format_names()} - {name, *own.refines}:
        claim = get_format(other).recognise(source)
        assert claim is None or claim.evidence < min(own.recognise(source).evidence, Evidence.PROVED), other


@pytest.mark.parametrize("name", format_names())
def test_every_format_is_described_and_has_a_sample(name):
    format = get_format(name)
    assert format.title and {*format.refines} <= {*format_names()} - {name}
    assert name in DATASETS or format.writes or (name in PREDICTIONS and not format.reads)


@pytest.mark.parametrize("name", [name for name in format_names() if name in DATASETS])
def test_a_sample_is_recognised_by_its_format_alone(tmp_path, name):
    path = sample(name, tmp_path)
    if get_format(name).reads:
        assert_only_claim(name, path)
        return
    for named in (path, path / next(iter(DATASETS[name]))):
        with pytest.raises(InputError, match=f"holds {re.escape(get_format(name).title)}"):
            read_dataset(named)


@pytest.mark.parametrize("name", format_names())
def test_other_files_are_not_recognised(tmp_path, name):
    files = {"a.jpg": SIZE, "b.png": SIZE, "README.txt": "Hello", "run.json": {"lr": 1}, "run.yaml": "lr: 1"}
    claim = get_format(name).recognise(Source(write(tmp_path, files)))
    assert claim is None or claim.evidence == Evidence.POSSIBLE


@pytest.mark.parametrize("name", READERS)
def test_a_sample_is_read_and_passes_the_check(tmp_path, name):
    table = read_dataset(path := sample(name, tmp_path), format=name)
    assert objects(table) == expected(name) and (table.images.widths[0], table.images.heights[0]) == SIZE
    report = check_dataset(path, table.image_root).as_dict()
    assert (report["format"], report["problems"]) == (get_format(name).title, [])


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_written_is_recognised_and_reads_back(tmp_path, name):
    boxes = (1, 2, [10, 20, 30, 40]), (1, 1, [0, 0, 200, 100]), (3, 1, [5.5, 6.25, 7, 8])
    images = ("a.jpg", "empty.jpg", "café 1.jpg")
    document = coco(*boxes, images=images, classes=("cat", "hot dog & co"))
    files = {"labels.json": document} | dict.fromkeys(images, SIZE)
    write(tmp_path / "in", {f"{split}/{file}": files[file] for split in ("train", "val") for file in files})
    convert_dataset(tmp_path / "in", tmp_path / "out", name)
    assert_only_claim(name, tmp_path / "out")
    before, after = (read_dataset(tmp_path / folder, split="train") for folder in ("in", "out"))
    assert objects(after) == objects(before) and len(after.images) == 3
    assert [*after.categories.names] == [*before.categories.names]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", READERS)
def test_another_store_is_read_and_checked_like_a_folder(tmp_path, stores, name, prefix):
    remote = upload(local := sample(name, tmp_path), prefix)
    table, local_table = read_dataset(remote), read_dataset(local)
    assert objects(table) == expected(name)
    assert storage.is_file(storage.join(table.image_root, table.images.file_names[0]))
    reports = [
        json.dumps(check_dataset(path, read.image_root).as_dict()).replace(read.image_root, "")
        for path, read in ((remote, table), (local, local_table))
    ]
    assert reports[0].partition('"format"')[2] == reports[1].partition('"format"')[2]


@pytest.mark.parametrize(("kind", "within"), [("zip", "."), ("zip", "sample"), ("tar", "sample")])
@pytest.mark.parametrize("name", READERS)
def test_an_archive_is_read_checked_and_converted_like_a_folder(tmp_path, name, kind, within):
    folder = sample(name, tmp_path)
    archive = shutil.make_archive(tmp_path / "packed", kind, folder if within == "." else tmp_path, within)
    shutil.rmtree(folder)
    if kind == "zip" and name in ("tar", "parquet"):
        with pytest.raises(OSError, match="compressed within another archive"):
            read_dataset(archive)
        return
    table = read_dataset(archive)
    assert objects(table) == expected(name) and table.image_root.startswith(archive)
    assert check_dataset(archive, table.image_root).as_dict()["problems"] == []
    convert_dataset(archive, tmp_path / "out", "coco")
    assert check_dataset(tmp_path / "out", tmp_path / "out/images").count("error") == 0


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", WRITERS)
def test_another_store_is_converted_like_a_folder(tmp_path, stores, name, prefix):
    local = sample("coco", tmp_path)
    convert_dataset(local, tmp_path / "out", name)
    convert_dataset(upload(local, f"{prefix}in"), f"{prefix}out", name)
    assert files_below(f"{prefix}out") == files_below(tmp_path / "out")
    assert objects(read_dataset(f"{prefix}out")) == EXPECTED
    with pytest.raises(InputError, match="not an empty folder"):
        convert_dataset(local, f"{prefix}out", name)


@pytest.mark.parametrize("name", [name for name in READERS if name in DATASETS])
def test_a_damaged_file_is_named(tmp_path, name):
    path, labels = sample(name, tmp_path), next(iter(DATASETS[name]))
    whole = (path / labels).read_bytes()
    (path / labels).write_bytes(whole[: len(whole) // 2] + b" ?")
    with pytest.raises(InputError, match=os.path.basename(labels)):
        read_dataset(path)
    assert check_dataset(path).count("error")


@pytest.mark.parametrize("prefix", ["", *PREFIXES])
@pytest.mark.parametrize("name", PREDICTIONS)
def test_predictions_are_recognised_and_read(tmp_path, stores, name, prefix):
    truth, folder = read_dataset(sample("coco", tmp_path)), write(tmp_path / "run", PREDICTIONS[name])
    path = os.path.join(upload(folder, prefix) if prefix else folder, next(iter(PREDICTIONS[name])))
    for chosen in (None, name):
        found = read_predictions(path, truth, format=chosen)
        assert objects(found) == EXPECTED and found.annotations.scores.tolist() == [0.5]
