"""Tar shards and Parquet, in both directions against `webdataset` and `datasets`."""

import gzip
import io
import itertools
import os
import random
import shutil

import pytest
import torch
from PIL import Image

from tests.annotations.files import coco, objects, write
from toolkit.annotations import read_dataset
from toolkit.annotations.convert import convert_dataset
from toolkit.data import DatasetCatalog, DatasetMapper, MetadataCatalog, build_detection_test_loader
from toolkit.data.datasets import register_dataset
from toolkit.io import storage
from toolkit.utils.errors import InputError

os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = "1"
datasets, webdataset = pytest.importorskip("datasets"), pytest.importorskip("webdataset")

NAMES = [f"{n}.jpg" for n in range(6)]
# As xywh they are no corners, and as xyxy they would leave the image as sizes.
BOXES = [[120 + n, 60, 50, 30] for n in range(6)]
EXPECTED = [(["cat", "dog"][n % 2], *box) for n, box in enumerate(BOXES)]


@pytest.fixture(autouse=True)
def offline(monkeypatch, own_stores):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(host))


def found(table):
    return sorted((row[1:] for row in objects(table)), key=lambda row: row[1])


def jpeg(seed):
    noise = Image.frombytes("RGB", (200, 100), random.Random(seed).randbytes(60_000))
    noise.save(file := io.BytesIO(), "JPEG", quality=100)
    return file.getvalue()


def images_of(table):
    return [storage.read_bytes(storage.join(table.image_root, name)) for name in table.images.file_names]


def samples(form="xywh", boxes=BOXES):
    boxes = [[x, y, x + w, y + h] for x, y, w, h in boxes] if form == "xyxy" else boxes
    return [{"objects": {"bbox": [box], "category": [n % 2]}} for n, box in enumerate(boxes)]


def their_dataset(rows):
    fields = {
        "bbox": datasets.List(datasets.List(datasets.Value("float32"), length=4)),
        "category": datasets.List(datasets.ClassLabel(names=["cat", "dog"])),
    }
    rows = [row | {"image": {"bytes": jpeg(n), "path": None}} for n, row in enumerate(rows)]
    return datasets.Dataset.from_list(rows, datasets.Features(image=datasets.Image(), objects=fields))


def theirs(kind, rows, folder):
    if kind == "memory":
        return their_dataset(rows)
    if kind == "parquet":
        for n in range(2):
            shard = their_dataset(rows).shard(2, n, contiguous=True)
            shard.to_parquet(folder / f"data/train-0000{n}-of-00002.parquet")
        return folder
    with webdataset.ShardWriter(str(folder / "train-%03d.tar"), maxcount=2, verbose=0) as writer:
        for n, row in enumerate(rows):
            writer.write({"__key__": str(n), "jpg": jpeg(n), "json": row})
    return write(folder, {"classes.txt": "cat\ndog\n"})


def ours(kind, folder, monkeypatch, *more):
    monkeypatch.setattr("toolkit.annotations.formats.shards.writing.SHARD_BYTES", 1.5 * len(jpeg(0)))
    boxes = [(n + 1, n % 2 + 1, box, *more[n : n + 1]) for n, box in enumerate(BOXES)]
    files = {"train.json": coco(*boxes, images=NAMES)} | {name: jpeg(n) for n, name in enumerate(NAMES)}
    convert_dataset(write(folder / "loose", files), folder / "out", kind)
    return folder / "out"


@pytest.mark.parametrize("form", ["xywh", "xyxy"])
@pytest.mark.parametrize("kind", ["tar", "parquet", "memory"])
def test_theirs_are_read_and_the_form_of_the_boxes_is_proved(tmp_path, kind, form):
    table = read_dataset(theirs(kind, samples(form), tmp_path))
    assert found(table) == EXPECTED and images_of(table) == [*map(jpeg, range(6))]
    assert table.images.widths.tolist() == [200] * 6


