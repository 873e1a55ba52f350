"""The machine's own file system."""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from toolkit import _C
from toolkit.io.partial import partial_file, partial_folder
from toolkit.io.pipes import read_pipe
from toolkit.io.store import Kind, Stamp, Store
from toolkit.utils.threads import get_num_threads


class LocalStore(Store):
    """Holds every path that no other store does, unless it has a scheme such as s3://."""

    def holds(self, path: str) -> bool:
        return "://" not in path

    def kind(self, path: str) -> Kind | None:
        if os.path.isdir(path or "."):
            return "folder"
        return "file" if os.path.exists(path) else None

    def entries(self, folder: str) -> tuple[list[str], list[str]]:
        files: list[str] = []
        folders: list[str] = []
        with os.scandir(folder or ".") as entries:
            for entry in entries:
                (folders if entry.is_dir() else files).append(entry.name)
        return files, folders

    def open(self, path: str) -> IO[bytes]:
        return open(path, "rb") if (piped := read_pipe(path)) is None else io.BytesIO(piped)

    def stamp(self, path: str) -> Stamp:
        return Stamp.of_status(os.stat(path))

    def read_many(self, paths: Sequence[str]) -> list[bytes | OSError]:
        contents, errors = _C.label_files.read_files(encode_paths(paths), get_num_threads())
        results: list[bytes | OSError] = [*contents]
        for row in errors.nonzero()[0].tolist():
            results[row] = OSError(int(errors[row]), os.strerror(errors[row]), paths[row])
        return results

    def local_path(self, path: str) -> str:
        return super().local_path(path) if Path(path).is_fifo() else path

    @contextmanager
    def write(self, path: str) -> Iterator[IO[bytes]]:
        """A replaced file keeps its permissions. A pipe or a device is written directly."""
        if os.path.exists(path) and not os.path.isfile(path):
            with open(path, "wb") as file:
                yield file
            return
        target = Path(path).resolve()
        with partial_file(target.parent) as file:
            with suppress(OSError):  # there is no old file, or the file system has no permissions
                os.chmod(file.name, target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(file.name, target)

    @contextmanager
    def write_folder(self, path: str) -> Iterator[str]:
        target = Path(path).resolve()
        with partial_folder(target.parent, target) as folder:
            yield folder

    def append(self, path: str) -> IO[bytes]:
        self.make_folder(os.path.dirname(path))
        return open(path, "ab")

    def move(self, path: str, target: str) -> None:
        self.make_folder(os.path.dirname(target))
        os.replace(path, target)

    def remove(self, path: str) -> None:
        os.remove(path)

    def make_folder(self, path: str) -> None:
        os.makedirs(path or ".", exist_ok=True)


def encode_paths(paths: Sequence[str]) -> list[bytes]:
    """Paths for native code. One that holds a NUL, which no file's does, becomes the path of no file."""
    joined = "\0".join(paths)
    if joined.count("\0") != max(len(paths) - 1, 0):
        return encode_paths(["/dev/null/" if "\0" in path else path for path in paths])
    return os.fsencode(joined).split(b"\0") if paths else []
