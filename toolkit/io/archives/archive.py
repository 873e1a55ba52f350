"""What every kind of archive is: a list of members, each of which is read by a range of bytes."""

import errno
import io
import os
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import IO, Any

from toolkit.io.store import Stamp, Store
from toolkit.utils.credentials import path_error

START = 1 << 15
"""How much of a member is read at first. It holds the header of nearly every image."""


class Archive(ABC):
    """One version of an archive's file. It holds no open file and no lock, so it survives a fork.

    Attributes:
        members: what is needed to read each file, by its name with "/" between the parts.
    """

    def __init__(self, store: Store, path: str, stamp: Stamp) -> None:
        if stamp.no_ranges:
            raise path_error(errno.ENOTSUP, stamp.no_ranges, path)
        self.store, self.path, self.stamp = store, path, stamp
        self.members: Mapping[str, Any] = self._list()

    @abstractmethod
    def _list(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    def is_compressed(self, name: str) -> bool:
        """Whether reading a range of the member costs as much as reading all before it."""
        return False

    @cached_property
    def folders(self) -> dict[str, tuple[list[str], set[str]]]:
        """The names of the files and of the folders in each folder. The top one is ""."""
        folders: dict[str, tuple[list[str], set[str]]] = defaultdict(lambda: ([], set()), {"": ([], set())})
        for name in self.members:
            folder, _, base = name.rpartition("/")
            folders[folder][0].append(base)
        for folder in [*folders]:
            while folder:
                folder, _, base = folder.rpartition("/")
                folders[folder][1].add(base)
        return dict(folders)

    def _bytes(self, start: int, stop: int) -> bytes:
        if len(data := self.store.read(self.path, start, stop)) != stop - start:
            raise self._damaged("it ends too early")
        return data

    def _file(self, block: int) -> IO[bytes]:
        return ranged_file(partial(self.store.read, self.path), self.stamp.size, block)

    def _checked_name(self, name: str) -> str:
        if (clean := member_name(name.replace("\\", "/"))) is None:
            cause = f"its member {name!r} leads out of the archive. Pack the dataset from its own folder"
            raise path_error(errno.EINVAL, cause, self.path)
        return clean

    def _damaged(self, sign: object, name: str = "") -> OSError:
        cause = f"the archive is truncated, damaged or has changed ({sign}). Copy or download it again"
        return path_error(errno.EIO, cause, f"{self.path}/{name}" if name else self.path)

    def _refused(self, name: str, cause: str) -> OSError:
        return path_error(errno.ENOTSUP, cause, f"{self.path}/{name}")


def member_name(name: str) -> str | None:
    """`name` without "." and "..", and without slashes around it. None if it climbs above the top."""
    name = os.path.normpath(name.lstrip("/"))
    return None if f"{name}/".startswith("../") else "" if name == "." else name


def ranged_file(read: Callable[[int, int], bytes], size: int, block: int) -> IO[bytes]:
    """A file of `size` bytes that calls `read(start, stop)` for at least `block` of them at a time."""
    return io.BufferedReader(_Ranges(read, size), block)


class _Ranges(io.RawIOBase):
    def __init__(self, read: Callable[[int, int], bytes], size: int) -> None:
        self._read, self._size, self._position = read, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(errno.EINVAL, "a position before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, count: int) -> bytes:
        stop = min(self._position + count, self._size)
        data = self._read(self._position, stop) if stop > self._position else b""
        self._position += len(data)
        return data
