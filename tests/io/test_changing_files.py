"""Files that change while they are read, and pipes, which can be read only once."""

import json
import os
import subprocess
import sys
import threading

import pytest
import torch

from toolkit import _C
from toolkit.annotations import read_dataset
from toolkit.annotations.check.dataset import check_dataset
from toolkit.annotations.coco import read_coco
from toolkit.checkpoint.files import read_checkpoint
from toolkit.cli import main
from toolkit.data import DatasetCatalog, MetadataCatalog
from toolkit.data.datasets import register_dataset
from toolkit.evaluation import COCOEvaluator
from toolkit.utils.errors import InputError

BOX = {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40]}
TRUTH = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 100, "height": 80}],
    "categories": [{"id": 1, "name": "a"}],
    "annotations": [{"id": n, "area": 0.5, "note": "x", **BOX} for n in range(1, 2001)],
}


@pytest.mark.parametrize("size", [0, 5000, 1 << 17, 1 << 20])
def test_json_that_changes_size_as_it_is_read_is_an_error(tmp_path, monkeypatch, size):
    (path := tmp_path / "a.json").write_text(json.dumps(TRUTH))
    read_file = _C.json.read_file
    monkeypatch.setattr(_C.json, "read_file", lambda *a: os.truncate(path, size) or read_file(*a))
    with pytest.raises(InputError, match=r"a\.json: the file changed while it was read"):
        read_coco(path)


def test_json_that_is_rewritten_again_and_again_never_ends_the_process(tmp_path):
    code = """
import faulthandler, os, sys, threading
from toolkit import _C
faulthandler.enable()
file = open(sys.argv[1], "r+b", 0)
text = file.read()
options = _C.json.Options(False, True, True, True, True)
for trial in range(40):
    os.pwrite(file.fileno(), text, 0)
    cutter = threading.Timer(trial / 1e4, os.truncate, [sys.argv[1], trial * 4099])
    cutter.start()
    try:
        _C.json.read_file(file.fileno(), len(text), options, 1 + trial % 3, 1 << 14)
    except ValueError:
        pass
    cutter.join()
os.truncate(sys.argv[1], 8192)
assert _C.json.read_file(file.fileno(), len(text) // 65536 * 65536, options, 2, 1 << 12) is None
"""
    (path := tmp_path / "a.json").write_text(json.dumps(TRUTH | {"annotations": TRUTH["annotations"] * 20}))
    subprocess.run([sys.executable, "-c", code, path], check=True)


def test_weights_outlive_their_file_and_a_change_while_loading_is_an_error(tmp_path, monkeypatch):
    torch.save({"w": torch.ones(1 << 16)}, path := tmp_path / "a.pth")
    contents, data = read_checkpoint(str(path)), path.read_bytes()
    os.truncate(path, 0)
    assert contents["model"]["w"].sum() == 1 << 16
    path.write_bytes(data)
    load = torch.load
    monkeypatch.setattr(torch, "load", lambda *a, **k: os.truncate(path, 99) or load(*a, **k))
    with pytest.raises(OSError, match="changed while it was read"):
        read_checkpoint(str(path))


@pytest.fixture(params=["named", "unnamed"])
def piped(request, tmp_path):
    """Makes a pipe that gives some bytes once."""

    def make(data, name="pipe"):
        if request.param == "named":
            os.mkfifo(path := str(tmp_path / name))
            end = path
        else:
            reading, end = os.pipe()
            request.addfinalizer(lambda: os.close(reading))
            path = f"/dev/fd/{reading}"

        def write():
            with open(end, "wb") as file:
                file.write(data if isinstance(data, bytes) else json.dumps(data).encode())

        threading.Thread(target=write, daemon=True).start()
        return path

    return make


@pytest.mark.timeout(60)
def test_everything_reads_a_pipe_once(piped, tmp_path, capsys):
    # Areas below 1 make the reader go through the text a second time.
    assert read_coco(piped(TRUTH, "a")).annotations.areas[0] == 1200
    assert len(read_dataset(piped(TRUTH, "b")).annotations) == 2000
    assert check_dataset(piped(TRUTH, "c")).as_dict()["annotations"] == 2000
    one = TRUTH | {"annotations": TRUTH["annotations"][:1]}
    assert main(["eval", piped(one, "d"), piped([BOX | {"score": 1}], "e"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bbox"]["AP"] == pytest.approx(100)
    assert main(["convert", piped(one, "f"), str(tmp_path / "out"), "--to", "voc"]) == 0
    COCOEvaluator(piped(one, "i"), output_dir=tmp_path)
    register_dataset("piped", piped(one, "g"))
    try:
        assert DatasetCatalog.get("piped") == DatasetCatalog.get("piped") != []
    finally:
        DatasetCatalog.remove("piped")
        MetadataCatalog.remove("piped")
    torch.save({"w": torch.ones(2)}, tmp_path / "a.pth")
    assert read_checkpoint(piped((tmp_path / "a.pth").read_bytes(), "h"))["model"]["w"].tolist() == [1, 1]


@pytest.mark.timeout(60)
def test_a_named_pipe_that_is_filled_again_gives_the_new_text(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    for count in (1, 2):
        text = json.dumps(TRUTH | {"annotations": TRUTH["annotations"][:count]})
        threading.Thread(target=path.write_text, args=[text], daemon=True).start()
        assert len(read_dataset(path).annotations) == count
