import multiprocessing
import os
import random

import pytest

from toolkit.io.remote.cache import Cache
from toolkit.utils.errors import InputError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLKIT_CACHE", str(tmp_path))
    monkeypatch.setenv("TOOLKIT_CACHE_GB", "0.0002")
    return tmp_path / "data-1"


def contents(key):
    return random.Random(key).randbytes(10_000)


def in_processes(function):
    processes = [multiprocessing.get_context("fork").Process(target=function, args=[n]) for n in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4


def test_ranks_make_each_entry_once(folder, tmp_path):
    def make(key):
        with open(tmp_path / "made", "a") as file:
            file.write(key)
        return contents(key)

    def rank(_):
        for key in "abcdefgh":
            assert Cache().fetch(key, lambda key=key: [make(key)], 5, 9) == contents(key)[5:9]

    in_processes(rank)
    assert sorted((tmp_path / "made").read_text()) == [*"abcdefgh"]


def test_ranks_that_push_each_others_entries_out_stay_right_and_within_the_limit(folder):
    def rank(number):
        for key in map(str, random.Random(number).choices(range(60), k=150)):
            assert Cache().fetch(key, lambda key=key: [contents(key)]) == contents(key)

    in_processes(rank)
    assert 100_000 < sum(path.stat().st_size for path in folder.iterdir()) <= 200_000


def test_what_was_used_last_stays(folder):
    (cache := Cache()).put("often", b"1")
    for key in map(str, range(40)):
        for path in folder.iterdir():
            os.utime(path, (age := path.stat().st_mtime - 1, age))
        assert cache.get("often") == b"1"
        cache.put(key, contents(key))
    assert cache.get("0") is None and cache.get("39") == contents("39")


def test_half_an_entry_is_none(folder):
    Cache().put("a", contents("a"))
    [entry] = {*folder.iterdir()} - {folder / "size"}
    os.truncate(entry, 5000)
    with pytest.raises(ZeroDivisionError):
        Cache().fetch("a", lambda: 1 / 0)
    assert Cache().fetch("a", lambda: [b"an", b"ew"]) == Cache().get("a") == b"anew"
    assert {*folder.iterdir()} == {entry, folder / "size"}


@pytest.mark.parametrize("trouble", ["too large", "switched off", "not writable"])
def test_without_room_nothing_is_kept(folder, monkeypatch, trouble):
    monkeypatch.setenv("TOOLKIT_CACHE_GB", {"too large": "0.00001", "switched off": "0"}.get(trouble, "1"))
    if trouble == "not writable":
        folder.touch()
    assert Cache().fetch("a", lambda: [contents("a")], 2) == contents("a")[2:] and Cache().get("a") is None


def test_a_limit_that_is_no_number(monkeypatch):
    monkeypatch.setenv("TOOLKIT_CACHE_GB", "50GB")
    with pytest.raises(InputError, match="a number such as 50"):
        Cache()
