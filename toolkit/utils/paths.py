"""Paths that may have a scheme, such as s3://. iopath is slow to import, so only those import it."""

import os
from typing import IO

StrPath = str | os.PathLike[str]


def is_remote(path: StrPath) -> bool:
    """Whether `path` is for a handler of PathManager."""
    return "://" in os.fspath(path)


def local_path(path: StrPath) -> str:
    """`path`, or where its handler keeps a local copy."""
    if not is_remote(path):
        return os.fspath(path)
    from toolkit.utils.file_io import PathManager

    return PathManager.get_local_path(os.fspath(path))


def open_binary(path: StrPath) -> IO[bytes]:
    """Open a file for reading."""
    if not is_remote(path):
        return open(path, "rb")
    from toolkit.utils.file_io import PathManager

    return PathManager.open(os.fspath(path), "rb")
