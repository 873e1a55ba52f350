"""Write a file so that readers, and a crash, see either the old contents or all of the new."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from toolkit.utils.paths import StrPath, is_remote


@contextmanager
def atomic_write(path: StrPath, mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a temporary file that takes the place of `path` when the block ends without an error.

    Missing folders are created, and a replaced file keeps its permissions. Text (`mode="w"`) is UTF-8. A pipe
    or a device is written directly, and a path with a scheme (`s3://...`) as its PathManager handler decides.
    """
    encoding: dict[str, Any] = {} if "b" in mode else {"encoding": "utf-8"}
    if is_remote(path) or (os.path.exists(path) and not os.path.isfile(path)):
        from toolkit.utils.file_io import PathManager

        with PathManager.open(os.fspath(path), mode, **encoding) as file:
            yield file
        return
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with open(partial, mode, **encoding) as file:
            with suppress(OSError):  # there is no old file, or the file system has no permissions
                os.chmod(partial, target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
