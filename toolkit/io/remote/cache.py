"""Bytes that were costly to get, kept on this machine's disk for all its processes, within a limit.

The cache knows nothing of versions: a key must name the one that it means. Keys are stored only as digests,
so they may hold credentials. A disk that is full or cannot be written costs speed, and nothing else.
"""

import fcntl
import hashlib
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from toolkit.utils.errors import InputError

FORMAT_VERSION = 1
DEFAULT_GB = 20

_LEFT_FREE = 2 << 30
_KEPT_SHARE = 0.8  # Making room lists every entry, so it makes plenty.
_HEADER = 8  # An entry begins with its own size. That is written last, so half an entry is none.
_DISK_BLOCK = 4096


def cache_root() -> Path:
    """$TOOLKIT_CACHE, or else ~/.cache/toolkit."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("TOOLKIT_CACHE") or caches / "toolkit").expanduser()


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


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

    def put(self, key: str, data: bytes) -> None:
        with suppress(OSError), self._claimed(key) as part:
            self._fill(part, key, data)

    def fetch(self, key: str, make: Callable[[], bytes], start: int = 0, stop: int | None = None) -> bytes:
        """As `get`. What is missing, one process makes while the others wait for it."""
        if (data := self.get(key, start, stop)) is not None:
            return data
        with ExitStack() as stack:
            part = None
            with suppress(OSError):
                part = stack.enter_context(self._claimed(key))
            if (data := self.get(key, start, stop)) is not None:
                return data
            data = make()
            if part is not None:
                with suppress(OSError):
                    self._fill(part, key, data)
            return data[start:stop]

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

    def _fill(self, part: int, key: str, data: bytes) -> None:
        size = _HEADER + len(data)
        with self._ledger() as ledger:
            used = _used(ledger)
            capacity = self._capacity(used)
            if _on_disk(size) > capacity * (1 - _KEPT_SHARE):
                return
            if used + _on_disk(size) > capacity:
                used = self._shrink(int(capacity * _KEPT_SHARE))
            os.pwrite(ledger, (used + _on_disk(size)).to_bytes(8, "little"), 0)
            os.ftruncate(part, size)  # From now on, whoever makes room counts it.
        if os.pwrite(part, data, _HEADER) == len(data):
            os.pwrite(part, size.to_bytes(_HEADER, "little"), 0)
            os.rename(f"{self._path(key)}.part", self._path(key))

    def _capacity(self, used: int) -> int:
        return max(min(self._limit, used + shutil.disk_usage(self._folder).free - _LEFT_FREE), 0)

    def _shrink(self, most: int) -> int:
        """Remove entries until they take at most `most` bytes. Returns what they take."""
        entries = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                if entry.name != "size":
                    entries.append((entry.stat().st_mtime_ns, _on_disk(entry.stat().st_size), entry.path))
        used = sum(size for _, size, _ in entries)
        for _, size, path in sorted(entries):
            if used <= most:
                break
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


def _used(ledger: int) -> int:
    return int.from_bytes(os.pread(ledger, 8, 0), "little")


def _on_disk(size: int) -> int:
    return size + -size % _DISK_BLOCK


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)
