"""The web, as a server on loopback."""

import json
import os
import shutil
from functools import partial

import pytest
import torch
from PIL import Image

from tests.annotations.files import coco, objects, write
from toolkit.annotations import read_dataset
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.io import storage
from toolkit.io.remote import http
from toolkit.utils.file_io import PathManager


@pytest.mark.parametrize("query", ["", "?from=https://a//b"])
def test_ground_truth_that_has_changed_is_read_anew(server, tmp_path, query):
    for name in "ab":
        document = {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": name}]}
        (tmp_path / "é val.json").write_text(json.dumps(document | {"annotations": []}))
        url = f"{server.url}/é val.json{query}"
        assert [*read_dataset(url).categories.names] == [name]
        with PathManager.open(url) as file:
            assert json.load(file)["categories"][0]["name"] == name
    assert storage.absolute(url) == url and not storage.exists(f"{server.url}/none")


@pytest.mark.parametrize("server_has_ranges", [False, True])
def test_ranges(server, tmp_path, server_has_ranges):
    server.ranges = server_has_ranges
    (tmp_path / "a").write_bytes(data := b"0123456789")
    for start, stop in [(0, None), (3, None), (3, 5), (8, 20), (5, 5), (20, None)]:
        assert storage.read_bytes(f"{server.url}/a", start, stop) == data[start:stop]


def test_weights_are_kept_while_they_are_unchanged_or_out_of_reach(server, tmp_path):
    def publish(value, time):
        torch.save({"weight": torch.full((1, 1), value)}, tmp_path / "w.pth")
        os.utime(tmp_path / "w.pth", (time, time))

    def load():
        DetectionCheckpointer(model := torch.nn.Linear(1, 1, bias=False)).load(f"{server.url}/w.pth")
        return model.weight.item()

    publish(1.0, 2000)
    assert load() == 1
    server.cut = 1  # A second download would fail.
    assert load() == 1
    server.cut = -1
    publish(2.0, 1000)  # An older file takes its place.
    assert load() == 2 and len([*tmp_path.glob("cache/*/*/*.pth")]) == 1
    server.status = 403
    with pytest.raises(PermissionError):
        load()
    server.status = 503
    assert load() == 2
    server.shutdown()
    server.server_close()
    assert load() == 2
    with pytest.raises(ConnectionError, match=r"w\.pth"):
        storage.read_bytes(f"{server.url}/w.pth")


@pytest.mark.parametrize(
    "read", [storage.read_bytes, storage.local_path, partial(storage.read_bytes, stop=8)]
)
def test_a_broken_download_is_an_error_that_shows_no_secret(server, tmp_path, read):
    (tmp_path / "a").write_bytes(b"0123456789")
    server.cut = 4
    with pytest.raises(ConnectionError) as raised:
        read(server.url.replace("//", "//me:secret@") + "/a?token=secret")
    assert raised.value.filename == f"{server.url}/a" and "secret" not in str(raised.value)
    assert server.logins == ["Basic bWU6c2VjcmV0"] * 5
    assert {path.name for path in tmp_path.glob("cache/*/*/*")} <= {".lock"}


def test_a_dataset_with_its_images_and_rules(server, tmp_path):
    images = [{"id": 1, "file_name": "a.png"}]
    (tmp_path / "a.json").write_text(json.dumps({"images": images, "categories": [], "annotations": []}))
    (tmp_path / "pixels.ini").write_text("[pixels]\npixel_range = 0, 9")
    Image.new("L", (5, 3)).save(tmp_path / "a.png")
    table = read_dataset(f"{server.url}/a.json", server.url)
    assert table.images.widths.tolist() == [5] and table.pixel_rules.pixel_range == (0, 9)


@pytest.mark.parametrize("fault", [500, 503, 429, 408, "late", "dropped"])
@pytest.mark.parametrize("read", [storage.read_bytes, storage.local_path, storage.is_file])
def test_faults_are_retried_a_bounded_number_of_times(server, tmp_path, delays, monkeypatch, fault, read):
    monkeypatch.setattr("toolkit.io.remote.connections.TIMEOUT_SECONDS", 0.1 if fault == "late" else 30)
    (tmp_path / "a").write_bytes(b"0123")
    server.faults = [fault] * 9
    with pytest.raises(ConnectionError, match="5 attempts") as raised:
        read(f"{server.url}/a")
    assert raised.value.filename == f"{server.url}/a"
    assert [0.25 <= delay / 2**n <= 0.5 for n, delay in enumerate(delays)] == [True] * 4
    server.faults = [fault]
    assert read(f"{server.url}/a") and not server.faults


@pytest.mark.parametrize("status", [400, 403, 404])
def test_a_refusal_is_not_retried(server, status):
    server.status = status
    with pytest.raises(OSError, match=str(status)):
        storage.read_bytes(f"{server.url}/a")
    assert len(server.logins) == 1


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_is_read_by_ranges_and_anew_once_it_has_changed(server, tmp_path, kind):
    url, server.ranges = f"{server.url}/set.{kind}", True
    for name in ("cat", "a bird"):
        files = {"labels.json": coco((1, 1, [1, 2, 3, 4]), classes=[name]), "images/a.jpg": (200, 100)}
        shutil.make_archive(tmp_path / "set", kind, write(tmp_path / "set", files))
        server.faults = [None, 503, "dropped"] * 3
        table = read_dataset(url)
        assert objects(table) == [("a.jpg", name, 1, 2, 3, 4)] and table.image_root == f"{url}/images"
    server.faults, server.logins = [], []
    assert storage.read_bytes(f"{url}/images/a.jpg") == (tmp_path / "set/images/a.jpg").read_bytes()
    assert len(server.logins) == 1
    server.ranges = False
    with pytest.raises(OSError, match="sends no parts"):
        read_dataset(url)


def test_detectron2_paths_lead_to_its_server(server, tmp_path, monkeypatch):
    monkeypatch.setattr(http, "DETECTRON2_ADDRESS", f"{server.url}/zoo/")
    saved, model = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    DetectionCheckpointer(saved, tmp_path / "zoo/ImageNet").save("net")
    DetectionCheckpointer(model).load("detectron2://ImageNet/net.pth")
    assert torch.equal(model.weight, saved.weight)
    assert os.path.isfile(PathManager.get_local_path("detectron2://ImageNet/net.pth"))
    assert not PathManager.exists("detectron2://ImageNet/other.pth")
