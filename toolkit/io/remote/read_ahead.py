"""Fetch files in threads before they are needed, through the cache."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from toolkit.io import storage
from toolkit.io.archives.archive import Archive
from toolkit.io.remote.cache import Cache
from toolkit.io.store import REQUESTS_AT_ONCE, Store

RECHECK_SECONDS = 60
"""How long an archive counts as unchanged within a pass, since stores limit how often one may ask."""
_GROUPS_AT_ONCE = 6  # A row group of Parquet is in memory three times while it is decoded.


class ReadAhead:
    """It belongs to one process, and its threads end when it is dropped.

    Args:
        whole_runs: whether to fetch a member of an archive with its neighbours, because they follow soon.
    """

    def __init__(self, whole_runs: bool) -> None:
        self._whole_runs, self._cache = whole_runs, Cache()
        self._threads = ThreadPoolExecutor(REQUESTS_AT_ONCE, "read-ahead")
        self._coming: dict[str, Future[bytes]] = {}
        self._checked: dict[str, tuple[float, Archive]] = {}
        self._checking: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._decoding, self._is_used = threading.Semaphore(_GROUPS_AT_ONCE), True

    @contextmanager
    def serving(self, now: Sequence[str], later: Sequence[str]) -> Iterator[set[str]]:
        """A block that reads the files `now` with `storage.read_bytes`. The next blocks will read `later`.

        Nothing is fetched after a block that read no file, as when a mapper has its own way to the images.

        Yields:
            The paths that the block has read so far.
        """
        for path in (*now, *later) if self._is_used else ():
            if path not in self._coming:
                self._coming[path] = self._threads.submit(self._fetch, path)
        read: set[str] = set()
        token = storage.reader.set(partial(self._read, read))
        try:
            yield read
        finally:
            self._is_used = bool(read)
            storage.reader.reset(token)
            for path in (self._coming.keys() - later) | (self._coming.keys() & now):
                self._coming.pop(path).cancel()
            if not later:  # The pass is over.
                self._checked.clear()

    def _read(self, read: set[str], path: str) -> bytes:
        read.add(path)
        return self._coming[path].result() if path in self._coming else self._fetch(path)

    def _fetch(self, path: str) -> bytes:
        if (store := storage.store_of(path)) is not storage.ARCHIVES:
            return self._loose(store, path) if store.is_remote else store.read(path)
        file, name = storage.ARCHIVES.split(path)
        with self._checking[file]:
            when, archive = self._checked.get(file, (0, None))
            if archive is None or time.monotonic() > when + RECHECK_SECONDS:
                self._checked[file] = time.monotonic(), (archive := storage.ARCHIVES.archive_at(file))
        if name is None or name not in archive.members:
            return store.read(path)
        if archive.serves_copies:
            with self._decoding:
                return archive.read(name)
        return archive.read_with_run(name) if self._whole_runs else archive.read(name)

    def _loose(self, store: Store, path: str) -> bytes:
        """The store is asked each time whether the copy still holds."""
        known, _, copy = (self._cache.get(key := f"file {path}") or b"").partition(b"\0")
        data, version = store.read_unless(path, known.decode())
        if data is not None and version:
            self._cache.put(key, b"%b\0%b" % (version.encode(), data))
        return copy if data is None else data
