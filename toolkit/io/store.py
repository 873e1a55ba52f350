"""The interface of a place where files lie."""

import atexit
import errno
import io
import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

from toolkit.io.partial import cleaning_up, partial_folder
from toolkit.utils.credentials import path_error
from toolkit.utils.threads import map_in_threads

Kind = Literal["file", "folder"]
Parts = Sequence[bytes | memoryview]
"""Bytes in pieces, since joining them would copy them."""

REQUESTS_AT_ONCE = 32
"""How many requests a process keeps in flight, where it knows what it will need."""


class Stamp(NamedTuple):
    """Which version of a file lies at a path.

    Attributes:
        version: a text that changes whenever the contents do, such as an ETag or a time. It is empty
            where the store cannot tell, and then nothing that was made from the file may be kept.
        no_ranges: why the file cannot be read by ranges, with the remedy. It is empty if it can.
    """

    size: int
    version: str = ""
    no_ranges: str = ""

    @property
    def text(self) -> str:
        """The size and the version in one, or "" without a version."""
        return self.version and f"{self.size} {self.version}"

    @classmethod
    def of_status(cls, status: os.stat_result) -> "Stamp":
        version = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
        return cls(status.st_size, version if stat.S_ISREG(status.st_mode) else "")


class Store(ABC):
    """Opens, lists and reads the paths that it holds, and may write them. `register_store` adds one.

    Paths are strings with "/" between their parts. Failures are `OSError`s that name the path, and
    `FileNotFoundError` where nothing is there. A store that only reads needs the four abstract methods.

    Attributes:
        is_remote: whether a read waits for another machine. Set it to have loaders read ahead, from many
            threads at once.
        notes_its_sources: whether it tells `witness` of the files that its paths lie in, as for archives.
    """

    is_remote = False
    notes_its_sources = False

    @abstractmethod
    def holds(self, path: str) -> bool:
        """Whether `path` is for this store, such as by its prefix. It is asked for every path."""

    @abstractmethod
    def kind(self, path: str) -> Kind | None:
        """What lies at `path`, or None if nothing does."""

    @abstractmethod
    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        """The names of the files and of the folders in `folder`, in any order."""

    @abstractmethod
    def open(self, path: str) -> IO[bytes]:
        """A file to read from and seek in."""

    def is_folder(self, path: str) -> bool:
        return self.kind(path) == "folder"

    def open_kept(self, path: str) -> IO[bytes]:
        """As `open`, for a large file such as weights, of which a store may keep a copy between runs."""
        return self.open(path)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        """The bytes from `start` up to `stop`, or to the end."""
        with self.open(path) as file:
            if start:
                file.seek(start)
            return file.read() if stop is None else file.read(max(stop - start, 0))

    def stamp(self, path: str) -> Stamp:
        """The file's size and version, with no more than one request."""
        with self.open(path) as file:
            if isinstance(getattr(file, "raw", None), io.FileIO):
                return Stamp.of_status(os.fstat(file.fileno()))
            return Stamp(file.seek(0, os.SEEK_END))

    def read_unless(self, path: str, version: str) -> tuple[bytes | None, str]:
        """The contents, or None if they are still of `version`; and their version, or "" to keep no copy."""
        return self.read(path), ""

    def read_if(self, path: str, stamp: Stamp, start: int, stop: int) -> bytes | None:
        """A range of the file, or None unless the file still has `stamp` once that is read."""
        data = self.read(path, start, stop)
        return data if self.stamp(path) == stamp else None

    def read_many(self, paths: Sequence[str]) -> list[bytes | OSError]:
        """The contents of each file, or why it could not be read."""

        def attempt(path: str) -> bytes | OSError:
            try:
                return self.read(path)
            except OSError as error:
                return error

        return map_in_threads(attempt, paths, REQUESTS_AT_ONCE if self.is_remote else 0)

    def local_path(self, path: str) -> str:
        """A file on this machine with the same contents, for libraries that open paths themselves."""
        import tempfile

        descriptor, copy = tempfile.mkstemp(suffix=os.path.splitext(path)[1])
        atexit.register(os.remove, copy)
        with open(descriptor, "wb") as target, self.open(path) as source:
            shutil.copyfileobj(source, target)
        return copy

    def write(self, path: str) -> AbstractContextManager[IO[bytes]]:
        """A file that takes the place of `path` if the block ends without an error. Folders are made."""
        raise _read_only(path)

    @contextmanager
    def write_folder(self, path: str) -> Iterator[str]:
        """A local folder whose files go below `path` if the block ends without an error: all, or none."""
        import tempfile

        undo = ExitStack()
        with partial_folder(Path(tempfile.gettempdir())) as staged, cleaning_up(undo.close):
            yield staged
            for folder, _, names in os.walk(staged):
                for local in (os.path.join(folder, name) for name in names):
                    target = os.path.join(path, os.path.relpath(local, staged))
                    with open(local, "rb") as source, self.write(target) as file:
                        shutil.copyfileobj(source, file)
                    undo.callback(self.remove, target)
            undo.pop_all()

    def append(self, path: str) -> IO[bytes]:
        """A file that adds to the end of `path`, for logs. It and its folders are made if need be.

        By default, each flush writes the whole file anew.
        """
        return _Rewritten(self, path)

    def move(self, path: str, target: str) -> None:
        """Give a file another path in this store. Folders are made."""
        with self.open(path) as source, self.write(target) as file:
            shutil.copyfileobj(source, file)
        self.remove(path)

    def remove(self, path: str) -> None:
        """Delete a file."""
        raise _read_only(path)

    def make_folder(self, path: str) -> None:  # noqa: B027
        """Make a folder and those above it. A store without empty folders has nothing to do."""


class _Rewritten(io.BytesIO):
    def __init__(self, store: Store, path: str) -> None:
        super().__init__()
        self._store, self._path, self._stored_size = store, path, -1
        self.write(store.read(path) if store.kind(path) else b"")
        self.flush()

    def flush(self) -> None:
        if self._stored_size != self.tell():
            with self._store.write(self._path) as file:
                file.write(self.getvalue())
            self._stored_size = self.tell()

    def close(self) -> None:
        if not self.closed and self._stored_size >= 0:
            self.flush()
        super().close()


def _read_only(path: str) -> OSError:
    return path_error(errno.EROFS, os.strerror(errno.EROFS), path)
