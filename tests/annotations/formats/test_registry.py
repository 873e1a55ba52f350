import csv
import json
import os
import subprocess
import sys

import pytest

from tests.annotations.files import coco, objects, voc_xml, write
from tests.annotations.stores import PREFIXES, upload
from toolkit.annotations import Claim, Format, Layout, read_dataset, read_predictions, register_format
from toolkit.annotations.coco import read_coco
from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.formats import registry
from toolkit.cli import main
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_dataset
from toolkit.io import storage
from toolkit.utils.errors import InputError, UnknownNameError

DOCUMENT = coco((1, 1, [10, 20, 30, 40]))


class Boxes(Format):
    """One file with a box on each line."""

    options = {"delimiter": "what stands between the numbers."}  # noqa: RUF012

    def recognise(self, source):
        return Claim(files) if (files := source.files(".boxes")) else None

    def layout(self, source, files):
        def read(fields, problems):
            lines = storage.read_text(source.locate(files[0])).splitlines()
            rows = csv.reader(lines, delimiter=source.options.get("delimiter", ","))
            return read_coco(coco(*((1, 1, [*map(float, row)]) for row in rows)), problems=problems)

        return Layout({"default": read})

    def write(self, tables, output):
        for split, table in tables.items():
            rows = table.annotations.boxes.tolist()
            output.write(f"{split}.boxes", "".join(",".join(map(str, row)) + "\n" for row in rows))


class Tracks(Format):
    """It is recognised among VOC's files, and not read."""

    title, file_kind, refines = "Tracker", "XML", ("voc",)

    def recognise(self, source):
        files = source.files(".xml")
        return Claim(files) if source.start(files).startswith(b"<tracks") else None


