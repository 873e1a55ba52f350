import pytest

from tests.annotations.stores import FolderHandler, MemoryStore
from toolkit.io import storage
from toolkit.io.path_manager import PathManager


@pytest.fixture
def stores(monkeypatch, tmp_path_factory):
    """Registers a store for each of `stores.PREFIXES`, and returns the one in memory."""
    monkeypatch.setattr(storage, "STORES", [*storage.STORES])
    monkeypatch.setattr(PathManager, "_path_handlers", PathManager._path_handlers.copy())
    PathManager.register_handler(FolderHandler(tmp_path_factory.mktemp("handled")))
    storage.register_store(memory := MemoryStore())
    return memory
