"""Open, list and write paths, whichever store holds them. Nothing else touches users' files."""

import errno
import io
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import IO, Any

from toolkit.io import witness
from toolkit.io.archives.store import ENDINGS, ArchiveStore
from toolkit.io.local import LocalStore
from toolkit.io.pipes import read_pipe
from toolkit.io.store import Kind, Stamp, Store
from toolkit.utils.errors import InputError

StrPath = str | os.PathLike[str]

LOCAL = LocalStore()
STORES: list[Store] = [LOCAL]
"""A path belongs to the first of these that holds it, unless it leads through an archive. Servers follow."""
reader: ContextVar[Callable[[str], bytes] | None] = ContextVar("reader", default=None)
"""While a loader reads ahead, whole files come from here."""

_WEB_ADDRESS = r"(?s)(?P<host>https?://[^/?]*)(?P<path>[^?]*)(?P<query>.*)"
_IN_BUCKET = (
    r"(?s)(?P<host>(?:s3a?|gc?s|dataset)://[^/]*|hf://(?:datasets/|spaces/)?[^/]*/?[^/]*)"
    r"(?P<path>.*)(?P<query>)"
)


def register_store(store: Store) -> None:
    """Add a store, ahead of those that are there."""
    STORES.insert(0, store)


def store_of(path: str) -> Store:
    if ARCHIVES.holds(path):
        return ARCHIVES
    for store in STORES:
        if store.holds(path):
            return store
    for store in _servers():
        if store.holds(path):
            return store
    raise InputError(
        f"No store reads paths that begin with {path.partition('://')[0]}://. Add one with "
        "toolkit.io.register_store, or register a handler on PathManager."
    )


ARCHIVES = ArchiveStore(store_of)


@cache
def _servers() -> list[Store]:
    """A command on local files starts sooner without them."""
    from toolkit.io.remote.fsspec_store import FsspecStore
    from toolkit.io.remote.http import HttpStore

    return [HttpStore(), FsspecStore()]


def _as_folder(path: StrPath) -> str:
    """An archive is a file of its own store, and with a slash it is the folder of its members."""
    path = os.fspath(path)
    return f"{path}/" if path.lower().endswith(ENDINGS) and ARCHIVES.holds(f"{path}/") else path


def _below_host(path: StrPath) -> re.Match[str] | None:
    """Nothing lies above a host, a bucket or a repository: what seems to lie beside one is a stranger's."""
    if "://" not in (path := os.fspath(path)):
        return None
    return re.fullmatch(_WEB_ADDRESS, path) or re.fullmatch(_IN_BUCKET, path)


def is_local(path: StrPath) -> bool:
    """Whether `path` is one of this machine's own, which other libraries and native code can open."""
    return store_of(os.fspath(path)) is LOCAL


def is_remote(path: StrPath) -> bool:
    """Whether reading `path` waits for another machine."""
    return ARCHIVES.lies_remote(os.fspath(path))


def absolute(path: StrPath) -> str:
    """`path` without "." and "..", and from the root if it was relative."""
    scheme, mark, rest = os.fspath(path).partition("://")
    if not mark:
        if not os.path.isabs(path):
            witness.note_working_folder()
        return os.path.abspath(path) if is_local(path) else os.path.normpath(path)
    if parts := _below_host(path):
        return parts["host"] + os.path.normpath("/" + parts["path"].lstrip("/")).rstrip("/") + parts["query"]
    place, mark, query = rest.partition("?")
    return f"{scheme}://{os.path.normpath(place) if place else ''}{mark}{query}"


def join(root: StrPath, name: str) -> str:
    """The path of `name` below `root`. A name that is absolute or has a scheme stands as it is."""
    return name if "://" in name else os.path.join(root, name)


def split(path: StrPath) -> tuple[str, str]:
    """The folder that holds `path`, and its name there. The folder of "data://a" is "data://"."""
    if parts := _below_host(path):
        folder, _, name = parts["path"].rpartition("/")  # Slashes in a query separate nothing.
        return parts["host"] + folder, name + parts["query"]
    scheme, mark, rest = os.fspath(path).rpartition("://")
    folder, name = os.path.split(rest)
    return scheme + mark + folder, name


def parent(path: StrPath) -> str:
    return split(path)[0]


def keep_pipe(path: object) -> None:
    """If `path` is a pipe, read it now, and let its bytes stand for it for the rest of the process."""
    if isinstance(path, str | os.PathLike) and is_local(path) and exists(path):
        read_pipe(os.fspath(path) or ".", for_good=True)


def _to_read(path: str) -> Store:
    witness.before_reading(store := store_of(path), [path])
    return store


def kind(path: StrPath) -> Kind | None:
    """What lies at `path`, or None if nothing does."""
    store = store_of(path := os.fspath(path))
    return witness.asked(store, "kind", path, store.kind(path))


def exists(path: StrPath) -> bool:
    return kind(path) is not None


def is_file(path: StrPath) -> bool:
    """Whether `path` can be opened. A pipe counts as a file."""
    return kind(path) == "file"


def is_folder(path: StrPath) -> bool:
    """Whether `path` can be listed. An archive is both a file and a folder."""
    store = store_of(path := _as_folder(path))
    return witness.asked(store, "is_folder", path, store.is_folder(path))


