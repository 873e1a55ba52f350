"""A process that is ended while it writes leaves nothing behind."""

import json
import os
import signal
import subprocess
import sys

import pytest

from toolkit.annotations.convert import convert_dataset
from toolkit.io import partial, storage

WRITER = """
import os, sys
from toolkit.annotations.convert import convert_dataset
from toolkit.annotations.formats.common.writing import Output
from toolkit.io import storage

def end(*_):
    os.kill(os.getpid(), int(sys.argv[1]))

with storage.atomic_write("out/kept.txt") as file:
    file.write(b"half")
    Output.copy_images = end
    convert_dataset("in.json", "out/set", "yolo")
"""


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [{"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}]
    document = {"images": images, "categories": [{"id": 1, "name": "a"}], "annotations": []}
    (tmp_path / "in.json").write_text(json.dumps(document))
    (tmp_path / "out").mkdir()
    (tmp_path / "out/kept.txt").write_text("old")
    return tmp_path / "out"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_nothing_and_a_kill_only_until_the_next_run(out, number):
    code = "import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)" + WRITER
    assert subprocess.run([sys.executable, "-c", code, str(int(number))]).returncode == -number
    assert len(os.listdir(out)) == (3 if number == signal.SIGKILL else 1)
    convert_dataset("in.json", out / "set", "yolo")
    assert sorted(os.listdir(out)) == ["kept.txt", "set"] and (out / "kept.txt").read_text() == "old"


def test_work_in_progress_is_left_alone(out):
    recent, old = (out / f".00000000-{digit * 12}.partial" for digit in "01")
    for path in (recent, old, out / ".notes.partial"):
        path.touch()
    os.utime(old, (0, 0))
    with storage.atomic_write(out / "a") as file, storage.atomic_folder(out / "b"):
        file.write(b"a")
        with storage.atomic_folder(out / "c"):
            pass
    assert sorted(os.listdir(out)) == [recent.name, ".notes.partial", "a", "b", "c", "kept.txt"]


def test_the_programs_own_handlers_stay():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN), signal.getsignal(signal.SIGTERM)
    try:
        with partial.cleaning_up(list):
            assert signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        assert signal.getsignal(signal.SIGTERM) == before[1]
    finally:
        signal.signal(signal.SIGHUP, before[0])
