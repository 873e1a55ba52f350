"""Detectron2's PathManager. Each handler that is registered on it becomes a store."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from iopath.common import file_io

from toolkit.io.remote.http import PREFIXES, HttpStore
from toolkit.io.storage import parent, register_store
from toolkit.io.store import Kind, Store
from toolkit.utils.errors import InputError


class HandlerStore(Store):
    """The paths that begin with one of a handler's prefixes. It may set `is_remote`, as a store does."""

    def __init__(self, handler: file_io.PathHandler) -> None:
        self.handler, self.prefixes = handler, tuple(handler._get_supported_prefixes())
        self.is_remote = getattr(handler, "is_remote", False)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In another process, PathManager does not know the handler yet.
        vars(self).update(state)
        file_io.PathManager.register_handler(PathManager, self.handler)

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(self.prefixes)

    def _spelled(self, folder: str) -> str:
        """PathManager takes "/store" for a local folder, though a handler has "/store/"."""
        return folder if folder.startswith(self.prefixes) else f"{folder}/"

    def kind(self, path: str) -> Kind | None:
        path = self._spelled(path)
        try:
            return "file" if PathManager.isfile(path) else "folder" if PathManager.isdir(path) else None
        except NotImplementedError:
            pass  # Many handlers can only fetch a file.
        try:
            fetched = PathManager.get_local_path(path)
        except NotImplementedError:
            return self._opens(path)
        except FileNotFoundError:
            return None
        return "folder" if os.path.isdir(fetched) else "file" if os.path.exists(fetched) else None

    def _opens(self, path: str) -> Kind | None:
        try:
            with self.open(path):
                return "file"
        except IsADirectoryError:
            return "folder"
        except (FileNotFoundError, NotADirectoryError):
            return None

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        folder = self._spelled(folder)
        try:
            names = PathManager.ls(folder)
        except NotImplementedError:
            names = os.listdir(PathManager.get_local_path(folder))
        folders = {name for name in names if self.kind(os.path.join(folder, name)) == "folder"}
        return [name for name in names if name not in folders], [*folders]

    def open(self, path: str) -> IO[bytes]:
        try:
            return PathManager.open(path, "rb")
        except NotImplementedError:
            return open(PathManager.get_local_path(path), "rb")

    def open_kept(self, path: str) -> IO[bytes]:
        try:
            return open(PathManager.get_local_path(path), "rb")
        except NotImplementedError:
            return self.open(path)

    def local_path(self, path: str) -> str:
        try:
            return PathManager.get_local_path(path)
        except NotImplementedError:
            return super().local_path(path)

    @contextmanager
    def write(self, path: str) -> Iterator[IO[bytes]]:
        # A handler need not be able to rename, so nothing reaches it before the contents are whole.
        contents = io.BytesIO()
        yield contents
        self.make_folder(parent(path))
        with PathManager.open(path, "wb") as file:
            file.write(contents.getbuffer())

    def append(self, path: str) -> IO[bytes]:
        self.make_folder(parent(path))
        try:
            return PathManager.open(path, "ab")
        except (NotImplementedError, OSError, ValueError):  # how handlers for object stores refuse the mode
            return super().append(path)

    def remove(self, path: str) -> None:
        PathManager.rm(path)

    def make_folder(self, path: str) -> None:
        with suppress(NotImplementedError):  # Its files need no folders.
            PathManager.mkdirs(self._spelled(path))


class _WebHandler(file_io.PathHandler):
    """For code that calls PathManager itself. iopath's own handler never asks whether its copy is stale."""

    _store = HttpStore()

    def _get_supported_prefixes(self) -> list[str]:
        return [*PREFIXES]

    def _get_local_path(self, path: str, force: bool = False, **_: Any) -> str:
        return self._store.local_path(path)

    def _open(self, path: str, mode: str = "r", buffering: int = -1, **options: Any) -> IO[Any]:
        if mode not in ("r", "rt", "rb"):
            raise InputError(f"Files on the web can only be read, not opened with the mode {mode!r}.")
        return open(self._store.local_path(path), mode, buffering, encoding=options.get("encoding"))

    def _isfile(self, path: str, **_: Any) -> bool:
        return self._store.kind(path) is not None

    _exists = _isfile


class _PathManager(file_io.PathManager):
    def register_handler(self, handler: file_io.PathHandler, allow_override: bool = True) -> None:
        super().register_handler(handler, allow_override)
        register_store(HandlerStore(handler))


PathManager = _PathManager()
file_io.PathManager.register_handler(PathManager, _WebHandler())
PathManager.set_logging(False)  # iopath's telemetry hook, which would run on every call
