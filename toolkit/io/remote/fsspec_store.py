"""Object stores, and whatever else fsspec has a file system for."""

import errno
import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from toolkit.io.partial import partial_file
from toolkit.io.remote.connections import STATUS_ERRORS
from toolkit.io.remote.retries import retried
from toolkit.io.storage import parent
from toolkit.io.store import Kind, Stamp, Store
from toolkit.utils.credentials import hide_credentials
from toolkit.utils.errors import InputError

_T = TypeVar("_T")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hub"}
# They have no folders, and asking for one may create a bucket.
_OBJECT_STORES = {*_EXTRAS, "az", "abfs", "abfss"}
# What S3, Google, Azure and the file systems with folders call a file's version.
_VERSION_KEYS = ("ETag", "generation", "etag", "mtime", "LastModified", "last_modified")
_STATUSES = {**STATUS_ERRORS, 416: errno.EINVAL}
_FINAL_ERRORS = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    NotImplementedError: errno.ENOTSUP,
    ValueError: errno.EINVAL,
    TypeError: errno.EINVAL,
}


class FsspecStore(Store):
    """Credentials come from the environment or fsspec's configuration, and never from a path.

    It keeps no client and no listing. fsspec keeps a client for each process, so forks get their own.
    """

    is_remote = True

    def holds(self, path: str) -> bool:
        import fsspec

        return _scheme(path) in fsspec.registry or _scheme(path) in fsspec.available_protocols()

    def kind(self, path: str) -> Kind | None:
        try:
            info = _ask(path, lambda system, name: _fresh(system).info(name))
        except (FileNotFoundError, NotADirectoryError):
            return None
        return "folder" if info["type"] == "directory" else "file"

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        def below(system: Any, name: str) -> list[dict[str, Any]]:
            # Consoles mark a folder with an empty object of its name.
            listed = _fresh(system).ls(name, detail=True)
            return [info for info in listed if info["name"].strip("/") != name.strip("/")]

        files: list[str] = []
        folders: list[str] = []
        for info in _ask(folder, below):
            name = os.path.basename(info["name"].rstrip("/"))
            (folders if info["type"] == "directory" else files).append(name)
        return files, folders

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.read(path))

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        return b"" if stop is not None and stop <= start else self._read(path, start or None, stop)

    def _read_small(self, path: str) -> bytes:
        """Without a range, S3's client would first ask for the size, which takes as long as reading."""
        return self._read(path, 0 if _is_s3(path) else None, None)

    def _read(self, path: str, start: int | None, stop: int | None) -> bytes:
        options: dict[str, Any] = {}
        if _scheme(path) == "hf" and (start or stop):
            # The Hub's client would read 5 MiB more, and go by a size that it remembers.
            options = {"cache_type": "none", "size": stop or self.stamp(path).size}
        elif _scheme(path) == "hf":
            options = {"block_size": 0}

        def fetch(system: Any, name: str) -> bytes:
            return system.cat_file(name, start=start, end=stop, **options)

        try:
            return _ask(path, fetch, is_part=(start, stop) != (None, None))
        except OSError as error:
            # S3 refuses a range that begins at the end, as any of an empty file does.
            if error.errno == errno.EINVAL and (start or 0) >= self.stamp(path).size:
                return b""
            raise

    def stamp(self, path: str) -> Stamp:
        if _scheme(path) == "hf":
            return _ask(path, _stamp_on_hub)
        return _stamp(_ask(path, lambda system, name: system.info(name)))

    def read_unless(self, path: str, version: str) -> tuple[bytes | None, str]:
        if not version:
            # This is the ETag that S3 gives most objects, so the first reading needs no question.
            data = self._read_small(path)
            return data, f'"{hashlib.md5(data, usedforsecurity=False).hexdigest()}"'
        if (before := self.stamp(path)).version == version:
            return None, version
        return self._read_small(path), before.version if self.stamp(path) == before else ""

    def local_path(self, path: str) -> str:
        """A copy that is kept while the store says that the file is unchanged."""
        from toolkit.io.remote.downloads import Download

        def fetch(file: IO[bytes]) -> None:
            _ask(path, lambda system, name: _fresh(system).get_file(name, file.name))
            if self.stamp(path) != stamp:
                raise OSError(errno.EBUSY, "the file changed while it was read. Try again", path)

        stamp, download = self.stamp(path), Download(path, os.path.basename(path))
        return download.of_version(stamp.text) or download.update(stamp.text, fetch)

    def open_kept(self, path: str) -> IO[bytes]:
        """Only what lies on the Hub is kept, since a run's own checkpoints would pile up."""
        return open(self.local_path(path), "rb") if _scheme(path) == "hf" else self.open(path)

    @contextmanager
    def write(self, path: str) -> Iterator[IO[bytes]]:
        """The file is written on this machine first, so that a failed upload can be repeated."""
        import tempfile

        with partial_file(Path(tempfile.gettempdir())) as file:
            yield file
            file.flush()
            self.make_folder(parent(path))
            _ask(path, lambda system, name: system.put_file(file.name, name))
            os.remove(file.name)

    def remove(self, path: str) -> None:
        _ask(path, lambda system, name: system.rm_file(name))

    def make_folder(self, path: str) -> None:
        if _scheme(path) not in _OBJECT_STORES:
            _ask(path, lambda system, name: system.makedirs(name, exist_ok=True))


