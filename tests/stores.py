"""Places that are not local. Each keeps its files in a folder, so that child processes see them."""

import os

import pytest

from toolkit.io import Store, register_store, storage
from toolkit.utils.file_io import PathHandler, PathManager


class FolderStore(Store):
    """Serves `folder` as elsewhere://files."""

    root = "elsewhere://files"

    def __init__(self, folder):
        self.folder = str(folder)

    def _real(self, path):
        return self.folder + path.removeprefix(self.root)

    def holds(self, path):
        return path.startswith("elsewhere://")

    def kind(self, path):
        return storage.LOCAL.kind(self._real(path)) if path.startswith(self.root) else None

    def entries(self, folder):
        return storage.LOCAL.entries(self._real(folder))

    def open(self, path):
        return storage.LOCAL.open(self._real(path))

    def write(self, path):
        return storage.LOCAL.write(self._real(path))

    def append(self, path):
        return storage.LOCAL.append(self._real(path))

    def remove(self, path):
        storage.LOCAL.remove(self._real(path))

    def make_folder(self, path):
        storage.LOCAL.make_folder(self._real(path))


class FolderHandler(PathHandler):
    """Serves `folder` under `prefix`, as Detectron2's users write their handlers."""

    def __init__(self, prefix, folder):
        super().__init__()
        self.prefix, self.folder = prefix, folder

    def _get_supported_prefixes(self):
        return [self.prefix]

    def _get_local_path(self, path, **_):
        return os.path.join(self.folder, path.removeprefix(self.prefix))

    def _open(self, path, mode="r", buffering=-1, **options):
        return open(self._get_local_path(path), mode, buffering, **options)

    def _isfile(self, path, **_):
        return os.path.isfile(self._get_local_path(path))

    def _isdir(self, path, **_):
        return os.path.isdir(self._get_local_path(path))

    def _ls(self, path, **_):
        return os.listdir(self._get_local_path(path))

    def _mkdirs(self, path, **_):
        os.makedirs(self._get_local_path(path), exist_ok=True)

    def _rm(self, path, **_):
        os.remove(self._get_local_path(path))


@pytest.fixture
def own_stores(monkeypatch):
    """Forget the stores and handlers that the test registers."""
    before = [*storage.STORES]
    monkeypatch.setattr(PathManager, "_path_handlers", PathManager._path_handlers.copy())
    yield
    storage.STORES[:] = before


@pytest.fixture(params=["store", "handler", "handler without a scheme"])
def elsewhere(request, tmp_path, own_stores):
    """A path that is not local, and at which `tmp_path` is served."""
    if request.param == "store":
        register_store(FolderStore(tmp_path))
        return FolderStore.root
    prefix = "data://" if request.param == "handler" else "/store/"
    PathManager.register_handler(FolderHandler(prefix, tmp_path.parent))
    return prefix + tmp_path.name
