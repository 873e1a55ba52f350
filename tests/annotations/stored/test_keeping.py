"""A stored table is the one that a fresh read gives, or it is not served."""

import errno
import gc
import itertools
import json
import logging
import multiprocessing
import os
import shutil
import stat
import time
from dataclasses import replace

import pytest

from tests.annotations.files import coco, write
from tests.annotations.formats.test_conformance import DATASETS, READERS, SIZE, sample
from tests.annotations.tables import contents, random_dataset
from toolkit.annotations import register_format
from toolkit.annotations.formats import registry
from toolkit.annotations.formats.coco.format import Coco
from toolkit.annotations.formats.coco.reader import read_coco
from toolkit.annotations.stored import keeping, packing
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import load_coco_json, register_dataset
from toolkit.data.records import preparing
from toolkit.io import storage
from toolkit.io.pixel_rules import PixelRules
from toolkit.io.remote.cache import Cache
from toolkit.utils.errors import InputError, ToolkitError

NUMBERS = itertools.count()


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch, clean_catalogs):
    """The folder of a cache that keeps the smallest table."""
    monkeypatch.setenv("TOOLKIT_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(keeping, "LEAST_WEIGHT", 0)
    return folder


@pytest.fixture
def built(monkeypatch):
    """The tables that were read, and not mapped."""
    tables, in_order = [], preparing._in_order
    monkeypatch.setattr(preparing, "_in_order", lambda table: tables.append(table) or in_order(table))
    return tables


def settle():
    time.sleep(0.025)


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def entries(cache):
    return [path for path in files_in(cache) if path.name != "size"]


def loaded(path, **reading):
    """All that a user sees of a dataset, or the error."""
    try:
        name, *_ = register_dataset(stem := f"set{next(NUMBERS)}", path, **reading)
        dataset = DatasetCatalog.get_table(name)
    except (ToolkitError, OSError) as error:
        return str(error).replace(f"set{next(NUMBERS) - 1}", "")
    table = dataset.table
    rest = replace(table, images=None, categories=None, annotations=None)
    metadata = MetadataCatalog.get(name).as_dict() | {"name": name.removeprefix(stem)}
    return dataset.records(), contents(table), vars(rest), metadata


def afresh(path, **reading):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOOLKIT_STORE_TABLES", "0")
        return loaded(path, **reading)


def spoil(file):
    """Other bytes of the same size and time of writing."""
    before = file.stat()
    file.write_bytes(b"?" * before.st_size)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", READERS)
def test_every_format_is_stored_and_follows_each_of_its_files(name, tmp_path, built):
    root = sample(name, tmp_path)
    for file, change in itertools.product(files_in(root), (spoil, os.remove)):
        settle()
        first = loaded(root)
        built.clear()
        assert loaded(root) == first and not isinstance(first, str) and not built
        original = file.read_bytes()
        change(file)
        assert loaded(root) == afresh(root), file
        file.write_bytes(original)


@pytest.mark.parametrize("images", [1, 300])
def test_files_that_appear_are_noticed(images, tmp_path, built):
    root = write(tmp_path, DATASETS["yolo"])
    for number in range(1, images):
        os.link(root / "images/a.jpg", root / f"images/{number}.jpg")
    rules = "[pixels]\npixel_range = 0, 9"
    for more in ({"images/b.jpg": SIZE}, {"labels/b.txt": "1 0.5 0.5 0.1 0.1"}, {"pixels.ini": rules}):
        settle()
        before = loaded(root)
        built.clear()
        assert loaded(root) == before and not built
        write(root, more)
        assert before != loaded(root) == afresh(root)


@pytest.mark.parametrize("packed", [False, True])
def test_behind_other_stores_and_in_archives(packed, elsewhere, tmp_path, built):
    path = f"{elsewhere}/data{'.zip' * packed}"
    for width in (40, 41):
        write(tmp_path / "data", {"labels.json": coco((1, 1, [10, 20, width, 40])), "images/a.jpg": SIZE})
        shutil.make_archive(tmp_path / "data", "zip", tmp_path / "data")
        built.clear()
        for _ in range(2):
            assert loaded(path)[0][0]["annotations"][0]["bbox"] == [10, 20, width, 40]
        assert len(built) == 1
        settle()


def test_options_rules_and_the_working_folder_count(tmp_path, monkeypatch):
    document = coco((1, 1, [10, 20, 40, 40]))
    file = (
        write(tmp_path, {"labels.json": document, "images/a.jpg": SIZE, "other/a.jpg": SIZE}) / "labels.json"
    )
    for folder in ("one", "two"):
        (tmp_path / folder).symlink_to(tmp_path)
    (tmp_path / "images/labels.json").write_text(json.dumps(coco((1, 2, [1, 2, 3, 4]))))
    settle()
    variants = [{}, {"options": {"boxes": "xyxy"}}, {"images": tmp_path / "other"}]
    variants += [
        {"metadata": {"exif_frame": "stored"}},
        {"metadata": {"thing_classes": ["dog", "cat", "ox"]}},
    ]
    for reading in variants * 2:
        assert loaded(file, **reading) == afresh(file, **reading)
    for folder, width in [(tmp_path, 40), (tmp_path / "images", 3)] * 2:
        monkeypatch.chdir(folder)
        assert load_coco_json("labels.json", "")[0]["annotations"][0]["bbox"][2] == width
        assert keeping.stored([], lambda: storage.absolute("a")) == str(folder / "a")


def test_classes_follow_the_other_splits(tmp_path):
    root = write(tmp_path, {f"{split}.json": coco((1, 1, [1, 2, 3, 4])) for split in ("train", "val")})
    for classes in (["cat", "dog"], ["dog", "cat"]):
        write(root, {"train.json": coco((1, 1, [1, 2, 3, 4]), classes=classes)})
        settle()
        assert [loaded(root, split="val")[3]["thing_classes"] for _ in range(2)] == [classes] * 2


def test_warnings_are_repeated_and_edits_stay_in_their_process(tmp_path, built, caplog):
    document = random_dataset(0) | {"info": {"year": 2020, "tags": [None, 1.5]}}
    document["annotations"][0]["bbox"][2] = -1
    document["images"].reverse()
    document["images"].append({"id": "last", "file_name": "é.jpg"})
    file = write(tmp_path, {"labels.json": document}) / "labels.json"
    settle()
    seen = []
    for load in (afresh, loaded, loaded):
        caplog.clear()
        with caplog.at_level(logging.INFO, "toolkit"):
            seen.append((load(file, extra_annotation_keys=["attributes"]), [*caplog.messages]))
        DatasetCatalog.get_table(DatasetCatalog.list()[-1]).table.annotations.boxes[:] = 0
    assert seen[0] == seen[1] == seen[2] and "negative side" in str(seen[0][1]) and len(built) == 2


@pytest.fixture
def file(tmp_path):
    write(tmp_path, {"labels.json": random_dataset(0, annotations=200)})
    settle()
    return tmp_path / "labels.json"


def test_small_tables_are_not_stored(file, cache, monkeypatch):
    monkeypatch.setattr(keeping, "LEAST_WEIGHT", 1 << 20)
    assert loaded(file) and not entries(cache)


def test_a_file_that_changes_while_it_is_read_or_just_did(file, cache, monkeypatch):
    def read_then_change():
        text = storage.read_text(file)
        file.write_text("changed")
        return text

    assert keeping.stored([], read_then_change) != "changed"
    shutil.rmtree(cache / "data-1")
    monkeypatch.setattr("toolkit.io.witness.time.time_ns", lambda: file.stat().st_ctime_ns + 1000)
    assert keeping.stored([], lambda: storage.read_text(file)) == "changed" and not entries(cache)


def test_what_was_read_before_a_change_is_not_served_after_it(file):
    keeping.stored([], lambda: [storage.read_text(file), file.write_text("changed"), settle()][0])
    assert keeping.stored([], lambda: storage.read_text(file)) == "changed"


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data["images"][0].update(file_name="s3://me:hunter2@bucket/a.jpg"),
        lambda data: data["images"][1].update(url="https://example.org/a.jpg?X-Amz-Signature=hunter2"),
        lambda data: data.update(info={"api_key": "hunter2"}),
    ],
)
def test_credentials_are_not_stored(change, tmp_path, cache):
    change(document := random_dataset(0))
    file = write(tmp_path, {"labels.json": json.dumps(document).replace("/", "\\/")}) / "labels.json"
    settle()
    assert loaded(file) == afresh(file) and entries(cache)
    assert not any(b"hunter2" in entry.read_bytes() for entry in entries(cache))