def _stamp(info: dict[str, Any]) -> Stamp:
    return Stamp(int(info["size"]), next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), ""))


def _stamp_on_hub(system: Any, name: str) -> Stamp:
    """Its `info` lists the whole folder, and the Hub allows few listings."""
    from huggingface_hub import get_hf_file_metadata

    found = get_hf_file_metadata(system.url(name), token=system.token)
    return Stamp(found.size or 0, found.etag or "")


def _fresh(system: Any) -> Any:
    """The Hub's client keeps listings even when it is told not to."""
    system.dircache.clear()
    return system


def _scheme(path: str) -> str:
    return path.partition("://")[0]


def _is_s3(path: str) -> bool:
    return _EXTRAS.get(_scheme(path)) == "s3"


def _ask(path: str, request: Callable[[Any, str], _T], is_part: bool = False) -> _T:
    """`request(file system, name there)`, with retries. Clients' own errors become OSErrors with the path."""

    def attempt() -> _T:
        try:
            return request(*_file_system(path, is_part))
        except InputError:
            raise
        except Exception as error:
            number = _error_number(error)
            cause = os.strerror(number) if number == errno.ENOENT else hide_credentials(str(error))
            raise OSError(number, cause.rstrip(".") or type(error).__name__, path) from None

    return retried(attempt)


def _error_number(error: Exception) -> int:
    """Whatever is not known to be final is a failed connection."""
    # The clients' errors have no common base class.
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "code", None))
    if isinstance(status, int) and status in _STATUSES:
        return _STATUSES[status]
    if "Credentials" in type(error).__name__ or str(error).startswith("Forbidden"):
        return errno.EACCES
    if getattr(error, "errno", None) == errno.EINVAL:
        return errno.EINVAL
    final = (number for kind, number in _FINAL_ERRORS.items() if isinstance(error, kind))
    return next(final, errno.ECONNABORTED)


def _file_system(path: str, is_part: bool) -> tuple[Any, str]:
    import fsspec

    if hide_credentials(path) != path:
        raise InputError(
            f"{path}: take the credentials out of the path, and give them in the environment or in "
            "fsspec's configuration."
        )
    scheme = _scheme(path)
    options: dict[str, Any] = {"use_listings_cache": False}
    if _is_s3(path):
        # The retries of botocore and of s3fs would multiply with ours.
        config: dict[str, Any] = {"retries": {"total_max_attempts": 1}}
        if is_part:  # Some servers send the checksum of the whole object with a part of it.
            config["response_checksum_validation"] = "when_required"
        options["config_kwargs"] = config | fsspec.config.conf.get(scheme, {}).get("config_kwargs", {})
    try:
        system, name = fsspec.url_to_fs(path, **options)
    except ImportError as error:
        remedy = f'Run: pip install "detection-toolkit[{_EXTRAS[scheme]}]"' if scheme in _EXTRAS else error
        raise InputError(f"Paths that begin with {scheme}:// need another package. {remedy}") from None
    if _is_s3(path):
        system.retries = 1
    return system, name
