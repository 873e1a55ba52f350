"""TLS, and the real clients of the Hugging Face Hub and Google's storage, against stand-ins on loopback."""

import json
import re
import shutil
import ssl
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest

from tests.io.remote.conftest import Handler
from tests.io.remote.shards import COUNT, jpeg, pack
from toolkit.annotations import read_dataset
from toolkit.io import storage
from toolkit.io.remote.read_ahead import ReadAhead

TOKEN = "dummy-s3cr3t"


def check_reading(root, path, tmp_path):
    """The dataset is read whole, and anew after it has changed."""
    for seed in (0, 1):
        pack("parquet", tmp_path / "birds", seed)
        table = read_dataset(f"{root}/{path}")
        paths = [storage.join(table.image_root, name) for name in table.images.file_names][:5]
        paths.append(f"{root}/loose/images/05.jpg")
        with ReadAhead({}, whole_runs=True).serving(paths, []):
            assert [*map(storage.read_bytes, paths)] == [jpeg(seed + n) for n in range(6)]
        assert len(table.annotations) == COUNT and Path(storage.local_path(paths[5])).read_bytes() == jpeg(
            seed + 5
        )
    for start, stop in [(3, None), (3, 9), (9, 1 << 20), (1 << 20, None), (1 << 20, 1 << 21)]:
        assert storage.read_bytes(paths[5], start, stop) == jpeg(6)[start:stop]
    with pytest.raises(FileNotFoundError):
        storage.stamp(f"{root}/none")


def check_refusal(server, path, delays):
    server.status = 403
    with pytest.raises(PermissionError) as raised:
        storage.read_bytes(path)
    assert raised.value.filename == path and TOKEN not in str(raised.value) and not delays


def test_https(serve, tmp_path, monkeypatch, delays):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *files], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    server = serve(type("KeptOpen", (Handler,), {"protocol_version": "HTTP/1.1"}), tls)
    server.ranges, path = True, pack("parquet", tmp_path / "birds")
    with pytest.raises(OSError, match=r"not trusted.*SSL_CERT_FILE"):
        storage.read_bytes(f"{server.url}/birds/loose/train.json")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    check_reading(f"{server.url}/birds", path, tmp_path)
    check_refusal(server, f"{server.url}/a", delays)


class Service(Handler):
    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        if self.server.status:
            return self.send_error(self.server.status)
        address = urlsplit(self.path)
        self.answer(unquote(address.path), {key: value for key, [value] in parse_qs(address.query).items()})

    do_HEAD = do_POST = do_DELETE = do_GET

    def send_json(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


class Hub(Service):
    """The dataset me/birds."""

    def answer(self, path, query):
        top = Path(self.directory, "birds")
        if path == "/api/datasets/me/birds":
            return self.send_json({"id": "me/birds"})
        if (match := re.fullmatch("/api/datasets/me/birds/tree/main/?(.*)", path)) and (
            top / match[1]
        ).is_dir():
            return self.send_json([self.entry(each, top) for each in (top / match[1]).iterdir()])
        self.send_file(top / path.removeprefix("/datasets/me/birds/resolve/main/").lstrip("/"))

    def entry(self, path, top):
        kind = "directory" if path.is_dir() else "file"
        return {"type": kind, "path": str(path.relative_to(top)), "size": path.stat().st_size, "oid": "0"}

    def send_error(self, code):
        self.send_response(code)
        self.send_header("X-Error-Code", "EntryNotFound" if code == 404 else "GatedRepo")
        self.end_headers()


def test_the_hugging_face_hub(serve, tmp_path, monkeypatch, delays):
    hub, constants = map(pytest.importorskip, ("huggingface_hub", "huggingface_hub.constants"))
    server = serve(Hub)
    settings = {"ENDPOINT": server.url, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}
    for name, value in (settings | {"HF_HUB_DISABLE_XET": True}).items():
        monkeypatch.setattr(constants, name, value)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    assert hub.hf_hub_url("me/birds", "a").startswith(server.url)
    monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": server.url, "token": TOKEN})
    check_reading("hf://datasets/me/birds", "shards", tmp_path)
    assert {*server.logins} == {f"Bearer {TOKEN}"}
    assert max(stop - start for _, start, stop in server.sent) < 5 * len(jpeg(0))
    check_refusal(server, "hf://datasets/me/birds/loose/train.json", delays)


class Google(Service):
    """The bucket birds, in the JSON API."""

    def answer(self, path, query):
        top, name = Path(self.directory, "birds"), path.partition("/b/birds/o")[2].lstrip("/")
        if self.command == "POST":
            boundary = b"--" + self.headers.get_param("boundary").encode()
            parts = self.rfile.read(int(self.headers["Content-Length"])).split(boundary)
            described, data = (part.partition(b"\n\n")[2][:-1] for part in parts[1:3])
            with storage.atomic_write(target := top / json.loads(described)["name"]) as file:
                file.write(data)
            return self.send_json(self.entry(target, top))
        if path.endswith("/b/birds"):
            return self.send_json({"kind": "storage#bucket", "name": "birds"})
        if query.get("alt") == "media":
            return self.send_file(top / name)
        if not name:
            found = [*(top / query.get("prefix", "")).glob("*")]
            folders = [f"{each.relative_to(top)}/" for each in found if each.is_dir()]
            files = [self.entry(each, top) for each in found if each.is_file()]
            return self.send_json({"kind": "storage#objects", "items": files, "prefixes": folders})
        if not (top / name).is_file():
            return self.send_error(404)
        self.send_json((top / name).unlink() if self.command == "DELETE" else self.entry(top / name, top))

    def entry(self, path, top):
        fields = {
            "name": path.relative_to(top),
            "size": path.stat().st_size,
            "generation": path.stat().st_mtime_ns,
        }
        return {key: str(value) for key, value in fields.items()} | {
            "bucket": "birds",
            "kind": "storage#object",
        }


def test_google_cloud_storage(serve, tmp_path, monkeypatch, delays):
    server = serve(Google)
    # Otherwise the client also asks about buckets over gRPC, which the stand-in does not speak.
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
    gcsfs = pytest.importorskip("gcsfs")
    assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem
    for scheme in ("gs", "gcs"):
        monkeypatch.setitem(fsspec.config.conf, scheme, {"endpoint_url": server.url, "token": "anon"})
    check_reading("gs://birds", "shards", tmp_path)
    with storage.atomic_write("gs://birds/run/a") as file:
        file.write(b"written")
    storage.move("gs://birds/run/a", "gs://birds/run/b")
    assert (
        storage.entries("gs://birds/run") == (["b"], [])
        and (tmp_path / "birds/run/b").read_text() == "written"
    )
    check_refusal(server, "gs://birds/run/b", delays)