@pytest.fixture(autouse=True)
def own_formats(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    register_format("boxes", Boxes())
    register_format("tracks", Tracks())


def test_a_users_format_works_in_every_command(tmp_path, capsys):
    source, output = str(write(tmp_path / "in", {"a.json": DOCUMENT})), str(tmp_path / "out")
    assert main(["convert", source, output, "--to", "boxes"]) == 0
    assert objects(read_dataset(output)) == objects(read_dataset(source))
    capsys.readouterr()
    assert main(["check", output, "--json"]) == 0 and json.loads(capsys.readouterr().out)["format"] == "boxes"
    assert main(["convert", source, str(tmp_path / "other")]) == 1
    assert "--to boxes or coco or" in capsys.readouterr().err


def test_options_reach_the_format_or_are_refused(tmp_path):
    path = str(write(tmp_path, {"a.boxes": "1;2;3;4", "a.json": DOCUMENT}) / "a.boxes")
    assert main(["convert", path, str(tmp_path / "b.json"), "--option", "delimiter=;"]) == 0
    assert objects(read_dataset(tmp_path / "b.json")) == [("a.jpg", "cat", 1, 2, 3, 4)]
    register_dataset("own_format", path, options={"delimiter": ";"})
    try:
        assert DatasetCatalog.get("own_format")[0]["annotations"][0]["bbox"] == [1, 2, 3, 4]
    finally:
        DatasetCatalog.remove("own_format")
        MetadataCatalog.remove("own_format")
    with pytest.raises(InputError, match=r"no option 'sep'\. It takes delimiter: what stands"):
        read_dataset(path, options={"sep": ";"})
    with pytest.raises(InputError, match=r"COCO has no option 'sep'\. It takes crowds"):
        read_dataset(tmp_path / "a.json", options={"sep": ";"})


def test_two_claims_are_refused_until_one_is_chosen(tmp_path):
    write(tmp_path, {"a.boxes": "1,2,3,4", "a.json": DOCUMENT})
    with pytest.raises(InputError, match=r"a\.boxes.* and COCO JSON .*choose boxes or coco with --from"):
        read_dataset(tmp_path)
    assert objects(read_dataset(tmp_path, format="boxes")) == [("a.jpg", "cat", 1, 2, 3, 4)]
    assert main(["check", str(tmp_path), "--from", "COCO"]) == 0
    with pytest.raises(InputError, match=r"no annotations were found.*Pascal VOC XML"):
        read_dataset(tmp_path, format="voc")
    with pytest.raises(UnknownNameError, match="coco"):
        read_dataset(tmp_path, format="cocoa")


def test_eval_and_report_take_the_flags_for_reading(tmp_path, capsys):
    truth = str(write(tmp_path / "truth", {"a.boxes": "10;20;30;40", "a.json": coco()}))
    found = str(write(tmp_path / "run", {"a.txt": "0 .125 .4 .15 .4 .9"}))
    flags = ["--from", "boxes", "--option", "delimiter=;"]
    assert main(["eval", truth, found, *flags, "--pred-from", "yolo", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bbox"]["AP"] == pytest.approx(100)
    assert main(["eval", truth, found, *flags, "--pred-option", "a=b"]) == 1
    assert "YOLO has no option 'a'" in capsys.readouterr().err
    assert main(["report", truth, found, *flags, "-o", str(tmp_path / "page.html")]) == 0
    assert main(["show", truth, *flags, "-o", str(tmp_path / "sheet.jpg")]) == 0


def test_a_format_that_is_only_recognised_is_named(tmp_path):
    with pytest.raises(InputError, match="holds Tracker XML, which toolkit does not read"):
        read_dataset(write(tmp_path, {"a.xml": "<tracks/>"}))
    assert len(read_dataset(write(tmp_path, {"a.xml": voc_xml()})).images) == 1
    with pytest.raises(InputError, match="tracks cannot be written"):
        convert_dataset(tmp_path / "a.xml", tmp_path / "out", "tracks")
    with pytest.raises(InputError, match="must be an instance"):
        register_format("tracks", Tracks)


def test_predictions_in_a_folder_of_other_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no predictions"):
        read_predictions(write(tmp_path, {"a.jpg": (9, 9)}), read_coco(DOCUMENT))


def test_a_pipe_keeps_its_bytes_for_the_reader():
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as file:
            json.dump(DOCUMENT, file)
        assert len(read_dataset(f"/dev/fd/{reading}").annotations) == 1


def test_a_coco_file_imports_no_other_format(tmp_path):
    code = "import sys, toolkit.annotations as a; a.read_dataset(sys.argv[1]); print(*sys.modules)"
    path = write(tmp_path, {"a.json": DOCUMENT}) / "a.json"
    modules = subprocess.check_output([sys.executable, "-c", code, path], text=True).split()
    formats = {name.split(".")[3] for name in modules if name.startswith("toolkit.annotations.formats.")}
    assert formats == {"coco", "common", "interface", "registry", "source"}
    assert {"PIL", "yaml", "torch"}.isdisjoint(modules)


@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_config_with_several_folders_and_lists_in_another_store(tmp_path, stores, prefix):
    files = {"data.yaml": "train: [x/images, list.txt]\nnames: [cat]", "list.txt": "./y/images/b.jpg"}
    for folder, stem in ("xa", "yb"):
        files |= {f"{folder}/images/{stem}.jpg": (20, 10), f"{folder}/labels/{stem}.txt": "0 .5 .5 1 1"}
    table = read_dataset(upload(write(tmp_path, files), prefix) + "data.yaml")
    assert objects(table) == objects(read_dataset(tmp_path)) and len(table.annotations) == 2
    assert storage.is_file(storage.join(table.image_root, table.images.file_names[1]))


def test_a_failed_upload_leaves_nothing_behind(tmp_path, stores, monkeypatch):
    def write_two(path, write=stores.write):
        if len(stores.files) == 2:
            raise OSError(28, "No space left on device")
        return write(path)

    monkeypatch.setattr(stores, "write", write_two)
    with pytest.raises(OSError, match="No space"):
        convert_dataset(write(tmp_path, {"a.json": DOCUMENT}), "memory://out", "voc")
    assert not stores.files
