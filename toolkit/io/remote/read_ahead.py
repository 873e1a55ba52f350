"""Fetch files in threads before they are needed, through the cache."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from toolkit.io import storage
from toolkit.io.archives.archive import Archive
from toolkit.io.remote.cache import Cache
from toolkit.io.store import REQUESTS_AT_ONCE, Store

RECHECK_SECONDS = 60
"""How long an archive counts as unchanged within a pass, since stores limit how often one may ask."""
_RUNS_AT_ONCE = 4  # Each takes megabytes of memory, and brings dozens of images.


class _Checked(NamedTuple):
    """An archive that counts as unchanged `until` then, and the runs of it that have been sent for."""

    archive: Archive
    until: float
    runs: set[int]


class ReadAhead:
    """It belongs to one process, and its threads end when it is dropped.

    Args:
        whole_runs: whether to fetch a member of an archive with its neighbours, because they follow soon.
    """

    def __init__(self, whole_runs: bool) -> None:
        self._whole_runs, self._cache = whole_runs, Cache()
        self._threads, self._run_threads = map(ThreadPoolExecutor, (REQUESTS_AT_ONCE, _RUNS_AT_ONCE))
        self._coming: dict[str, Future[bytes] | None] = {}
        self._checked: dict[str, _Checked] = {}
        self._checking: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._is_used = True

    @contextmanager
    def serving(self, now: Sequence[str], later: Sequence[str]) -> Iterator[set[str]]:
        """A block that reads the files `now` with `storage.read_bytes`. The next blocks will read `later`.

        Nothing is fetched after a block that read no file, as when a mapper has its own way to the images.

        Yields:
            The paths that the block has read so far.
        """
        for path in (*now, *later) if self._is_used else ():
            if path not in self._coming:
                self._coming[path] = self._send_for(path)
        read: set[str] = set()
        token = storage.reader.set(partial(self._read, read))
        try:
            yield read
        finally:
            self._is_used = bool(read)
            storage.reader.reset(token)
            for path in (self._coming.keys() - later) | (self._coming.keys() & now):
                if future := self._coming.pop(path):
                    future.cancel()
            if not later:  # The pass is over.
                self._checked.clear()

    def _read(self, read: set[str], path: str) -> bytes:
        read.add(path)
        return future.result() if (future := self._coming.get(path)) else self._fetch(path)

    def _send_for(self, path: str) -> Future[bytes] | None:
        """None if its run has been sent for. Reading it from the cache is then quicker than a thread."""
        file, name = storage.ARCHIVES.split(path) if storage.ARCHIVES.holds(path) else ("", None)
        if name is None or not (checked := self._current(file)) or name not in checked.archive.members:
            is_large = name is not None and self._whole_runs
            return (self._run_threads if is_large else self._threads).submit(self._fetch, path)
        archive = checked.archive
        is_kept = archive.stamp.version and (self._whole_runs or archive.serves_copies)
        if not is_kept or (run := archive.run_of(name)) is None:
            return self._threads.submit(self._fetch, path)
        if run in checked.runs:
            return None
        checked.runs.add(run)
        return self._run_threads.submit(self._fetch, path)

    def _current(self, file: str) -> _Checked | None:
        checked = self._checked.get(file)
        return checked if checked and time.monotonic() < checked.until else None

    def _fetch(self, path: str) -> bytes:
        if (store := storage.store_of(path)) is not storage.ARCHIVES:
            return self._loose(store, path) if store.is_remote else store.read(path)
        file, name = storage.ARCHIVES.split(path)
        with self._checking[file]:
            if not (checked := self._current(file)):
                archive = storage.ARCHIVES.archive_at(file)
                checked = self._checked[file] = _Checked(archive, time.monotonic() + RECHECK_SECONDS, set())
        archive = checked.archive
        if name is None or name not in archive.members:
            return store.read(path)
        return archive.read_with_run(name) if self._whole_runs else archive.read(name)

    def _loose(self, store: Store, path: str) -> bytes:
        """The store is asked each time whether the copy still holds."""
        known, _, copy = (self._cache.get(key := f"file {path}") or b"").partition(b"\0")
        data, version = store.read_unless(path, known.decode())
        if data is not None and version:
            self._cache.put(key, b"%b\0%b" % (version.encode(), data))
        return copy if data is None else data