@pytest.mark.parametrize("kind", ["tar", "parquet", "memory"])
def test_boxes_that_fit_both_forms_need_the_option(tmp_path, kind):
    source = theirs(kind, samples(boxes=[[10, 10, 40, 30]] * 6), tmp_path)
    with pytest.raises(InputError, match="--option boxes=xywh"):
        read_dataset(source)
    assert found(read_dataset(source, options={"boxes": "xyxy"}))[0] == ("cat", 10, 10, 30, 20)


def test_areas_prove_the_form_and_classes_may_be_names(tmp_path):
    row = {"annotations": [{"bbox": [10, 10, 40, 30], "area": 600, "label": "dog"}]}
    assert found(read_dataset(theirs("tar", [row] * 4, tmp_path))) == [("dog", 10, 10, 30, 20)] * 4


def test_whole_numbers_with_a_point_and_names_as_macos_writes_them(tmp_path):
    boxes = [{"bbox": BOXES[0], "category": label} for label in (1.0, "e\u0301")]
    folder = theirs("tar", [{"image_id": 7.0, "bbox_format": "XYWH", "objects": boxes}], tmp_path)
    table = read_dataset(write(folder, {"classes.txt": "\u00e9\ndog\n"}))
    assert table.images.ids.tolist() == [7] and table.annotations.category.tolist() == [1, 0]


def test_webdataset_reads_ours(tmp_path, monkeypatch):
    pattern = f"{ours('tar', tmp_path, monkeypatch)}/train-{{00000..00002}}-of-00003.tar"
    read = [*webdataset.WebDataset(pattern, shardshuffle=False).decode()]
    assert [sample["jpg"] for sample in read] == [*map(jpeg, range(6))]
    assert [sample["json"]["objects"]["bbox"] for sample in read] == [[box] for box in BOXES]


def test_datasets_reads_ours(tmp_path, monkeypatch):
    folder = str(ours("parquet", tmp_path, monkeypatch))
    read = datasets.load_dataset(folder, split="train", cache_dir=str(tmp_path / "cache"))
    assert read.features["objects"]["category"].feature.names == ["cat", "dog"]
    assert [(row["image"].size, *row["objects"]["bbox"]) for row in read] == [((200, 100), b) for b in BOXES]
    assert found(read_dataset(read.shuffle(seed=0).select(range(6)))) == EXPECTED
    convert_dataset(read, tmp_path / "again", "coco")
    assert found(read_dataset(tmp_path / "again")) == EXPECTED


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_masks_keypoints_and_crowds_survive(tmp_path, monkeypatch, kind):
    polygon = {"segmentation": [[120, 60, 170, 60, 170, 90]], "keypoints": [130, 70, 2]}
    crowd = {"segmentation": {"size": [100, 200], "counts": [12160, 30, 7810]}, "iscrowd": 1}
    after = read_dataset(ours(kind, tmp_path, monkeypatch, polygon, crowd)).annotations
    before = read_dataset(tmp_path / "loose").annotations
    for row in range(6):
        assert after.segmentation(row) == before.segmentation(row)
        assert after.keypoints[row].tolist() == before.keypoints[row].tolist()
    assert after.iscrowd.tolist() == before.iscrowd.tolist() and (after.areas == before.areas).all()


