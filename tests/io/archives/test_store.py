"""Members of archives that zipfile and tarfile wrote."""

import io
import json
import random
import shutil
import struct
import tarfile
import tracemalloc
import zipfile

import pytest
import torch

from tests.annotations.files import coco, write
from toolkit.cli import main
from toolkit.data import DatasetCatalog, DatasetMapper, MetadataCatalog, build_detection_test_loader
from toolkit.data.datasets import register_dataset
from toolkit.evaluation import COCOEvaluator
from toolkit.io import storage
from toolkit.io.archives.tar_index import write_tar
from toolkit.structures import Boxes, Instances

NOISE = random.Random(0).randbytes(150_000)
FILES = {"a/b/noise": NOISE, "a/zeros": bytes(99_000), "empty": b"", f"é {'x' * 120}": b"long name"}


def pack(path, files, method=zipfile.ZIP_DEFLATED):
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, str):
                info.type, info.linkname, data = tarfile.SYMTYPE, data, b""
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize(("name", "method"), [("a.tar", 0), ("a.zip", 0), ("a.ZIP", 8), ("a.zip", 12)])
def test_members_are_listed_and_read_by_ranges(tmp_path, elsewhere, name, method):
    pack(tmp_path / name, FILES, method)
    for root in (f"{tmp_path}/{name}", f"{elsewhere}/{name}"):
        assert storage.is_file(root) and storage.is_folder(root) and not storage.exists(f"{root}/b")
        assert storage.entries(root) == ([*FILES][2:], ["a"])
        assert storage.entries(f"{root}/a/") == (["zeros"], ["b"])
        for member, data in FILES.items():
            for start, stop in [(0, None), (0, 9), (5, None), (7, 3), (40_000, 90_000), (200_000, None)]:
                assert storage.read_bytes(f"{root}/{member}", start, stop) == data[start:stop]
            with storage.open_binary(f"{root}/{member}") as file:
                assert file.read(4) + file.read() == data


def test_a_folder_with_such_a_name_and_an_archive_in_another(tmp_path):
    write(tmp_path, {"folder.zip/a": "loose"})
    assert storage.is_local(tmp_path / "folder.zip/a") and storage.entries(tmp_path / "folder.zip")[0] == [
        "a"
    ]
    inner = {"in.tar": pack(tmp_path / "in.tar", FILES).read_bytes()}
    assert storage.read_bytes(pack(tmp_path / "a.zip", inner, 0) / "in.tar/a/b/noise") == NOISE
    with pytest.raises(OSError, match="compressed within another"):
        storage.read_bytes(pack(tmp_path / "b.zip", inner) / "in.tar/empty")


def test_names_as_windows_and_macos_write_them(tmp_path):
    path = pack(tmp_path / "a.zip", {"/": b"", ".\\images\\XX.jpg": b"1"})
    path.write_bytes(path.read_bytes().replace(b"XX", "é".encode()))
    assert storage.read_bytes(path / "images/é.jpg") == b"1"


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_names_stay_inside(tmp_path, name):
    write(tmp_path, {"beside": "outside"})
    for member in ("../beside", "a/../../beside", "..\\beside"):
        with pytest.raises(OSError, match="leads out of the archive"):
            storage.entries(pack(tmp_path / name, {member: b"1"}))
    path = pack(tmp_path / name, {f"{tmp_path}/beside": b"inside"})
    assert storage.read_bytes(f"{path}{tmp_path}/beside") == b"inside"
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(f"{path}/../beside")
    with pytest.raises(OSError, match="Read-only"), storage.atomic_write(path / "new"):
        pass


def test_links_are_followed_only_inside(tmp_path):
    write(tmp_path, {"beside": "outside"})
    links = {"a/near": "../beside", "up": "../beside", "whole": f"{tmp_path}/beside"}
    path = pack(tmp_path / "a.tar", links | {"beside": b"inside"})
    assert storage.read_bytes(path / "a/near") == b"inside"
    for name in ("up", "whole"):
        with pytest.raises(OSError, match="link to no file in the archive"):
            storage.read_bytes(path / name)


