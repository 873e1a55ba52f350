"""Files behind http:// and https://. The server is asked each time, so nothing stale is read."""

import errno
import io
import os
import shutil
from contextlib import AbstractContextManager
from functools import partial
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from toolkit.io.remote.connections import PAST_THE_END, get, shown
from toolkit.io.remote.retries import retried
from toolkit.io.store import Kind, Stamp, Store
from toolkit.utils.lazy import LazyLogger

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

    from toolkit.io.remote.downloads import Download

logger = LazyLogger(__name__)

PREFIXES = ("http://", "https://", "detectron2://")
DETECTRON2_ADDRESS = "https://dl.fbaipublicfiles.com/detectron2/"
"""What "detectron2://" stands for."""


class HttpStore(Store):
    """It reads files and has no folders. A server that fails or cannot be reached is a `ConnectionError`."""

    is_remote = True

    def holds(self, path: str) -> bool:
        return path.startswith(PREFIXES)

    def kind(self, path: str) -> Kind | None:
        def ask() -> None:
            try:
                self._read_once(path, 0, 1)  # Signed addresses refuse HEAD.
            except ConnectionError:
                if not _download(path).latest():
                    raise

        try:
            retried(ask)
        except FileNotFoundError:
            return None
        except ConnectionError:
            raise
        except OSError:
            pass  # Opening it tells why it is refused.
        return "file"

    def is_folder(self, path: str) -> bool:
        return False

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        raise NotADirectoryError(
            errno.ENOTDIR, "a web server lists no folders, so name a file", shown(folder)
        )

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.read(path))

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        if stop is not None and stop <= start:
            return b""
        return retried(partial(self._read_once, path, start, stop))

    def stamp(self, path: str) -> Stamp:
        def ask() -> Stamp:
            with _get(path, {"Range": "bytes=0-0"}) as response:
                size = _size(response)
                cause = "" if response.status != 200 else "the server sends no parts of files. Download it"
                return Stamp(len(response.read()) if size is None else size, _version(response) or "", cause)

        return retried(ask)

    def read_unless(self, path: str, version: str) -> tuple[bytes | None, str]:
        def ask() -> tuple[bytes | None, str]:
            with _get(path, {}) as response:
                return response.read(), _version(response) or ""

        # A question is one request too, and only a file that has changed needs a second.
        return (None, version) if version and self.stamp(path).version == version else retried(ask)

    def read_if(self, path: str, stamp: Stamp, start: int, stop: int) -> bytes | None:
        def ask() -> bytes | None:
            with _get(path, _range(start, stop)) as response:
                is_same = response.status == 206 and _version(response) == stamp.version
                return response.read() if is_same else None

        # Some servers describe a part otherwise than another, so only a question proves a change.
        data = retried(ask) if start < stop else b""
        return super().read_if(path, stamp, start, stop) if data is None else data

    def _read_once(self, path: str, start: int, stop: int | None) -> bytes:
        with _get(path, _range(start, stop)) as response:
            if response.status == PAST_THE_END:
                return b""
            if response.status == 206:
                return response.read()
            data = response.read(stop)  # The server knows no ranges.
            if stop is not None and len(data) < stop:
                data += response.read()  # It raises an error if the answer was cut short.
            return data[start:stop]

    def local_path(self, path: str) -> str:
        """A copy that is kept while the server says that the file is unchanged, or cannot be reached."""
        return retried(partial(self._download_once, path))

    def _download_once(self, path: str) -> str:
        download = _download(path)

        def fetch(response: "BaseHTTPResponse", file: IO[bytes]) -> None:
            logger.info("Downloading %s", shown(path))
            shutil.copyfileobj(response, file)

        answered = False
        try:
            with _get(path, {}) as response:
                answered, version = True, _version(response)
                return download.of_version(version) or download.update(version, partial(fetch, response))
        except FileNotFoundError:
            download.discard()
            raise
        except ConnectionError as error:
            if answered or not (copy := download.latest()):
                raise
            logger.warning("%s: %s. Its last download is used.", error.filename, error.strerror)
            return copy

    def open_kept(self, path: str) -> IO[bytes]:
        return open(self.local_path(path), "rb")


def _get(url: str, headers: dict[str, str]) -> AbstractContextManager["BaseHTTPResponse"]:
    is_short = url.startswith("detectron2://")
    return get(DETECTRON2_ADDRESS + url.partition("://")[2] if is_short else url, headers)


def _range(start: int, stop: int | None) -> dict[str, str]:
    return {"Range": f"bytes={start}-{'' if stop is None else stop - 1}"} if start or stop else {}


def _size(response: "BaseHTTPResponse") -> int | None:
    """That of the whole file, even if the response is a part."""
    size = response.headers.get("Content-Length" if response.status == 200 else "Content-Range", "")
    return int(whole) if (whole := size.rpartition("/")[2]).isdecimal() else None


def _version(response: "BaseHTTPResponse") -> str | None:
    """What changes whenever the file does, if the server says enough.

    It is compared here, since servers answer "not modified" for a file that an older one has replaced.
    """
    from email.utils import mktime_tz, parsedate_tz

    tag, changed, now = map(response.headers.get, ("ETag", "Last-Modified", "Date"))
    changed_at, answered_at = parsedate_tz(changed), parsedate_tz(now)
    if changed_at and answered_at and abs(mktime_tz(answered_at) - mktime_tz(changed_at)) <= 1:
        return None  # It may change again within this second, and many tags are made from the time too.
    return f"{tag} {changed} {_size(response)}" if tag or changed else None


def _download(url: str) -> "Download":
    from toolkit.io.remote.downloads import Download

    return Download(url, os.path.basename(urlsplit(url).path))
