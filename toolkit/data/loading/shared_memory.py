"""Blocks of memory that one process writes and lends to another.

All blocks of a writer lie in one sparse file without a name. So nothing is left behind however the processes
end, the size of /dev/shm does not matter, and a kept block holds no descriptor. Blocks are reused, because a
fresh page costs more than copying one, but only once the borrower has dropped its last reference.
"""

import bisect
import ctypes
import fcntl
import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections import deque
from contextlib import suppress
from functools import cache
from multiprocessing import reduction
from typing import Any

import numpy as np

# An offset in the file and a number of bytes. A block takes whole pages.
Block = tuple[int, int]

# The least that is mapped at a time, and the least that a lender keeps ready for reuse.
_FIRST_MAPPING = 1 << 28
_SPARE_BYTES = 1 << 26

# Python's own mmap keeps a descriptor open for each mapping.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _checked(result: int, action: str) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, f"The loader could not {action}: {os.strerror(code)}")
    return result


def _capacity(nbytes: int) -> int:
    return nbytes + -nbytes % mmap.PAGESIZE


def _discard(window: ctypes.Array, start: int, size: int) -> None:
    """Give the pages of part of a mapping back to the system, where it offers that."""
    if hasattr(mmap, "MADV_REMOVE"):
        _libc.madvise(ctypes.addressof(window) + start, size, mmap.MADV_REMOVE)


class SharedFile:
    """A growing file in memory. It can be passed to a process as that starts."""

    def __init__(self, inherited: Any = None) -> None:
        if inherited is not None:
            self.fd: int = inherited.detach()
        elif hasattr(_libc, "memfd_create"):
            close_on_exec = 1
            self.fd = _checked(_libc.memfd_create(b"toolkit-loader", close_on_exec), "create shared memory")
        else:
            with tempfile.TemporaryFile() as file:
                self.fd = os.dup(file.fileno())
        self._window: ctypes.Array = (ctypes.c_ubyte * 0)()
        self._close = weakref.finalize(self, os.close, self.fd)
        self._close.atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFile, (reduction.DupFd(self.fd),)

    @property
    def size(self) -> int:
        return os.fstat(self.fd).st_size

    def grow(self, size: int) -> None:
        """Make the file at least `size` bytes long. Only pages that are written take memory."""
        if size > self.size:
            os.ftruncate(self.fd, size)

    def map(self, size: int, flags: int = mmap.MAP_SHARED) -> ctypes.Array:
        """The start of the file as a writable buffer, which stays mapped as long as it is referred to."""
        address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, self.fd, 0)
        window = (ctypes.c_ubyte * size).from_address(_checked(address, f"map {size >> 20} MB of memory"))
        weakref.finalize(window, _libc.munmap, address, size).atexit = False
        return window

    def window(self, size: int) -> Any:
        """A shared mapping of at least the first `size` bytes. Older ones live as long as their views."""
        if size > len(self._window):
            self._window = self.map(max(_FIRST_MAPPING, 2 * size))
        return self._window

    def view(self, block: Block) -> np.ndarray:
        """A new (nbytes,) uint8 array over `block`. Each array or tensor made from it keeps it alive."""
        offset, nbytes = block
        return np.frombuffer(self.window(offset + nbytes), np.uint8, nbytes, offset)

    def close(self) -> None:
        """Close the descriptor. Existing views stay valid."""
        del self._window
        self._close()


def address_of(data: Any) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


