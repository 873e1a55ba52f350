"""Detectron2's PathManager. Each handler that is registered on it becomes a store."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from iopath.common import file_io

from toolkit.io.storage import register_store
from toolkit.io.store import Kind, Store


class HandlerStore(Store):
    """The paths that begin with one of a handler's prefixes."""

    def __init__(self, handler: file_io.PathHandler) -> None:
        self.handler, self.prefixes = handler, tuple(handler._get_supported_prefixes())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # In another process, PathManager does not know the handler yet.
        vars(self).update(state)
        file_io.PathManager.register_handler(PathManager, self.handler)

    def holds(self, path: str) -> bool:
        return path.startswith(self.prefixes)

    def kind(self, path: str) -> Kind | None:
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
        self.make_folder(os.path.dirname(path))
        with PathManager.open(path, "wb") as file:
            file.write(contents.getbuffer())

    def append(self, path: str) -> IO[bytes]:
        self.make_folder(os.path.dirname(path))
        try:
            return PathManager.open(path, "ab")
        except (NotImplementedError, OSError, ValueError):  # how handlers for object stores refuse the mode
            return super().append(path)

    def remove(self, path: str) -> None:
        PathManager.rm(path)

    def make_folder(self, path: str) -> None:
        with suppress(NotImplementedError):  # Its files need no folders.
            PathManager.mkdirs(path if self.holds(path) else f"{path}/")


class _PathManager(file_io.PathManager):
    def register_handler(self, handler: file_io.PathHandler, allow_override: bool = True) -> None:
        super().register_handler(handler, allow_override)
        register_store(HandlerStore(handler))


PathManager = _PathManager()
PathManager.register_handler(file_io.HTTPURLHandler())
PathManager.set_logging(False)  # iopath's telemetry hook, which would run on every call
