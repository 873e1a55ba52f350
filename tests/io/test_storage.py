"""What every store does alike."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.stores import FolderHandler, FolderStore
from toolkit.io import register_store, storage
from toolkit.io.headers import read_sizes
from toolkit.utils.errors import InputError
from toolkit.utils.file_io import PathHandler, PathManager


@pytest.fixture(params=["local", "not local"])
def root(request, tmp_path, elsewhere):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/é.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo\rthree")
    (tmp_path / "b.bin").write_bytes(b"0123456789")
    (tmp_path / "a.bin").touch()
    return str(tmp_path) if request.param == "local" else elsewhere


def test_listing(root):
    assert storage.entries(root) == (["a.bin", "b.bin"], ["sub"])
    found = [
        (storage.exists(path), storage.is_file(path), storage.is_folder(path))
        for path in (f"{root}/a.bin", f"{root}/sub", f"{root}/none")
    ]
    assert found == [(True, True, False), (True, False, True), (False, False, False)]
    assert storage.absolute(f"{root}/sub/../sub/./é.txt") == f"{root}/sub/é.txt"


def test_reading(root):
    path = f"{root}/b.bin"
    ranges = [(), (3,), (3, 5), (8, 20), (5, 5), (20,)]
    assert [storage.read_bytes(path, *r) for r in ranges] == [
        b"0123456789",
        b"3456789",
        b"34",
        b"89",
        b"",
        b"",
    ]
    assert storage.read_text(f"{root}/sub/é.txt") == "one\ntwo\nthree"
    assert Path(storage.local_path(path)).read_bytes() == b"0123456789"
    with pytest.raises(FileNotFoundError):
        storage.read_bytes(f"{root}/none")


def test_reading_many(root, tmp_path):
    *read, missing = storage.read_many(root, ["b.bin", "", "a.bin", str(tmp_path / "b.bin"), "none"])
    assert read == [b"0123456789", b"", b"", b"0123456789"]
    assert isinstance(missing, FileNotFoundError)


def test_sizes_of_images(root, tmp_path):
    for name, width in [("a.jpg", 5), ("b.tif", 7)]:
        Image.fromarray(np.zeros((3, width), np.uint8)).save(tmp_path / name)
    sizes = read_sizes(["a.jpg", "b.tif", "b.bin", "none", ""], root)
    assert sizes.tolist() == [[3, 5], [3, 7], [0, 0], [0, 0], [0, 0]]


def test_writing(root, tmp_path):
    with storage.atomic_write(f"{root}/new/a.txt", "w") as file:
        file.write("é")
    with pytest.raises(ZeroDivisionError), storage.atomic_write(f"{root}/new/a.txt") as file:
        file.write(b"half")
        raise ZeroDivisionError
    assert [path.read_text(encoding="utf-8") for path in (tmp_path / "new").iterdir()] == ["é"]
    for line in ("one\n", "two\n"):
        with storage.open_log(f"{root}/logs/log.txt") as log:
            log.write(line)
    assert (tmp_path / "logs/log.txt").read_text() == "one\ntwo\n"
    for _ in range(2):
        storage.remove(f"{root}/new/a.txt")
    assert os.listdir(tmp_path / "new") == []


def test_a_handler_that_only_fetches(tmp_path, own_stores):
    class Fetcher(PathHandler):
        def _get_supported_prefixes(self):
            return ["fetch://"]

        def _get_local_path(self, path, **_):
            return str(tmp_path / path.removeprefix("fetch://"))

    PathManager.register_handler(Fetcher())
    (tmp_path / "set/images").mkdir(parents=True)
    (tmp_path / "set/a.txt").write_text("a")
    assert storage.entries("fetch://set") == (["a.txt"], ["images"])
    assert storage.read_text("fetch://set/a.txt") == "a"
    assert not storage.exists("fetch://set/b.txt")


def test_the_latest_store_wins(tmp_path, own_stores):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/a").write_text("handler")
    (tmp_path / "a").write_text("store")
    PathManager.register_handler(FolderHandler("elsewhere://", tmp_path))
    assert storage.read_text("elsewhere://files/a") == "handler"
    register_store(FolderStore(tmp_path))
    assert storage.read_text("elsewhere://files/a") == "store"


def test_an_unknown_scheme_is_named():
    with pytest.raises(InputError, match="No store reads paths that begin with nowhere://"):
        storage.read_bytes("nowhere://a/b")


@pytest.mark.parametrize("prefix", ["/store/", "data://"])
def test_a_handlers_own_root_is_its_folder(tmp_path, own_stores, monkeypatch, prefix):
    PathManager.register_handler(FolderHandler(prefix, tmp_path))
    monkeypatch.chdir(tmp_path)  # A local folder that is made by mistake would be listed.
    with storage.atomic_write(storage.join(prefix, "a")) as file:
        file.write(b"a")
    for root in (prefix, storage.absolute(prefix), storage.parent(f"{prefix}a")):
        assert storage.is_folder(root) and storage.entries(root) == (["a"], [])


def test_a_stamp_changes_with_the_file(tmp_path, elsewhere):
    paths = [tmp_path / "a", f"{elsewhere}/a", f"file://{tmp_path}/a", f"{elsewhere}/a.zip/a"]
    stamps = []
    for time, text in enumerate(["old", "new"], 1):
        (tmp_path / "a").write_text(text)
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a", text)
        for name in ("a", "a.zip"):
            os.utime(tmp_path / name, (time, time))
        stamps.append([*map(storage.stamp, paths)])
        assert stamps[-1] == [*map(storage.stamp, paths)]
    for old, new in zip(*stamps, strict=True):
        assert old.size == new.size == 3 and old.version and old.version != new.version