def entries(folder: StrPath) -> tuple[list[str], list[str]]:
    """The sorted names of the files and of the folders in `folder`."""
    return witness.entries(store_of(folder := _as_folder(folder)), folder)


def stamp(path: StrPath) -> Stamp:
    """A file's size and version. Where its store cannot tell versions apart, the version is empty."""
    return store_of(path := os.fspath(path)).stamp(path)


def open_binary(path: StrPath) -> IO[bytes]:
    """Open a file for reading."""
    if (read := reader.get()) and is_remote(path):
        return io.BytesIO(read(os.fspath(path)))
    return _to_read(path := os.fspath(path)).open(path)


def open_kept(path: StrPath) -> IO[bytes]:
    """Open a large file such as weights, of which its store may keep a copy between runs."""
    return _to_read(path := os.fspath(path)).open_kept(path)


@contextmanager
def unchanged(file: IO[bytes]) -> Iterator[int | None]:
    """A block that reads `file`. If that is written meanwhile, it ends in an OSError, come what may.

    Yields:
        The size, if it is a plain file on this machine whose descriptor can be mapped.
    """
    is_plain = isinstance(getattr(file, "raw", None), io.FileIO)
    if not is_plain or not stat.S_ISREG((before := os.fstat(file.fileno())).st_mode):
        yield None
        return
    try:
        yield before.st_size
    finally:
        after = os.fstat(file.fileno())
        if (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
            cause = "the file changed while it was read. Wait until it is written, and try again"
            raise OSError(errno.EBUSY, cause, file.name) from None


def local_path(path: StrPath) -> str:
    """`path`, or a copy of its file on this machine, for libraries that open paths themselves."""
    return _to_read(path := os.fspath(path)).local_path(path)


def read_bytes(path: StrPath, start: int = 0, stop: int | None = None) -> bytes:
    """A file's bytes from `start` up to `stop`, or to its end."""
    if (read := reader.get()) and not start and stop is None:
        return read(os.fspath(path))
    return _to_read(path := os.fspath(path)).read(path, start, stop)


def read_text(path: StrPath) -> str:
    """A UTF-8 file without its byte order mark, and with "\\n" for every kind of line end."""
    try:
        with io.TextIOWrapper(open_binary(path), encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError:
        raise InputError(f"{os.fspath(path)}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_many(root: StrPath, names: Sequence[str]) -> list[bytes | OSError]:
    """The contents of each file below `root`, or why it could not be read. An empty name gives no bytes."""
    results: list[bytes | OSError] = [b""] * len(names)
    for store, (rows, paths) in by_store(root, names).items():
        witness.before_reading(store, paths)
        for row, result in zip(rows, store.read_many(paths), strict=True):
            results[row] = result
    return results


def by_store(root: StrPath, names: Sequence[str]) -> dict[Store, tuple[list[int], list[str]]]:
    """For each store, the rows and paths of the `names` below `root` that it holds, if not empty."""
    prefix = os.path.join(root, "")
    rows = [row for row, name in enumerate(names) if name]
    paths = [name if name[0] == "/" or "://" in name else prefix + name for name in names if name]
    stores = [*map(store_of, paths)]
    if len(distinct := {*stores}) == 1:
        return {stores[0]: (rows, paths)}
    groups: dict[Store, tuple[list[int], list[str]]] = {store: ([], []) for store in distinct}
    for row, path, store in zip(rows, paths, stores, strict=True):
        groups[store][0].append(row)
        groups[store][1].append(path)
    return groups


@contextmanager
def atomic_write(path: StrPath, mode: str = "wb") -> Iterator[IO[Any]]:
    """Write a file so that readers, and a crash, see either the old contents or all of the new.

    Missing folders are made. Text (`mode="w"`) is UTF-8.
    """
    with store_of(path := os.fspath(path)).write(path) as file:
        if "b" in mode:
            yield file
            return
        text = io.TextIOWrapper(file, encoding="utf-8")
        try:
            yield text
        finally:
            text.detach()


def atomic_folder(path: StrPath) -> AbstractContextManager[str]:
    """A folder on this machine to fill. It becomes the new folder `path` if the block raises no error."""
    return store_of(path := os.fspath(path)).write_folder(path)


def open_log(path: StrPath) -> IO[str]:
    """Open a UTF-8 file to add to its end. It and its folders are made if need be."""
    return io.TextIOWrapper(store_of(path := os.fspath(path)).append(path), encoding="utf-8")


def copy(path: StrPath, target: StrPath) -> None:
    """Copy a file, also from one store to another."""
    with open_binary(path) as source, atomic_write(target) as file:
        shutil.copyfileobj(source, file)


def move(path: StrPath, target: StrPath) -> None:
    """Give a file another path in its store."""
    store_of(path := os.fspath(path)).move(path, os.fspath(target))


def remove(path: StrPath) -> None:
    """Delete a file, if it is there."""
    with suppress(FileNotFoundError):
        store_of(path := os.fspath(path)).remove(path)


def make_folder(path: StrPath) -> None:
    """Make a folder and those above it, if they are missing."""
    store_of(path := os.fspath(path)).make_folder(path)
