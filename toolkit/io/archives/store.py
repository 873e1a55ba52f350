"""The store of paths that lead through an archive, such as "birds.zip/images/a.jpg"."""

import errno
import importlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import IO

from toolkit.io import witness
from toolkit.io.archives.archive import START, Archive, member_name, ranged_file
from toolkit.io.local import LocalStore
from toolkit.io.store import REQUESTS_AT_ONCE, Kind, Stamp, Store
from toolkit.utils.credentials import path_error
from toolkit.utils.threads import map_in_threads

_KINDS = {".zip": "zip.Zip", ".tar": "tar.Tar", ".parquet": "parquet.Parquet"}
ENDINGS = (*_KINDS,)
_THROUGH = re.compile(rf"\.(?i:{'|'.join(ending[1:] for ending in ENDINGS)})/")


class ArchiveStore(Store):
    """The archive itself lies in any store. Its list of members is kept until its `Stamp` changes.

    That is asked on each read of a local archive. Of others it is asked when their top folder is looked at,
    and before anything is served from the cache.
    """

    notes_its_sources = True

    def __init__(self, store_of: Callable[[str], Store]) -> None:
        self._store_of = store_of
        self._listed: dict[str, Archive] = {}

    def holds(self, path: str) -> bool:
        return _THROUGH.search(path) is not None and self._file_on(path) is not None

    def kind(self, path: str) -> Kind | None:
        archive, name = self._find(path)
        return "file" if name in archive.members else "folder" if name in archive.folders else None

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        archive, name = self._find(folder)
        if name is None or name not in archive.folders:
            raise _missing(folder)
        files, folders = archive.folders[name]
        return [*files], [*folders]

    def open(self, path: str) -> IO[bytes]:
        archive, name = self._member(path)
        whole = cache(partial(archive.read, name))

        def read(start: int, stop: int) -> bytes:
            return archive.read(name, start, stop) if stop <= START else whole()[start:stop]

        return ranged_file(read, archive.size(name), START)

    def read(self, path: str, start: int = 0, stop: int | None = None) -> bytes:
        archive, name = self._member(path)
        return archive.read(name, start, stop)

    def read_many(self, paths: Sequence[str]) -> list[bytes | OSError]:
        results: dict[int, bytes | OSError] = {}
        for archive, members in self.by_archive(paths):
            results.update(zip(members, archive.read_many([*members.values()]), strict=True))
        return [results[row] if row in results else _missing(path) for row, path in enumerate(paths)]

    def by_archive(self, paths: Sequence[str]) -> list[tuple[Archive, dict[int, str]]]:
        """Each archive as it is now, with the names of those `paths` that are its members, by their rows."""
        files: dict[str, str | None] = {}
        groups: dict[str, dict[int, str]] = defaultdict(dict)
        for row, path in enumerate(paths):
            if (folder := path.rpartition("/")[0] + "/") not in files:
                files[folder] = self._file_on(folder)
            if file := files[folder]:
                groups[file][row] = member_name(path[len(file) :]) or ""
        threads = REQUESTS_AT_ONCE if any(map(self.lies_remote, groups)) else 1
        archives = map_in_threads(self.archive_at, [*groups], threads)
        return [
            (archive, {row: name for row, name in names.items() if name in archive.members})
            for archive, names in zip(archives, groups.values(), strict=True)
        ]

    def stamp(self, path: str) -> Stamp:
        self.archive_at(self.split(path)[0])  # It asks whether the archive has changed.
        archive, name = self._member(path)
        cause = "it is compressed within another archive, so it cannot be read in place. Unpack that one"
        return Stamp(archive.size(name), archive.stamp.text, cause if archive.is_compressed(name) else "")

    def archive_at(self, file: str) -> Archive:
        return self._find(f"{file}/")[0]

    def lies_remote(self, path: str) -> bool:
        """Whether the store of `path`, or of the outermost archive that it leads through, is remote."""
        store = self._store_of(path)
        return self.lies_remote(self.split(path)[0]) if store is self else store.is_remote

    def split(self, path: str) -> tuple[str, str | None]:
        """The archive that `path` leads through, and the name in it. That is None if it climbs out."""
        if (file := self._file_on(path)) is None:
            raise _missing(path)
        return file, member_name(path[len(file) :])

    def _file_on(self, path: str) -> str | None:
        """The innermost archive that `path` leads through. A folder may be named like one."""
        for match in reversed([*_THROUGH.finditer(path)]):
            listed = self._listed.get(file := path[: match.end() - 1])
            is_known = listed and not isinstance(listed.store, LocalStore)
            if is_known or self._store_of(file).kind(file) == "file":
                return file
        return None

    def _find(self, path: str) -> tuple[Archive, str | None]:
        file, name = self.split(path)
        store, archive = self._store_of(file), self._listed.get(file)
        is_known = archive and archive.store is store and not archive.serves_copies
        if archive is None or not is_known or name == "" or isinstance(store, LocalStore):
            stamp = store.stamp(file)
            if archive is None or (archive.store, archive.stamp) != (store, stamp):
                module, _, kind = _KINDS[file[file.rfind(".") :].lower()].partition(".")
                listing = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
                archive = self._listed[file] = listing(store, file, stamp, self.lies_remote(path))
        witness.note("stamp", file, archive.stamp.text)
        return archive, name

    def _member(self, path: str) -> tuple[Archive, str]:
        archive, name = self._find(path)
        if name is None or name not in archive.members:
            raise _missing(path)
        return archive, name


def _missing(path: str) -> OSError:
    return path_error(errno.ENOENT, os.strerror(errno.ENOENT), path)
