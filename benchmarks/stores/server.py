"""A web server on loopback that answers late: `FOLDER SECONDS`. It prints its port.

It does little, since it takes its CPU time from the cores that are being timed.
"""

import os
import re
import socketserver
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            while request := self.rfile.readline():
                headers = b"".join(iter(lambda: self.rfile.readline().strip(), b""))
                time.sleep(float(sys.argv[2]))
                self._answer(f"{sys.argv[1]}{unquote(request.split()[1].decode())}", request + headers)

    def _answer(self, path: str, request: bytes) -> None:
        if not os.path.isfile(path):
            self.wfile.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
            return
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            start, stop, head = 0, status.st_size, "200 OK"
            if span := re.search(rb"bytes=(\d+)-(\d*)", request):
                start, stop = int(span[1]), min(int(span[2] or stop) + 1, stop)
                head = f"206 Partial Content\r\nContent-Range: bytes {start}-{stop - 1}/{status.st_size}"
            head += f'\r\nETag: "{status.st_mtime_ns}"\r\nContent-Length: {stop - start}'
            self.wfile.write(f"HTTP/1.1 {head}\r\n\r\n".encode())
            if request.startswith(b"GET"):
                self.connection.sendfile(file, start, stop - start)


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 1024


@contextmanager
def serving(folder: Path, latency: float) -> Iterator[str]:
    """The address at which `folder` is served."""
    with subprocess.Popen([sys.executable, __file__, folder, str(latency)], stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout is not None
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as listening:
        print(listening.server_address[1], flush=True)
        listening.serve_forever()
