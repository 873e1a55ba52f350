"""A web server on loopback, with the faults that a test asks for."""

import socket
import threading
import time
from contextlib import ExitStack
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
        if not self.server.ranges:
            return super().do_GET()
        self.send_file(Path(self.translate_path(self.path)))

    def send_file(self, path):
        if not path.is_file():
            return self.send_error(404)
        start, last = self.headers.get("Range", "0-").removeprefix("bytes=").split("-")
        data = path.read_bytes()[int(start) : int(last or 1 << 40) + 1]
        self.send_response((206 if data else 416) if self.headers["Range"] else 200)
        self.send_header("Content-Range", f"bytes {start}-{int(start) + len(data) - 1}/{path.stat().st_size}")
        self.send_header("Content-Length", len(data))
        self.send_header("ETag", str(path.stat().st_mtime_ns))
        if self.command == "GET":
            self.server.sent.append((path, int(start), int(start) + len(data)))
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    def copyfile(self, source, target):
        target.write(source.read(self.server.cut))

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server of `tmp_path`. Its `sent` has the file, start and stop of each range that it sends."""
    monkeypatch.setenv("TOOLKIT_CACHE", str(tmp_path / "cache"))

    def start(handler=Handler, tls=None):
        server = stack.enter_context(Server(("127.0.0.1", 0), partial(handler, directory=tmp_path)))
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.status, server.ranges, server.cut, server.logins = None, False, -1, []
        server.faults, server.sent = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def server(serve):
    return serve()
