"""Decoded images, kept in memory that a loader's workers share."""

import fcntl
import hashlib
import logging
import os
import re
import struct
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from multiprocessing.context import get_spawning_popen
from typing import Any

import deflate
import numpy as np

from toolkit.data.kept_image import KeptImage
from toolkit.data.loading.shared_memory import SharedFile
from toolkit.data.sample_context import recent_images
from toolkit.io import images
from toolkit.utils.errors import InputError

logger = logging.getLogger(__name__)

# The file holds the offset of its free end, the offset of each bucket's newest entry, and the entries.
_OFFSET = struct.Struct("q")
# The next entry in the bucket, the key, the array's type and its shape. The array follows.
_ENTRY = struct.Struct("q16s4s3I")
_BYTES_PER_BUCKET = 1 << 16
_SIZE = re.compile(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", re.IGNORECASE)

_in_force: ContextVar["ImageCache | None"] = ContextVar("image cache", default=None)
# The lock on a file keeps out other processes, but not a process's other threads. It is by process, since
# a forked child would inherit a lock that is held.
_thread_locks: dict[int, threading.Lock] = {}


class ImageCache:
    """Keeps decoded images and label maps, so that later passes over a dataset need not decode them.

    Results are the same with it as without. Files are still read, and are known by their names and
    checksums. Once it is full it keeps what it has, since in shuffled passes no image is likelier to come
    next than another. It lies in a file without a name, which vanishes with the last process that uses it.

    Args:
        size: the most that it may take, in bytes or as text such as "8GB". Only what is used takes memory.
    """

    def __init__(self, size: int | float | str, _file: SharedFile | None = None) -> None:
        self.size = _byte_count(size)
        self._buckets = self.size // _BYTES_PER_BUCKET + 1
        self._variants: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._file = _file or SharedFile()
        if _file is None:
            self._file.grow(start := self._bucket_at(self._buckets))
            self._write_offset(0, start)
            if self.size > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
                logger.warning(
                    "The image cache may grow to %s, but this machine has %.1f GB of memory.",
                    size,
                    memory / 1e9,
                )

    def __reduce__(self) -> tuple[Any, ...]:
        """A process that is being started shares this cache. Any other copy is a new one."""
        return ImageCache, (self.size, self._file if get_spawning_popen() else None)

    def __deepcopy__(self, memo: Any) -> "ImageCache":
        return self

    def __repr__(self) -> str:
        return f"ImageCache({self.size})"

    @property
    def used(self) -> int:
        """The bytes that it takes so far."""
        return self._read_offset(0)

    def around(self, mapper: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """`mapper`, with its calls of `detection_utils.read_image` served from this cache."""
        return _CachedMapper(mapper, self)

    def fetch(
        self,
        key: bytes,
        decode: Callable[[int], np.ndarray],
        variant: int = 1,
        kind: Hashable = None,
        rows: slice = slice(None),
    ) -> np.ndarray:
        """A new array with the contents of `decode(variant)`, for the image that `key` stands for.

        A new image is also kept in the other variants that were asked of its `kind`, such as the reduced
        sizes of images as large as it. They would otherwise have to be decoded in later passes.
        Rows other than `rows` may hold anything.
        """
        self._variants[kind].add(variant)
        if (entry := self._find(key, variant)) is not None:
            return self._load(*entry, rows)
        recent = recent_images.get()
        pixels = recent.fetch(key, decode, variant) if recent else decode(variant)
        if self._keep(key, variant, pixels):
            for other in self._variants[kind] - {variant}:
                if self._find(key, other) is None:
                    self._keep(key, other, decode(other))
        return pixels

    def _find(self, key: bytes, variant: int) -> tuple[int, str, list[int]] | None:
        """The offset, type and shape of an array."""
        digest, bucket = self._place_of(key, variant)
        with self._locked():
            offset = self._read_offset(bucket)
        while offset:
            following, own, dtype, *shape = _ENTRY.unpack(os.pread(self._file.fd, _ENTRY.size, offset))
            if own == digest:
                return offset + _ENTRY.size, dtype.decode().rstrip("\0"), [side for side in shape if side]
            offset = following
        return None

    def _load(self, offset: int, dtype: str, shape: list[int], rows: slice) -> np.ndarray:
        pixels = np.empty(shape, dtype)
        self._transfer(os.preadv, pixels[rows], offset + (rows.start or 0) * pixels.strides[0])
        return pixels

    def _keep(self, key: bytes, variant: int, pixels: np.ndarray) -> bool:
        """Whether there was room. An entry is listed once it is whole, so a killed writer does no harm."""
        digest, bucket = self._place_of(key, variant)
        with self._locked():
            offset = self.used
            if (end := offset + _ENTRY.size + pixels.nbytes) > self.size:
                return False
            self._write_offset(0, end)
        with suppress(OSError):  # The memory or the disk behind the file is full.
            self._transfer(os.pwritev, np.ascontiguousarray(pixels), offset + _ENTRY.size)
            with self._locked():
                fields = self._read_offset(bucket), digest, pixels.dtype.str.encode(), *(*pixels.shape, 0)[:3]
                os.pwrite(self._file.fd, _ENTRY.pack(*fields), offset)
                self._write_offset(bucket, offset)
            return True
        return False

    def _transfer(self, move: Callable[..., int], pixels: np.ndarray, offset: int) -> None:
        """Systems move less than 2 GB in a call."""
        data, done = pixels.reshape(-1).view(np.uint8), 0
        while done < len(data):
            done += move(self._file.fd, [data[done : done + (1 << 30)]], offset + done)

    def _place_of(self, key: bytes, variant: int) -> tuple[bytes, int]:
        digest = hashlib.blake2b(key, digest_size=16, salt=bytes([variant])).digest()
        return digest, self._bucket_at(int.from_bytes(digest, "little") % self._buckets)

    def _bucket_at(self, number: int) -> int:
        return _OFFSET.size * (1 + number)

    def _read_offset(self, at: int) -> int:
        return _OFFSET.unpack(os.pread(self._file.fd, _OFFSET.size, at))[0]

    def _write_offset(self, at: int, offset: int) -> None:
        os.pwrite(self._file.fd, _OFFSET.pack(offset), at)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """The system releases this lock if its process is killed."""
        with _thread_locks.setdefault(os.getpid(), threading.Lock()):
            fcntl.lockf(self._file.fd, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._file.fd, fcntl.LOCK_UN)


class _CachedMapper:
    """A mapper under a cache. It has the mapper's attributes, since a loader goes by what those declare."""

    def __init__(self, mapper: Callable[[Any], Any], cache: ImageCache) -> None:
        self._mapper, self._cache = mapper, cache

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._mapper, name)

    def __call__(self, record: Any) -> Any:
        token = _in_force.set(self._cache)
        try:
            return self._mapper(record)
        finally:
            _in_force.reset(token)


def cache_in_force() -> ImageCache | None:
    """The mapper's cache, or else the loader's recent images, if it keeps any."""
    return _in_force.get() or recent_images.get()


def key_of(data: bytes, *how: Any) -> bytes:
    """What stands for a file's contents and the way to read them. A hash would take longer than a resize."""
    return repr((len(data), deflate.crc32(data), deflate.adler32(data), how)).encode()


def read_cached(read: Callable[..., np.ndarray], image: images.ImageSource, **how: Any) -> np.ndarray:
    """`read(image, **how)` with a reader of `io.images`, through the cache that is in force, if any."""
    if (cache := cache_in_force()) is None:
        return read(image, **how)
    data, how = images.contents_of(image), {"name": images.image_name(image), **how}
    return cache.fetch(key_of(data, read.__name__, how), lambda _: read(data, **how))


def read_recent(read: Callable[[], np.ndarray], *name: Any) -> np.ndarray | KeptImage:
    """`read()`, unless the loader's recent images have what `name` stands for. The file is then not read."""
    if (recent := recent_images.get()) is None:
        return read()
    return recent.lend(repr(name).encode(), partial(_read_unkept, read))


def _read_unkept(read: Callable[[], np.ndarray]) -> np.ndarray:
    # Or it would be kept twice.
    token = recent_images.set(None)
    try:
        return read()
    finally:
        recent_images.reset(token)


def _byte_count(size: int | float | str) -> int:
    count = 0.0
    if match := _SIZE.fullmatch(str(size).strip()):
        number, prefix, binary = match.groups()
        count = float(number) * (1024 if binary else 1000) ** " kmgt".index((prefix or " ").lower())
    if not _BYTES_PER_BUCKET <= count < 1 << 50:
        raise InputError(f'An image cache takes a size such as "8GB" or "500MB", not {size!r}.')
    return int(count)
