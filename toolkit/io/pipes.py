"""Pipes give their bytes only once, and readers look at a file several times. So the bytes are kept.

An unnamed pipe, as behind /dev/stdin or `<(...)`, never gives more, so its bytes stand for it from then on.
A named one may be filled again, so its bytes are kept only within `reading_once`.
"""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_Kept = dict[tuple[int, int], bytes]

_lasting: _Kept = {}
_of_block: ContextVar[_Kept | None] = ContextVar("pipes", default=None)
_locks: dict[tuple[int, int], threading.Lock] = {}


@contextmanager
def reading_once() -> Iterator[None]:
    """A block, or a function if used as a decorator, in which a named pipe always gives the same bytes."""
    outer = _of_block.get()
    token = _of_block.set({} if outer is None else outer)
    try:
        yield
    finally:
        _of_block.reset(token)


def read_pipe(path: str, *, for_good: bool = False) -> bytes | None:
    """All the bytes of a pipe, or None if `path` is none. `for_good` keeps those of a named one too."""
    status = os.stat(path)
    if not stat.S_ISFIFO(status.st_mode):
        return None
    key, real = (status.st_dev, status.st_ino), os.path.realpath(path)
    is_unnamed = real.startswith("/dev/fd/") or not os.path.exists(real)
    kept = _lasting if for_good or is_unnamed or key in _lasting else _of_block.get()
    if kept is None:
        kept = {}
    with _locks.setdefault(key, threading.Lock()):
        if key not in kept:
            with open(path, "rb") as pipe:
                kept[key] = pipe.read()
        return kept[key]
