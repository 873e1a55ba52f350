"""Fetch files in threads before they are needed, through the cache."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from toolkit.io import storage
from toolkit.io.archives.archive import Archive
from toolkit.io.remote.cache import Cache
from toolkit.io.store import REQUESTS_AT_ONCE, Store

RECHECK_SECONDS = 5
"""How long an archive counts as unchanged within a pass, after its store has said so."""


class ReadAhead:
    """It belongs to one process.

    Args:
        whole_runs: whether to fetch a member of an archive with its neighbours, because they follow soon.
    """

    def __init__(self, whole_runs: bool) -> None:
        self._whole_runs, self._cache = whole_runs, Cache()
        self._threads = ThreadPoolExecutor(REQUESTS_AT_ONCE, "read-ahead")
        self._coming: dict[str, Future[bytes]] = {}
        self._checked: dict[str, tuple[float, Archive]] = {}
        self._checking: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._is_used = True

    @contextmanager
    def serving(self, now: Sequence[str], later: Sequence[str]) -> Iterator[None]:
        """A block that reads the files `now` with `storage.read_bytes`. The next blocks will read `later`.

        Nothing is fetched after a block that read no file, as when a mapper has its own way to the images.
        """
        self._is_used, was_used = False, self._is_used
        for path in (*now, *later) if was_used else ():
            if path not in self._coming:
                self._coming[path] = self._threads.submit(self._fetch, path)
        token = storage.reader.set(self._read)
        try:
            yield
        finally:
            storage.reader.reset(token)
            for path in (self._coming.keys() - later) | (self._coming.keys() & now):
                self._coming.pop(path).cancel()
            if not later:  # The pass is over.
                self._checked.clear()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _read(self, path: str) -> bytes:
        self._is_used = True
        return self._coming[path].result() if path in self._coming else self._fetch(path)

    def _fetch(self, path: str) -> bytes:
        if (store := storage.store_of(path)) is not storage.ARCHIVES:
            return self._loose(store, path) if store.is_remote else store.read(path)
        file, name = storage.ARCHIVES.split(path)
        with self._checking[file]:
            when, archive = self._checked.get(file, (0, None))
            if archive is None or time.monotonic() > when + RECHECK_SECONDS:
                self._checked[file] = time.monotonic(), (archive := storage.ARCHIVES.archive_at(file))
        if name not in archive.members:
            return store.read(path)
        return archive.read_with_run(name) if self._whole_runs else archive.read(name)

    def _loose(self, store: Store, path: str) -> bytes:
        """The store is asked each time whether the copy still holds."""
        known, _, copy = (self._cache.get(key := f"file {path}") or b"").partition(b"\0")
        data, version = store.read_unless(path, known.decode())
        if data is not None and version:
            self._cache.put(key, b"%b\0%b" % (version.encode(), data))
        return copy if data is None else data
