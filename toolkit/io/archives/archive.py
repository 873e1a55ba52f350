"""What every kind of archive is: a list of members, each of which is read by a range of bytes."""

import copy
import errno
import io
import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from typing import IO, Any, TypeVar, cast

from toolkit.io.store import REQUESTS_AT_ONCE, Parts, Stamp, Store
from toolkit.utils.credentials import path_error
from toolkit.utils.threads import map_in_threads

START = 1 << 15
"""How much of a member is read at first. It holds the header of nearly every image."""
RUN_BYTES = 4 << 20
"""Members that begin within one such stretch of a remote archive are a run. It is a part of saved orders."""
MAX_INFLATED = 8 << 30
MAX_RATIO, ANY_RATIO_UP_TO = 100, 256 << 20
COMPRESSED_TAR = (
    "a compressed tar cannot be read in place, since each image would cost all before it. Decompress it to a "
    "plain .tar, as with gunzip, or unpack it"
)
_SMALL_GAP = 2048  # It holds a tar's padding and long headers, but no image.
_REPLACED = "it was replaced while it was read"

Span = tuple[int, int]
_Self = TypeVar("_Self", bound="Archive")


class Archive(ABC):
    """One version of an archive's file. It holds no open file and no lock, so it survives a fork.

    Attributes:
        members: what is needed to read each file, by its name with "/" between the parts.
        serves_copies: whether `read` may answer from the cache, so that the stamp must be checked first.
            It then fetches whole runs by itself.
    """

    serves_copies = False

    def __init__(self, store: Store, path: str, stamp: Stamp, is_remote: bool) -> None:
        if stamp.no_ranges:
            raise path_error(errno.ENOTSUP, stamp.no_ranges, path)
        self.store, self.path, self.stamp, self.is_remote = store, path, stamp, is_remote
        self._ranges: Callable[[int, int], bytes] = partial(store.read, path)
        self.members: Mapping[str, Any] = self._list()

    @abstractmethod
    def _list(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def span(self, name: str) -> Span:
        """The bytes of the archive that reading the member takes."""

    def run_of(self, name: str) -> int | None:
        """A number that the member shares with those that are fetched with it. None if it is read alone."""
        start, stop = self.span(name)
        return start // RUN_BYTES if self.is_remote and 0 < stop - start <= RUN_BYTES else None

    def run_memory(self, name: str) -> int:
        """About how many bytes it takes to fetch the member's run."""
        return RUN_BYTES

    def read_with_run(self, name: str) -> bytes:
        """As `read`, from the cache, into which the member's whole run is fetched with one request."""
        if not self.stamp.version or (run := self.run_of(name)) is None:
            return self.strict.read(name)
        (first, last), (start, stop) = self._runs[run], self.span(name)
        data = self._copy(
            f"bytes {first} {last}", lambda: [self.strict._bytes(first, last)], start - first, stop - first
        )
        return self._holding([(start, stop)], data).read(name)

    def read_many(self, names: Sequence[str]) -> list[bytes | OSError]:
        """The contents of each member, or why it could not be read. Neighbours share a request."""
        spans = joined(span for span in map(self.span, names) if span[1] - span[0] <= RUN_BYTES)
        return [*map(self._holding(spans, b"".join(self._fetch_all(spans)))._attempt, names)]

    def is_compressed(self, name: str) -> bool:
        """Whether reading a range of the member costs as much as reading all before it."""
        return False

    @cached_property
    def strict(self: _Self) -> _Self:
        """This archive, of which a read fails if the file has changed. That may take a second request."""

        def read(start: int, stop: int) -> bytes:
            if (data := self.store.read_if(self.path, self.stamp, start, stop)) is None:
                raise self._damaged(_REPLACED)
            return data

        return self._reading(read) if self.stamp.version else self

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

    @cached_property
    def _runs(self) -> dict[int, Span]:
        runs: dict[int, Span] = {}
        for name in self.members:
            if (run := self.run_of(name)) is not None:
                start, stop = self.span(name)
                first, last = runs.get(run, (start, stop))
                runs[run] = min(first, start), max(last, stop)
        return runs

    def _attempt(self, name: str) -> bytes | OSError:
        try:
            return self.read(name)
        except OSError as error:
            return error

    def _kept(self, what: str, make: Callable[[], bytes]) -> bytes:
        """What `make` derives from this version of the archive, through the cache."""

        def checked() -> Parts:
            data = make()
            if self.stamp.version and self.store.stamp(self.path) != self.stamp:
                raise self._damaged(_REPLACED)
            return [data]

        return self._copy(what, checked)

    def _copy(self, what: str, make: Callable[[], Parts], start: int = 0, stop: int | None = None) -> bytes:
        """As `_kept`, for a range of what a `make` derives that reads strictly."""
        from toolkit.io.remote.cache import Cache, range_of

        if not self.stamp.version:
            return range_of(make(), start, stop)
        return Cache().fetch(repr((self.path, *self.stamp[:2], what)), make, start, stop)

    def _fetch_all(self, spans: Sequence[Span]) -> list[bytes]:
        return map_in_threads(
            lambda span: self._bytes(*span), spans, REQUESTS_AT_ONCE if self.is_remote else 1
        )

    def _holding(self: _Self, spans: Sequence[Span], data: Any) -> _Self:
        """This archive, with `data` in hand as the bytes of the sorted `spans`."""
        starts, places = [span[0] for span in spans], [*accumulate((b - a for a, b in spans), initial=0)]

        def read(start: int, stop: int) -> bytes:
            if (number := bisect_right(starts, start) - 1) < 0 or stop > spans[number][1]:
                return self._ranges(start, stop)
            shift = places[number] - starts[number]
            return data[start + shift : stop + shift]

        return self._reading(read)

    def _reading(self: _Self, read: Callable[[int, int], bytes]) -> _Self:
        archive = copy.copy(self)
        archive._ranges = read
        return archive

    def _bytes(self, start: int, stop: int) -> bytes:
        if len(data := self._ranges(start, stop)) != stop - start:
            raise self._damaged("it ends too early")
        return data

    def _file(self, block: int) -> IO[bytes]:
        return ranged_file(self._ranges, self.stamp.size, block)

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


def most_inflated(packed_size: int) -> int:
    """How large a member may become."""
    return min(max(MAX_RATIO * packed_size, ANY_RATIO_UP_TO), MAX_INFLATED)


def joined(spans: Iterable[Span]) -> list[Span]:
    """`spans` in order, with those that nearly touch made one, up to the size of a run."""
    result: list[Span] = []
    for start, stop in sorted(spans):
        if result and start <= result[-1][1] + _SMALL_GAP and stop - result[-1][0] <= RUN_BYTES:
            result[-1] = result[-1][0], max(stop, result[-1][1])
        else:
            result.append((start, stop))
    return result


def member_name(name: str) -> str | None:
    """`name` without "." and "..", and without slashes around it. None if it climbs above the top."""
    name = os.path.normpath(name.lstrip("/"))
    return None if f"{name}/".startswith("../") else "" if name == "." else name


def ranged_file(read: Callable[[int, int], bytes], size: int, block: int) -> IO[bytes]:
    """A file of `size` bytes that calls `read(start, stop)` for at least `block` of them at a time."""
    return io.BufferedReader(_Ranges(read, size), block) if block else cast(IO[bytes], _Ranges(read, size))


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

    def read(self, count: int = -1) -> bytes:
        return self._next(self._size if count < 0 else count)

    def readall(self) -> bytes:
        return self._next(self._size)

    def _next(self, count: int) -> bytes:
        stop = min(self._position + count, self._size)
        data = self._read(self._position, stop) if stop > self._position else b""
        self._position += len(data)
        return data