@pytest.mark.parametrize(("stated", "message"), [(1 << 30, "past the limit"), (100, "checksum")])
def test_a_member_that_inflates_too_far_is_refused_without_inflating_it(tmp_path, stated, message):
    data = bytearray(pack(tmp_path / "a.zip", {"a": bytes(20 << 20)}).read_bytes())
    struct.pack_into("<I", data, data.rindex(b"PK\1\2") + 24, stated)
    (tmp_path / "a.zip").write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(OSError, match=message):
            storage.read_bytes(tmp_path / "a.zip/a")
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_a_truncated_archive_is_an_error(tmp_path, name):
    whole = pack(path := tmp_path / name, {"a": NOISE[:700], "b": NOISE[:900]}).read_bytes()
    cuts = [whole[:size] for size in range(0, len(whole.rstrip(b"\0")) - 8, 128)]
    for data in [*cuts, whole[:1536] + bytes(2 << 20)]:
        path.write_bytes(data)
        with pytest.raises(OSError, match="truncated") as raised:
            storage.entries(path)
        assert raised.value.filename == str(path)


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archive_that_has_changed_is_never_misread(tmp_path, elsewhere, name):
    pack(tmp_path / name, {"a": b"old", "b": b"other"})
    assert storage.read_bytes(tmp_path / name / "a") == storage.read_bytes(f"{elsewhere}/{name}/a") == b"old"
    pack(tmp_path / name, {"b": NOISE, "a": b"new"})
    assert storage.read_bytes(tmp_path / name / "a") == b"new"
    with pytest.raises(OSError, match="has changed"):
        storage.read_bytes(f"{elsewhere}/{name}/a")
    assert storage.is_folder(f"{elsewhere}/{name}") and storage.read_bytes(f"{elsewhere}/{name}/a") == b"new"


def test_commands_the_loader_and_the_evaluator_take_a_zip(tmp_path, capsys):
    names, box = ("a.jpg", "b.jpg", "c.jpg"), [10, 20, 40, 40]
    files = {"labels.json": coco((1, 1, box), images=names)} | dict.fromkeys(names, (200, 100))
    path = shutil.make_archive(tmp_path / "birds", "zip", write(tmp_path / "loose", files))
    write(tmp_path, {"found.json": [{"image_id": 1, "category_id": 1, "bbox": box, "score": 1}]})
    assert main(["eval", path, str(tmp_path / "found.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bbox"]["AP"] == pytest.approx(100)
    assert main(["report", path, str(tmp_path / "found.json"), "-o", str(tmp_path / "a.html")]) == 0
    assert main(["show", path, "-o", str(tmp_path / "a.png")]) == 0

    register_dataset("zipped", path)
    try:
        mapper = DatasetMapper(is_train=False, augmentations=[], image_format="RGB")
        batches = [*build_detection_test_loader(DatasetCatalog.get("zipped"), mapper=mapper, num_workers=2)]
        for name, [sample] in zip(names, batches, strict=True):
            assert torch.equal(sample["image"], mapper({"file_name": f"{tmp_path}/loose/{name}"})["image"])
        found = Instances((100, 200), pred_boxes=Boxes(torch.tensor([[10.0, 20, 50, 60]])))
        found.scores, found.pred_classes = torch.ones(1), torch.zeros(1, dtype=torch.long)
        (evaluator := COCOEvaluator("zipped")).reset()
        evaluator.process(batches[0], [{"instances": found}])
        assert evaluator.evaluate()["bbox"]["AP"] == pytest.approx(100)
    finally:
        DatasetCatalog.remove("zipped")
        MetadataCatalog.remove("zipped")


def test_our_tars_index_is_not_trusted_once_another_program_has_added_to_it(tmp_path):
    with open(path := tmp_path / "a.tar", "wb") as file:
        write_tar([(name, data, len(data) < 99) for name, data in FILES.items()], file)
    assert storage.read_many(path, [*FILES]) == [*FILES.values()]
    with tarfile.open(path) as archive:
        assert {name: archive.extractfile(name).read() for name in FILES} == FILES
    with tarfile.open(path, "a") as archive:
        archive.addfile(tarfile.TarInfo("added"))
    assert storage.entries(path)[0] == ["added", *[*FILES][2:]]
