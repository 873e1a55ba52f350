"""Fetch files in threads before they are needed, through the cache."""

import errno
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from toolkit.io import storage
from toolkit.io.archives.archive import Archive
from toolkit.io.remote.cache import Cache
from toolkit.io.store import REQUESTS_AT_ONCE, Stamp, Store
from toolkit.utils.credentials import path_error

RECHECK_SECONDS = 60
"""How often a pass asks whether an archive has changed, since stores limit how often one may ask.

In between it gets the version that it began with, or an error, and never bytes of another.
"""
# Allocators keep for each thread as much memory as it once needed, so large runs go to few threads.
_BYTES_AT_ONCE, _RUNS_AT_ONCE = 64 << 20, (12, 3, 1)

_Coming = Future[bytes] | Callable[[], bytes]


class _Checked(NamedTuple):
    """An archive that counts as unchanged `until` then, and the runs of it that have been sent for."""

    archive: Archive
    until: float
    runs: dict[int, Future[int]]


class ReadAhead:
    """It serves one pass in one process, and its threads end when it is closed or dropped.

    Args:
        stamps: the only version of each archive that may be read. Others are added as they are first read.
        whole_runs: whether to fetch a member of an archive with its neighbours, because they follow soon.
    """

    def __init__(self, stamps: dict[str, Stamp], whole_runs: bool) -> None:
        self._stamps, self._whole_runs, self._cache = stamps, whole_runs, Cache()
        self._threads = ThreadPoolExecutor(REQUESTS_AT_ONCE)
        self._run_threads = {count: ThreadPoolExecutor(count) for count in _RUNS_AT_ONCE}
        self._coming: dict[str, _Coming] = {}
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
                if isinstance(coming := self._coming.pop(path), Future):
                    coming.cancel()

    def close(self) -> None:
        """Fetch nothing more. Requests that are under way end by themselves."""
        for threads in (self._threads, *self._run_threads.values()):
            threads.shutdown(wait=False, cancel_futures=True)

    def _read(self, read: set[str], path: str) -> bytes:
        read.add(path)
        coming = self._coming.get(path) or partial(self._fetch, path)
        return coming.result() if isinstance(coming, Future) else coming()

    def _send_for(self, path: str) -> _Coming:
        """Once its run has been sent for, reading a member from the cache is quicker than a thread."""
        file, name = storage.ARCHIVES.split(path) if storage.ARCHIVES.holds(path) else ("", None)
        if name is None or not (checked := self._current(file)) or name not in checked.archive.members:
            return self._threads.submit(self._fetch, path)
        return self._send_for_run(checked, name) or self._threads.submit(checked.archive.strict.read, name)

    def _send_for_run(self, checked: _Checked, name: str) -> Callable[[], bytes] | None:
        """None if the member is read alone."""
        archive = checked.archive
        is_kept = archive.stamp.version and (self._whole_runs or archive.serves_copies)
        if not is_kept or (run := archive.run_of(name)) is None:
            return None
        read = partial(archive.read_with_run, name)
        if run not in checked.runs:
            fitting = (count for count in _RUNS_AT_ONCE if count * archive.run_memory(name) <= _BYTES_AT_ONCE)
            checked.runs[run] = self._run_threads[next(fitting, 1)].submit(lambda: len(read()))

        def read_in_turn() -> bytes:
            checked.runs[run].exception()  # This waits. After a failure, reading tries again.
            return read()

        return read_in_turn

    def _current(self, file: str) -> _Checked | None:
        checked = self._checked.get(file)
        return checked if checked and time.monotonic() < checked.until else None

    def _check(self, file: str) -> _Checked:
        archive = storage.ARCHIVES.archive_at(file)
        known = self._stamps.get(file, archive.stamp)
        if known.size != archive.stamp.size or known.version not in ("", archive.stamp.version):
            cause = (
                "the archive was truncated or has changed since the loader was made, so its images may not "
                "fit the labels. Start again once it is written"
            )
            raise path_error(errno.ESTALE, cause, file)
        self._stamps[file] = archive.stamp  # A web server gives no version for a file that is a second old.
        return _Checked(archive, time.monotonic() + RECHECK_SECONDS, {})

    def _fetch(self, path: str) -> bytes:
        if (store := storage.store_of(path)) is not storage.ARCHIVES:
            return self._loose(store, path) if store.is_remote else store.read(path)
        file, name = storage.ARCHIVES.split(path)
        with self._checking[file]:
            checked = self._checked[file] = self._current(file) or self._check(file)
        if name is None or name not in checked.archive.members:
            return store.read(path)
        read = self._send_for_run(checked, name)
        return read() if read else checked.archive.strict.read(name)

    def _loose(self, store: Store, path: str) -> bytes:
        """The store is asked each time whether the copy still holds."""
        known, _, copy = (self._cache.get(key := f"file {path}") or b"").partition(b"\0")
        data, version = store.read_unless(path, known.decode())
        if data is not None and version:
            self._cache.put(key, f"{version}\0".encode(), data)
        return copy if data is None else data