class Lender:
    """The writing end of a file. Its first page is left to the caller."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._lock = threading.RLock()
        # Free (start, end) spans in order. Taking the first that fits keeps to the pages already in memory.
        self._free = [(mmap.PAGESIZE, sys.maxsize)]
        self._size = self._used = self._peak = 0
        self._spare = _SPARE_BYTES
        # What `allocate` gave out and `lend` has not claimed, by address.
        self._local: dict[int, tuple[Block, weakref.ref]] = {}
        self._dropped: deque[int] = deque()

    def _take(self, nbytes: int) -> Block:
        capacity = _capacity(nbytes)
        place = next(place for place, (start, end) in enumerate(self._free) if end - start >= capacity)
        start, end = self._free[place]
        self._free[place : place + 1] = [(start + capacity, end)] if start + capacity < end else []
        if start + capacity > self._size:
            self._size = start + capacity
            self._file.grow(self._size)
        self._used += capacity
        self._peak = max(self._peak, self._used)
        return start, nbytes

    def take_back(self, blocks: list[Block]) -> None:
        """Make `blocks` free for reuse. After a large fall in use, free pages go back to the system."""
        with self._lock:
            for start, nbytes in blocks:
                end = start + _capacity(nbytes)
                self._used -= end - start
                place = bisect.bisect(self._free, (start, end))
                if self._free[place][0] == end:
                    end = self._free.pop(place)[1]
                if place and self._free[place - 1][1] == start:
                    place -= 1
                    start = self._free.pop(place)[0]
                self._free.insert(place, (start, end))
            if self._peak - self._used > self._spare:
                self._peak = self._used
                for start, end in self._free:
                    _discard(self._file.window(self._size), start, min(end, self._size) - start)

    def allocate(self, nbytes: int) -> np.ndarray:
        """(nbytes,) uint8 that `lend` can pass on without a copy."""
        with self._lock:
            while self._dropped:
                self.take_back([self._local.pop(self._dropped.pop())[0]])
            block = self._take(nbytes)
            array = self._file.view(block)
            address = address_of(array)
            self._local[address] = block, weakref.ref(array, lambda _: self._dropped.append(address))
            return array

    def _copy(self, data: Any) -> Block:
        source = np.frombuffer(data, np.uint8)
        block = self._take(len(source))
        self._file.view(block)[:] = source
        return block

    def _claim(self, data: memoryview) -> tuple[Block, int | None]:
        """A block with `data`, and its address if it is the one in which `data` was allocated."""
        address = address_of(data)
        if address in self._local:
            block, array = self._local[address]
            if block[1] == data.nbytes and array() is not None:
                return block, address
        return self._copy(data), None

    def lend(self, buffers: list[memoryview]) -> list[Block]:
        """Blocks with the contents of `buffers`. The list is emptied, so that its arrays can die."""
        with self._lock:
            claims = [self._claim(data) for data in buffers]
            buffers.clear()
            blocks = []
            for block, address in claims:
                if address is not None and address in self._dropped:
                    self._dropped.remove(address)
                    del self._local[address]
                elif address is not None:
                    # This process can still write to it, or has just lent it under another name.
                    block = self._copy(self._file.view(block))
                blocks.append(block)
            self._spare = max(self._spare, 4 * sum(_capacity(nbytes) for _, nbytes in blocks))
            return blocks


class Borrower:
    """The reading end of a file. It notices when the arrays that it made are no longer used."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._loans: dict[int, tuple[Block, weakref.ref]] = {}
        self._dropped: deque[weakref.ref] = deque()
        _watch_forks()
        _borrowers.add(self)

    def borrow(self, block: Block) -> np.ndarray:
        """`block` as (nbytes,) uint8."""
        array = self._file.view(block)
        # A callback in Python could swallow a KeyboardInterrupt.
        reference = weakref.ref(array, self._dropped.append)
        self._loans[id(reference)] = block, reference
        return array

    def finished(self) -> list[Block]:
        """The blocks whose last user has gone since the previous call."""
        _forget_ended_children()
        return [self._loans.pop(id(self._dropped.pop()))[0] for _ in range(len(self._dropped))]

    def in_use(self) -> list[tuple[Block, np.ndarray]]:
        """The blocks that are still referred to, with their arrays."""
        loans = [(block, reference()) for block, reference in list(self._loans.values())]
        return [(block, array) for block, array in loans if array is not None]

    def close(self) -> None:
        """Once the lender has ended: free what is not in use now, and each other block when it is dropped."""
        _forget_ended_children()
        kept = sorted(self.in_use(), key=lambda loan: loan[0])
        if size := self._file.size:
            window, gap = self._file.window(size), 0
            for (start, nbytes), array in kept:
                _discard(window, gap, start - gap)
                gap = start + _capacity(nbytes)
                weakref.finalize(array, self._free, window, start, nbytes).atexit = False
            _discard(window, gap, max(size - gap, 0))
        self._file.close()

    def _free(self, window: ctypes.Array, start: int, nbytes: int) -> None:
        # A method, so that this object stays among `_borrowers` until its last block is gone.
        _discard(window, start, _capacity(nbytes))


# A forked child sees the parent's borrowed arrays but not a copy of their memory. So the parent keeps them
# alive for it, as long as it holds a lock. A mapping of the locked file holds that lock until the child ends
# or runs another program, even if it closes every descriptor, as daemons do.
_borrowers: weakref.WeakSet[Borrower] = weakref.WeakSet()
_children: dict[int, list[Any]] = {}
_inherited: list[Any] = []
_forking = threading.local()


def _held_lock() -> tuple[int, mmap.mmap]:
    """A descriptor of a file, and a mapping whose copies keep that descriptor from locking it."""
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(1)
        fcntl.flock(file, fcntl.LOCK_EX)
        return os.open(file.name, os.O_RDONLY), mmap.mmap(file.fileno(), 1)


def _before_fork() -> None:
    _forking.lock = None
    _forking.kept = [loan for borrower in list(_borrowers) for loan in borrower.in_use()]
    if _forking.kept:
        with suppress(OSError):
            _forking.lock = _held_lock()


def _after_fork_in_parent() -> None:
    if _forking.lock:
        fd, mapping = _forking.lock
        mapping.close()
        _children[fd] = _forking.kept
    elif _forking.kept:
        # Nothing will tell when this child ends.
        _inherited.append(_forking.kept)
    _forking.kept = None


def _after_fork_in_child() -> None:
    # Were these arrays to die here, their pages would be taken from under the parent.
    _inherited.append((_forking.kept, _forking.lock, dict(_children)))
    _children.clear()


def _forget_ended_children() -> None:
    for fd in list(_children):
        if (kept := _children.pop(fd, None)) is not None:
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _children[fd] = kept
            else:
                os.close(fd)


@cache
def _watch_forks() -> None:
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
