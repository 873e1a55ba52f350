"""The web, as a server on loopback."""

import json
import os
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from PIL import Image

from toolkit.annotations import read_dataset
from toolkit.checkpoint import DetectionCheckpointer
from toolkit.io import storage
from toolkit.utils.file_io import PathManager


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        if self.server.status:
            return self.send_error(self.server.status)
        if not (self.server.ranges and (span := self.headers["Range"])):
            return super().do_GET()
        start, last = span.removeprefix("bytes=").split("-")
        data = Path(self.translate_path(self.path)).read_bytes()[int(start) : int(last or 1 << 40) + 1]
        self.send_response(206 if data else 416)
        self.end_headers()
        self.wfile.write(data)

    def copyfile(self, source, target):
        target.write(source.read(self.server.cut))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    look_up = socket.getaddrinfo
    monkeypatch.setattr(
        socket,
        "getaddrinfo",
        lambda host, *a: look_up(host, *a) if host == "127.0.0.1" else pytest.fail(host),
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.status, server.ranges, server.cut, server.logins = None, False, -1, []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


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
    assert server.logins == ["Basic bWU6c2VjcmV0"]
    assert {path.name for path in tmp_path.glob("cache/*/*/*")} <= {".lock"}


def test_a_dataset_with_its_images_and_rules(server, tmp_path):
    images = [{"id": 1, "file_name": "a.png"}]
    (tmp_path / "a.json").write_text(json.dumps({"images": images, "categories": [], "annotations": []}))
    (tmp_path / "pixels.ini").write_text("[pixels]\npixel_range = 0, 9")
    Image.new("L", (5, 3)).save(tmp_path / "a.png")
    table = read_dataset(f"{server.url}/a.json", server.url)
    assert table.images.widths.tolist() == [5] and table.pixel_rules.pixel_range == (0, 9)