def test_entries_are_private_and_a_strangers_are_not_used(file, cache, built, monkeypatch):
    loaded(file)
    modes = {stat.S_IMODE(path.stat().st_mode) for path in cache.rglob("*")}
    assert modes == {0o600, 0o700}
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert loaded(file) == afresh(file) and len(built) == 3


@pytest.mark.parametrize("damage", ["cut", "header", "version"])
def test_damaged_entries_and_other_versions_are_made_anew(damage, file, cache, built, monkeypatch):
    expected = loaded(file)
    gc.collect()
    entry = max(entries(cache), key=lambda path: path.stat().st_size)
    data = entry.read_bytes()
    changed = {
        "cut": data[:-8],
        "header": data.replace(b"Ragged", b"Rugged"),
        "version": data.replace(b"[1, ", b"[0, ", 1),
    }
    entry.write_bytes(changed[damage])
    assert loaded(file) == loaded(file) == expected and len(built) == 2


@pytest.mark.parametrize("fault", ["no folder", "no room", "disk fills up"])
def test_a_cache_that_cannot_be_written_changes_nothing(fault, file, cache, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "no folder":
        monkeypatch.setenv("TOOLKIT_CACHE", str(file / "cache"))
    elif fault == "no room":
        monkeypatch.setenv("TOOLKIT_CACHE_GB", "0.000001")
    else:
        monkeypatch.setattr(os, "fsync", full)
    assert loaded(file) == afresh(file) and not entries(cache)


def test_the_bound_holds_and_a_mapped_entry_stays(cache, monkeypatch):
    monkeypatch.setenv("TOOLKIT_CACHE_GB", "0.0001")
    store = Cache()
    assert store.write("first", [b"a" * 40_000], 40_000)
    held = store.map("first")
    for number in range(5):
        assert store.write(str(number), [bytes(30_000)], 30_000)
        assert sum(entry.stat().st_size for entry in entries(cache)) <= 100_000
    assert store.map("0") is None and store.map("first") == held == b"a" * 40_000
    assert not store.write("large", [bytes(70_000)], 70_000)
    del held
    assert store.write("large", [bytes(70_000)], 70_000) and store.map("first") is None


def _rank(file, log):
    def make():
        with open(log, "a") as lines:
            print("made", file=lines)
        time.sleep(0.2)
        return read_coco(file)

    boxes = keeping.stored([file], make).annotations.boxes
    while not isinstance(boxes, memoryview):
        boxes = boxes.base
    assert type(boxes.obj).__name__ == "mmap"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_ranks_that_start_together_build_once_and_all_map(file, tmp_path):
    ranks = [
        multiprocessing.get_context("fork").Process(target=_rank, args=(file, tmp_path / "log"))
        for _ in range(4)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert [rank.exitcode for rank in ranks] == [0] * 4 and (tmp_path / "log").read_text() == "made\n"


def test_an_added_format_is_stored_if_it_has_a_version(file, built, monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    register_format("own", own := Coco())
    for own.version, reads in [("", 2), ("1", 1), ("2", 1)]:
        built.clear()
        assert loaded(file) == loaded(file) and len(built) == reads


def test_values_come_back_as_they_were_or_are_refused():
    value = [{1: (2, [3.5, None])}, {"dict": True}, PixelRules((0.0, 9.0)), 2**70, "\udc80"]
    assert packing.unpack(memoryview(b"".join(packing.Packed(value).parts()))) == value
    assert keeping.stored([], lambda: {1}) == {1} and keeping.stored([], lambda: {2}) == {2}


def test_errors_are_those_of_a_fresh_read(file):
    load_coco_json(file, "")
    file.unlink()
    with pytest.raises(InputError, match="No such file"):
        load_coco_json(file, "")
