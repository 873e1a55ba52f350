"""Places for datasets that the operating system knows nothing of."""

import errno
import io
import os
from contextlib import contextmanager

from iopath.common.file_io import PathHandler

from toolkit.io import Store, storage

IN_MEMORY = ("memory://", "/memory/")
HANDLED = "handled://"
PREFIXES = (*IN_MEMORY, HANDLED)


class MemoryStore(Store):
    """Files in a dict, whose folders exist only as parts of their names, as in an object store."""

    def __init__(self):
        self.files = {}

    def holds(self, path):
        return f"{path}/".startswith(IN_MEMORY)

    def kind(self, path):
        return "file" if path in self.files else "folder" if any(self.entries(path)) else None

    def entries(self, folder):
        prefix = os.path.join(folder, "")
        below = [path.removeprefix(prefix).partition("/") for path in self.files if path.startswith(prefix)]
        folders = {name for name, deeper, _ in below if deeper}
        return [name for name, deeper, _ in below if not deeper], [*folders]

    def open(self, path):
        if path not in self.files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
        return io.BytesIO(self.files[path])

    @contextmanager
    def write(self, path):
        yield (file := io.BytesIO())
        self.files[path] = file.getvalue()

    def remove(self, path):
        del self.files[path]


class FolderHandler(PathHandler):
    """A PathManager handler for a folder, which never tells where that is."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def _place(self, path):
        return self.folder / path.removeprefix(HANDLED)

    def _get_supported_prefixes(self):
        return [HANDLED]

    def _open(self, path, mode="r", **options):
        return self._place(path).open(mode)

    def _ls(self, path):
        return os.listdir(self._place(path))

    def _mkdirs(self, path):
        self._place(path).mkdir(parents=True, exist_ok=True)


def files_below(root):
    """The contents of every file in any store's folder, by relative name."""
    files, folders = storage.entries(root)
    found = {name: storage.read_bytes(storage.join(root, name)) for name in files}
    for folder in folders:
        found |= {f"{folder}/{name}": data for name, data in files_below(storage.join(root, folder)).items()}
    return found


def upload(folder, root):
    for name, contents in files_below(folder).items():
        with storage.atomic_write(storage.join(root, name)) as file:
            file.write(contents)
    return root
