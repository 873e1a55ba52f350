"""Files and folders that are being written, and that never outlast their writer for long.

They are hidden beside their target. An error, SIGTERM or SIGHUP removes them at once. The writer holds a lock
on each, so whoever next writes in that folder can tell and remove those of a process that was killed.
"""

import errno
import fcntl
import functools
import os
import re
import shutil
import signal
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_MACHINE = f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"
_NAME = re.compile(r"\.([0-9a-f]{8})-[0-9a-f]{12}\.partial")
# Some network file systems keep locks to one machine, so a free lock alone proves nothing of another's work.
_ABANDONED_AFTER_SECONDS = 3600

_cleanups: list[Callable[[], object]] = []
_swept: set[Path] = set()
os.register_at_fork(after_in_child=_cleanups.clear)


@contextmanager
def cleaning_up(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup` when the block ends, or when SIGTERM or SIGHUP is about to end the process within it.

    Signals that the program handles or ignores are left alone. Only the main thread can catch the others.
    """
    on_main_thread = threading.current_thread() is threading.main_thread()
    caught = [each for each in _SIGNALS if on_main_thread and signal.getsignal(each) == signal.SIG_DFL]
    _cleanups.append(cleanup)
    try:
        for each in caught:
            signal.signal(each, _terminate)
        yield
    finally:
        try:
            cleanup()
        finally:
            with suppress(ValueError):  # in a forked child
                _cleanups.remove(cleanup)
            for each in caught:
                if signal.getsignal(each) is _terminate:
                    signal.signal(each, signal.SIG_DFL)


def _terminate(number: int, frame: object) -> None:
    for cleanup in _cleanups[::-1]:
        with suppress(Exception):
            cleanup()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container survives the signal.


@contextmanager
def partial_file(folder: Path) -> Iterator[IO[bytes]]:
    """A new hidden file in `folder`. It is removed unless the block renames it."""
    if folder not in _swept:  # Listing a folder for each of its many files would take quadratic time.
        _sweep(folder)
    with _claimed(folder, is_folder=False) as file:
        yield file


@contextmanager
def partial_folder(folder: Path, target: Path | None = None) -> Iterator[str]:
    """A new hidden folder below `folder`. It becomes `target` if the block succeeds, and else is removed."""
    _sweep(folder)
    with _claimed(folder, is_folder=True) as lock:
        (contents := Path(lock.name).with_name("contents")).mkdir()
        yield str(contents)
        if not os.path.exists(lock.name):
            raise OSError(errno.ENOENT, "the unfinished output was removed by another program", str(contents))
        if target is not None:
            os.rename(contents, target)


@contextmanager
def _claimed(folder: Path, is_folder: bool) -> Iterator[IO[bytes]]:
    """The locked file of a new partial file or folder."""
    folder.mkdir(parents=True, exist_ok=True)
    while True:  # Another process may sweep it away before it is locked.
        path = _new_name(folder)
        with cleaning_up(functools.partial(_remove, path)):
            if is_folder:
                path.mkdir()
            try:
                file = open(path / "lock" if is_folder else path, "wb")  # noqa: SIM115
            except FileNotFoundError:
                if is_folder:
                    continue
                raise
            with file:
                with suppress(OSError):  # Without locks, nothing is swept either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if os.path.exists(file.name):
                    yield file
                    return


def _new_name(folder: Path) -> Path:
    return folder / f".{_MACHINE}-{os.urandom(6).hex()}.partial"


def _sweep(folder: Path) -> None:
    """Remove what killed processes have left in `folder`."""
    _swept.add(folder)
    for path in folder.glob(".*.partial"):
        if not (named := _NAME.fullmatch(path.name)) or path.is_symlink():
            continue
        with suppress(OSError):  # It is in use, gone, or somebody else's.
            if named[1] != _MACHINE and time.time() - path.stat().st_mtime < _ABANDONED_AFTER_SECONDS:
                continue
            with open(path / "lock", "ab") if path.is_dir() else open(path, "r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                doomed = path.rename(_new_name(folder))
            _remove(doomed)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
