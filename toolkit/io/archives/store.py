"""The store of paths that lead through an archive, such as "birds.zip/images/a.jpg"."""

import errno
import importlib
import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import IO

from toolkit.io.archives.archive import START, Archive, member_name, ranged_file
from toolkit.io.local import LocalStore
from toolkit.io.store import Kind, Stamp, Store
from toolkit.utils.credentials import path_error

_KINDS = {".zip": "zip.Zip", ".tar": "tar.Tar", ".parquet": "parquet.Parquet"}
ENDINGS = (*_KINDS,)
_THROUGH = re.compile(rf"\.(?i:{'|'.join(ending[1:] for ending in ENDINGS)})/")


class ArchiveStore(Store):
    """The archive itself lies in any store. Its list of members is kept until its `Stamp` changes.

    That is asked on each read of a local archive, and of others whenever their top folder is looked at.
    """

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

    def stamp(self, path: str) -> Stamp:
        if (file := self._file_on(path)) is not None:
            self.archive_at(file)  # It asks whether the archive has changed.
        archive, name = self._member(path)
        cause = "it is compressed within another archive, so it cannot be read in place. Unpack that one"
        version = archive.stamp.version and f"{archive.stamp.size} {archive.stamp.version}"
        return Stamp(archive.size(name), version, cause if archive.is_compressed(name) else "")

    def archive_at(self, file: str) -> Archive:
        return self._find(f"{file}/")[0]

    def _file_on(self, path: str) -> str | None:
        """The innermost archive that `path` leads through. A folder may be named like one."""
        for match in reversed([*_THROUGH.finditer(path)]):
            store = self._store_of(file := path[: match.end() - 1])
            if (file in self._listed and not isinstance(store, LocalStore)) or store.kind(file) == "file":
                return file
        return None

    def _find(self, path: str) -> tuple[Archive, str | None]:
        if (file := self._file_on(path)) is None:
            raise _missing(path)
        store, name = self._store_of(file), member_name(path[len(file) :])
        archive = self._listed.get(file)
        if archive is None or archive.store is not store or name == "" or isinstance(store, LocalStore):
            stamp = store.stamp(file)
            if archive is None or (archive.store, archive.stamp) != (store, stamp):
                module, _, kind = _KINDS[file[file.rfind(".") :].lower()].partition(".")
                listing = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
                archive = self._listed[file] = listing(store, file, stamp)
        return archive, name

    def _member(self, path: str) -> tuple[Archive, str]:
        archive, name = self._find(path)
        if name is None or name not in archive.members:
            raise _missing(path)
        return archive, name


def _missing(path: str) -> OSError:
    return path_error(errno.ENOENT, os.strerror(errno.ENOENT), path)
