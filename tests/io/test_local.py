import os

import pytest

from toolkit.io.storage import atomic_write


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "new" / "a.txt"
    with atomic_write(path, "w") as file:
        file.write("é")
    with pytest.raises(ZeroDivisionError), atomic_write(path, "w") as file:
        file.write("half")
        raise ZeroDivisionError
    assert [p.read_text(encoding="utf-8") for p in path.parent.iterdir()] == ["é"]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "config.yaml"
    path.touch(0o600)
    with atomic_write(path) as file:
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600, 0o600]
        file.write(b"token")
    assert (path.stat().st_mode & 0o777, path.read_bytes()) == (0o600, b"token")


def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with atomic_write(pipe, "w") as file:
            file.write("page")
        assert pipe.is_fifo() and reader.read() == "page"
    with pytest.raises(IsADirectoryError) as raised, atomic_write(tmp_path):
        pass
    assert raised.value.filename == str(tmp_path)
