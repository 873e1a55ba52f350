"""A web server on loopback, with the faults that a test asks for."""

import socket
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    look_up = socket.getaddrinfo

    def guarded(host, *args, **options):
        return look_up(host, *args, **options) if host == "127.0.0.1" else pytest.fail(host)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(autouse=True)
def delays(monkeypatch):
    """The waits between attempts, which are noted and not waited."""
    noted = []
    monkeypatch.setattr("toolkit.io.remote.retries.time", SimpleNamespace(sleep=noted.append))
    return noted


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.logins.append(self.headers["Authorization"])
        fault = self.server.faults.pop(0) if self.server.faults else self.server.status
        if fault in ("late", "dropped"):
            return time.sleep(0.3 * (fault == "late"))
        if fault:
            return self.send_error(fault)
        if not (self.server.ranges and (span := self.headers["Range"])):
            return super().do_GET()
        start, last = span.removeprefix("bytes=").split("-")
        if not (path := Path(self.translate_path(self.path))).is_file():
            return self.send_error(404)
        data = path.read_bytes()[int(start) : int(last or 1 << 40) + 1]
        self.send_response(206 if data else 416)
        self.send_header("Content-Range", f"bytes {start}-{int(start) + len(data) - 1}/{path.stat().st_size}")
        self.send_header("ETag", str(path.stat().st_mtime_ns))
        self.end_headers()
        self.wfile.write(data)

    def copyfile(self, source, target):
        target.write(source.read(self.server.cut))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLKIT_CACHE", str(tmp_path / "cache"))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.status, server.ranges, server.cut, server.logins = None, False, -1, []
        server.faults = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
