"""Bytes that were costly to get, kept on this machine's disk for all its processes, within a limit.

The cache knows nothing of versions: a key must name the one that it means. Keys are stored only as digests,
so they may hold credentials. A disk that is full or cannot be written costs speed, and nothing else.
"""

import fcntl
import hashlib
import math
import mmap
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from toolkit.io.store import Parts
from toolkit.utils.errors import InputError

FORMAT_VERSION = 1
DEFAULT_GB = 20

_LEFT_FREE = 2 << 30
_KEPT_SHARE = 0.8  # Making room lists every entry, so it makes plenty.
_HEADER = 8  # An entry begins with its own size. That is written last, so half an entry is none.
_DISK_BLOCK = 4096


def cache_root() -> str:
    """$TOOLKIT_CACHE, or else ~/.cache/toolkit."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return os.path.expanduser(os.environ.get("TOOLKIT_CACHE") or f"{caches}/toolkit")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def range_of(parts: Parts, start: int, stop: int | None) -> bytes:
    pieces, place = [], 0
    for part in parts:
        pieces.append(
            memoryview(part)[max(start - place, 0) : None if stop is None else max(stop - place, 0)]
        )
        place += len(part)
    return b"".join(pieces)


class Cache:
    """One file for each key. When they reach $TOOLKIT_CACHE_GB, those unused for longest are removed."""

    def __init__(self) -> None:
        self._folder = f"{cache_root()}/data-{FORMAT_VERSION}"
        stated = os.environ.get("TOOLKIT_CACHE_GB") or DEFAULT_GB
        try:
            gigabytes = float(stated)
        except ValueError:
            gigabytes = math.nan
        if not 0 <= gigabytes < math.inf:
            raise InputError(f"TOOLKIT_CACHE_GB must be a number such as 50, or 0 for none, not {stated!r}.")
        self._limit = int(gigabytes * 1e9)

    def capacity(self) -> int:
        """How many bytes it can hold, as the disk is now."""
        with suppress(OSError), self._ledger() as ledger:
            return self._capacity(_used(ledger))
        return 0

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        """A range of what is kept under `key`, or None."""
        with suppress(OSError), open(self._path(key), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if int.from_bytes(file.read(_HEADER), "little") == size > 0:
                os.utime(file.fileno())
                count = (size - _HEADER if stop is None else stop) - start
                return os.pread(file.fileno(), max(count, 0), _HEADER + start)
        return None

    def put(self, key: str, *parts: bytes) -> None:
        with suppress(OSError), self._claimed(key) as part:
            self._fill(part, key, parts)

    def fetch(self, key: str, make: Callable[[], Parts], start: int = 0, stop: int | None = None) -> bytes:
        """As `get`. What is missing, one process makes while the others wait for it."""
        if (data := self.get(key, start, stop)) is not None:
            return data
        with ExitStack() as stack:
            part = None
            with suppress(OSError):
                part = stack.enter_context(self._claimed(key))
            if (data := self.get(key, start, stop)) is not None:
                return data
            parts = make()
            if part is not None:
                with suppress(OSError):
                    self._fill(part, key, parts)
            return range_of(parts, start, stop)

    def map(self, key: str) -> memoryview | None:
        """What is kept under `key`, in memory that processes share. An edit is seen only by its own process.

        The entry is not removed while a view of it lives, which on a network disk would end that process.
        """
        with suppress(OSError), open(self._path(key), "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_SH)  # The mapping keeps a descriptor, and with it the lock.
            status = os.fstat(file.fileno())
            is_own = status.st_uid == os.geteuid() and _is_at(file.fileno(), file.name)
            if is_own and int.from_bytes(file.read(_HEADER), "little") == status.st_size > 0:
                with suppress(OSError):
                    os.utime(file.fileno())
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))[_HEADER:]
        return None

    def write(self, key: str, parts: Iterable[bytes | memoryview], size: int) -> bool:
        """Keep `size` bytes to be mapped, which may take most of the cache. Returns whether they are kept."""
        with suppress(OSError), self._claimed(key) as part:
            if _is_locked(self._path(key)):
                return True
            if self._make_room(part, size, _KEPT_SHARE):
                _write(part, parts)
                os.fsync(part)  # Nobody checks what is mapped, so it must be whole after a power cut too.
                self._publish(part, key, size)
                return True
        return False

    @contextmanager
    def turn(self, key: str) -> Iterator[bool]:
        """A block for making what belongs to `key`. Yields whether the cache can be written.

        Processes that come meanwhile wait for the first. Then they go on together, since whatever it could
        not keep, they cannot either.
        """
        key, is_usable = f"turn {key}", False
        with ExitStack() as stack:
            with suppress(OSError):
                is_first = not _is_locked(f"{self._path(key)}.part")
                stack.enter_context(self._claimed(key))
                is_usable = True
                if not is_first:
                    stack.close()
            yield is_usable

    def _path(self, key: str) -> str:
        return f"{self._folder}/{digest(key)}"

    @contextmanager
    def _claimed(self, key: str) -> Iterator[int]:
        """The locked file that is to become the entry. It is removed unless `_fill` renames it."""
        path = f"{self._path(key)}.part"
        while True:
            with self._locked(path) as part:
                if not _is_at(part, path):
                    continue  # Whoever had the lock has renamed or removed it.
                try:
                    yield part
                finally:
                    if _is_at(part, path):
                        _remove(path)
                return

    def _fill(self, part: int, key: str, parts: Parts) -> None:
        if self._make_room(part, size := sum(map(len, parts)), 1 - _KEPT_SHARE):
            _write(part, parts)
            self._publish(part, key, size)

    def _make_room(self, part: int, size: int, largest_share: float) -> bool:
        needed = _on_disk(_HEADER + size)
        with self._ledger() as ledger:
            used = _used(ledger)
            capacity = self._capacity(used)
            if needed > capacity * largest_share:
                return False
            if used + needed > capacity:
                used = self._shrink(min(int(capacity * _KEPT_SHARE), capacity - needed))
            if fits := used + needed <= capacity:
                os.ftruncate(part, _HEADER + size)  # From now on, whoever makes room counts it.
            os.pwrite(ledger, (used + needed * fits).to_bytes(8, "little"), 0)
        return fits

    def _publish(self, part: int, key: str, size: int) -> None:
        os.pwrite(part, (_HEADER + size).to_bytes(_HEADER, "little"), 0)
        os.rename(f"{self._path(key)}.part", self._path(key))

    def _capacity(self, used: int) -> int:
        return max(min(self._limit, used + shutil.disk_usage(self._folder).free - _LEFT_FREE), 0)

    def _shrink(self, most: int) -> int:
        """Remove entries that are not in use until all take at most `most` bytes. Returns what they take."""
        entries = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                if entry.name != "size":
                    entries.append((entry.stat().st_mtime_ns, _on_disk(entry.stat().st_size), entry.path))
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used <= most:
                break
            if not _is_locked(path):
                _remove(path)
                used -= size
        return used

    @contextmanager
    def _ledger(self) -> Iterator[int]:
        """The locked file that says how much the entries take at most."""
        with self._locked(f"{self._folder}/size") as ledger:
            yield ledger

    @contextmanager
    def _locked(self, path: str) -> Iterator[int]:
        if not self._limit:
            raise OSError("There is no cache.")
        if not os.path.isdir(self._folder):
            os.makedirs(self._folder, 0o700, exist_ok=True)
        with ExitStack() as stack:
            stack.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # Closing alone would leave the lock with a child that was forked meanwhile.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
            yield descriptor


def _write(descriptor: int, parts: Iterable[bytes | memoryview]) -> None:
    with open(descriptor, "r+b", closefd=False) as file:
        file.seek(_HEADER)
        file.writelines(parts)


def _used(ledger: int) -> int:
    return int.from_bytes(os.pread(ledger, 8, 0), "little")


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _is_locked(path: str) -> bool:
    try:
        with open(path, "r+b", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            fcntl.flock(file, fcntl.LOCK_UN)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