@pytest.mark.parametrize(("kind", "folder"), [("tar", ""), ("parquet", "data")])
def test_patterns_and_missing_or_truncated_shards(tmp_path, monkeypatch, kind, folder):
    folder = ours(kind, tmp_path, monkeypatch) / folder
    for pattern, rows in {"*": range(6), "{00001..00002}-*": range(2, 6), "00001-of-00003": (2, 3)}.items():
        assert found(read_dataset(folder / f"train-{pattern}.{kind}")) == [EXPECTED[row] for row in rows]
    last = folder / f"train-00002-of-00003.{kind}"
    os.truncate(last, last.stat().st_size // 2)
    with pytest.raises(OSError, match=f"truncated.*{last.name}"):
        read_dataset(folder)
    last.unlink()
    with pytest.raises(InputError, match="2 of the 3 shards"):
        read_dataset(folder)
    with pytest.raises(InputError, match=f"{last.name}: there is no such shard"):
        read_dataset(folder / f"train-{{00000..00002}}-of-00003.{kind}")
    shutil.copytree(folder, tmp_path / "both/full")
    shutil.copytree(folder, tmp_path / "both/mini")
    with pytest.raises(InputError, match="Name one folder"):
        read_dataset(tmp_path / "both")


def test_a_dataset_dict_has_splits_and_a_stream_is_refused():
    both = datasets.DatasetDict(train=their_dataset(samples()), test=their_dataset(samples()[:4]))
    for split, count in (("train", 6), ("test", 4)):
        table = read_dataset(both, split=split)
        assert found(table) == EXPECTED[:count] and images_of(table) == [*map(jpeg, range(count))]
    with pytest.raises(InputError, match="without streaming=True"):
        read_dataset(both["train"].to_iterable_dataset())


@pytest.mark.parametrize("name", ["train.tar.gz", "train-*.tgz", "train.tar"])
def test_a_compressed_tar_is_refused_with_the_remedy(tmp_path, name):
    shard = theirs("tar", samples(), tmp_path) / "train-000.tar"
    (tmp_path / name.replace("*", "0")).write_bytes(gzip.compress(shard.read_bytes()))
    with pytest.raises((InputError, OSError), match="gunzip"):
        read_dataset(tmp_path / name)


@pytest.mark.parametrize("seed", range(12))
def test_columns_give_the_table_that_samples_give(tmp_path, monkeypatch, seed):
    import pyarrow.parquet

    draw, ids = random.Random(seed), itertools.count(7)
    fields = {
        "bbox": lambda: [draw.uniform(1, 40) for _ in range(4)],
        "label": lambda: draw.choice(['a "b"', "é"] if seed % 2 else [3, 10]),
        "id": lambda: next(ids) % (1000 if seed % 3 else 4),
        "area": lambda: draw.choice([1e-7, 50.0, 1e21]),
        "iscrowd": lambda: draw.random() < 0.3,
        "segmentation": lambda: [[1.0, 1, 30, 1, draw.uniform(2, 30), 30]] * draw.randrange(3),
        "keypoints": lambda: [1, 2, 2],
    }
    keys, rows = ["bbox", "label", *draw.sample([*fields][2:], 3)], []
    for n in range(9):
        listed = [{key: fields[key]() for key in keys} for _ in range(n % 4)]
        listed = listed if seed < 6 else {key: [each[key] for each in listed] for key in keys}
        image = {"image": {"bytes": b"1", "path": f"{n}.jpg"}, "image_id": f"id{n % (5 + seed)}"}
        rows.append(image | {"width": 200, "height": 100, "objects": listed})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "a.parquet")

    def read(but):
        with monkeypatch.context() as patch:
            patch.setattr(f"toolkit.annotations.formats.shards.{but[0]}", but[1])
            table = read_dataset(path, options={"boxes": "xywh"})
        each = table.annotations
        columns = [table.images.ids, each.ids, each.areas, each.iscrowd, each.boxes, each.num_keypoints]
        masks = [*map(each.segmentation, range(len(each)))]
        return objects(table), masks, [column is None or column.tolist() for column in columns]

    assert read(("document.Document.add_sample", None)) == read(
        ("arrow_columns.add_columns", lambda *_: False)
    )


@pytest.mark.parametrize("kind", ["tar", "parquet", "memory"])
def test_workers_load_the_same_batches(tmp_path, kind):
    register_dataset(
        "sharded", theirs(kind, samples(), tmp_path), split="default" if kind == "memory" else "train"
    )
    try:
        mapper = DatasetMapper(is_train=False, augmentations=[], image_format="RGB")
        records = DatasetCatalog.get("sharded")
        alone, forked = (
            [*build_detection_test_loader(records, mapper=mapper, num_workers=n)] for n in (0, 2)
        )
        assert MetadataCatalog.get("sharded").thing_classes == ["cat", "dog"] and len(alone) == 6
        assert all(torch.equal(a["image"], b["image"]) for [a], [b] in zip(alone, forked, strict=True))
    finally:
        DatasetCatalog.remove("sharded")
        MetadataCatalog.remove("sharded")
