"""What was registered in the training process can be read in its workers."""

import io
import threading

import pytest
from iopath.common.file_io import PathHandler

from toolkit.data import Loader, MapDataset
from toolkit.io import Store, register_store, storage
from toolkit.utils.file_io import PathManager


class Echo(Store):
    """Each file holds `contents`."""

    def __init__(self, prefix, contents):
        self.prefix, self.contents = prefix, contents

    def holds(self, path):
        return path.startswith(self.prefix)

    def kind(self, path):
        return "file"

    def entries(self, folder):
        return [], []

    def open(self, path):
        return io.BytesIO(self.contents)


class Handler(PathHandler):
    def _get_supported_prefixes(self):
        return ["handled://"]

    def _open(self, path, mode="r", **options):
        return io.BytesIO(b"handled")


@pytest.fixture(autouse=True)
def own_registries(monkeypatch):
    monkeypatch.setattr(storage, "STORES", [*storage.STORES])
    monkeypatch.setattr(PathManager, "_path_handlers", PathManager._path_handlers.copy())


def reader(paths, **options):
    return Loader(MapDataset(paths, storage.read_bytes), None, len(paths), num_workers=1, seed=0, **options)


def test_a_spawned_worker_gets_stores_and_handlers_in_their_order(caplog):
    register_store(Echo("echo://", b"older"))
    register_store(Echo("echo://new", b"newer"))
    register_store(Echo("locked://", threading.Lock()))
    PathManager.register_handler(Handler())
    loader = reader(["echo://a", "echo://new/a", "handled://a"], multiprocessing_context="spawn")
    assert list(loader) == [[b"older", b"newer", b"handled"]]
    assert caplog.text.count("cannot be sent") == caplog.text.count("The store Echo cannot be sent") > 0


def test_persistent_workers_get_a_store_that_came_after_them():
    loader = reader(["echo://a"], persistent_workers=True, multiprocessing_context="fork")
    for contents in (b"first", b"second"):
        register_store(Echo("echo://", contents))
        assert list(loader) == [[contents]]
    loader.close()
