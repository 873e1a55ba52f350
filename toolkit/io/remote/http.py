"""Files behind http:// and https://. The server is asked each time, so nothing stale is read."""

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from toolkit.io.remote.retries import retried
from toolkit.io.store import Kind, Stamp, Store
from toolkit.utils.lazy import LazyLogger

if TYPE_CHECKING:
    from http.client import HTTPResponse

    from toolkit.io.remote.downloads import Download

logger = LazyLogger(__name__)

PREFIXES = ("http://", "https://", "detectron2://")
DETECTRON2_ADDRESS = "https://dl.fbaipublicfiles.com/detectron2/"
"""What "detectron2://" stands for."""
TIMEOUT_SECONDS = 30
_ERRORS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_PAST_THE_END = 416


class HttpStore(Store):
    """It reads files and has no folders. A server that fails or cannot be reached is a `ConnectionError`."""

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
            errno.ENOTDIR, "a web server lists no folders, so name a file", _shown(folder)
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

    def _read_once(self, path: str, start: int, stop: int | None) -> bytes:
        span = f"bytes={start}-{'' if stop is None else stop - 1}"
        with _get(path, {"Range": span} if start or stop else {}) as response:
            if response.status == _PAST_THE_END:
                return b""
            if response.status == 206:
                return response.read()
            data = response.read(stop)  # The server knows no ranges.
            if stop is not None and len(data) < stop:
                _require_whole(response)
            return data[start:]

    def local_path(self, path: str) -> str:
        """A copy that is kept while the server says that the file is unchanged, or cannot be reached."""
        return retried(partial(self._download_once, path))

    def _download_once(self, path: str) -> str:
        download = _download(path)

        def fetch(response: "HTTPResponse", file: IO[bytes]) -> None:
            logger.info("Downloading %s", _shown(path))
            shutil.copyfileobj(response, file)
            _require_whole(response)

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


@contextmanager
def _get(url: str, headers: dict[str, str]) -> Iterator["HTTPResponse"]:
    """Every request is made here. Failures of the connection, in the block too, name the address."""
    # These are slow to import, and most runs read local files only.
    import base64
    import ssl
    from http.client import HTTPException
    from urllib.error import HTTPError, URLError
    from urllib.request import Request, build_opener

    if url.startswith("detectron2://"):
        url = DETECTRON2_ADDRESS + url.partition("://")[2]
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    address = quote(parts._replace(netloc=host).geturl(), safe="%/:=&?~#+!$,;'@()*[]")
    request = Request(address, headers={"Cache-Control": "no-cache", "User-Agent": "toolkit", **headers})
    if login:
        request.add_unredirected_header(
            "Authorization", f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
        )
    try:
        try:
            response = build_opener().open(request, timeout=TIMEOUT_SECONDS)
        except HTTPError as error:
            if error.code != _PAST_THE_END:
                error.close()
                raise
            response = error
        with response:
            yield response
    except HTTPError as error:
        number = (
            errno.ECONNREFUSED
            if error.code >= 500 or error.code in (408, 429)
            else _ERRORS.get(error.code, errno.EIO)
        )
        raise OSError(number, f"the server answers {error.code} {error.reason}", _shown(url)) from None
    except (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
        cause = f"the connection failed ({getattr(error, 'reason', error)})"
        raise ConnectionError(errno.ECONNABORTED, cause, _shown(url)) from None


def _require_whole(response: "HTTPResponse") -> None:
    if response.length:
        raise ConnectionError(f"{response.length:,} bytes are missing")


def _size(response: "HTTPResponse") -> int | None:
    """That of the whole file, even if the response is a part."""
    size = response.headers.get("Content-Length" if response.status == 200 else "Content-Range", "")
    return int(whole) if (whole := size.rpartition("/")[2]).isdecimal() else None


def _version(response: "HTTPResponse") -> str | None:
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


def _shown(url: str) -> str:
    """An address without the password and the query, which may hold a token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
