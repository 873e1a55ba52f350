"""Blocks of memory that one process writes and lends to another.

All blocks of a writer lie in one sparse file without a name. So nothing is left behind however the processes
end, the size of /dev/shm does not matter, and a kept block holds no descriptor. Blocks are reused, because a
fresh page costs more than copying one, but only once the borrower has dropped its last reference.
"""

import ctypes
import mmap
import os
import tempfile
import threading
import weakref
from collections import defaultdict, deque
from multiprocessing import reduction
from typing import Any

import numpy as np

from toolkit.utils.buffers import LARGE_BYTES

# An offset in the file and a number of bytes. The block takes `_capacity(nbytes)` and is aligned to that.
Block = tuple[int, int]

_WINDOW = 1 << 28
_SMALLEST = max(LARGE_BYTES, mmap.PAGESIZE)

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
    return max(_SMALLEST, 1 << (nbytes - 1).bit_length())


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
        self._windows: dict[tuple[int, int], ctypes.Array] = {}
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

    def map(self, start: int, size: int, flags: int = mmap.MAP_SHARED) -> ctypes.Array:
        """Part of the file as a writable buffer, which stays mapped as long as it is referred to."""
        address = _libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, self.fd, start)
        window = (ctypes.c_ubyte * size).from_address(_checked(address, f"map {size >> 20} MB of memory"))
        weakref.finalize(window, _libc.munmap, address, size).atexit = False
        return window

    def locate(self, block: Block) -> tuple[ctypes.Array, int]:
        """The mapping that holds `block`, and the block's offset in it."""
        offset, nbytes = block
        size = _WINDOW if nbytes <= _WINDOW else _capacity(nbytes)
        key = offset - offset % size, size
        if key not in self._windows:
            self._windows[key] = self.map(*key)
        return self._windows[key], offset % size

    def view(self, block: Block) -> np.ndarray:
        """A new (nbytes,) uint8 array over `block`. Each array or tensor made from it keeps it alive."""
        window, start = self.locate(block)
        return np.frombuffer(window, np.uint8, block[1], start)

    def close(self) -> None:
        """Close the descriptor. Existing views stay valid."""
        self._windows.clear()
        self._close()


def _address(data: Any) -> int:
    return np.frombuffer(data, np.uint8).__array_interface__["data"][0]


class Lender:
    """The writing end of a file. Its first page is left to the caller."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._end = _SMALLEST
        self._lock = threading.RLock()
        # Free offsets by capacity: `_warm` ones still have their pages.
        self._warm: defaultdict[int, deque[int]] = defaultdict(deque)
        self._cold: defaultdict[int, list[int]] = defaultdict(list)
        self._warm_bytes = 0
        self._warm_limit = _WINDOW // 4
        # What `allocate` gave out and `lend` has not claimed, by address.
        self._local: dict[int, tuple[Block, weakref.ref]] = {}
        self._dropped: deque[int] = deque()

    def _take(self, nbytes: int) -> Block:
        capacity = _capacity(nbytes)
        if self._warm[capacity]:
            self._warm_bytes -= capacity
            return self._warm[capacity].pop(), nbytes
        if self._cold[capacity]:
            return self._cold[capacity].pop(), nbytes
        offset = self._end + -self._end % capacity
        self._end = offset + capacity
        self._file.grow(self._end)
        return offset, nbytes

    def take_back(self, blocks: list[Block]) -> None:
        """Make `blocks` free for reuse. Pages beyond a few messages' worth go back to the system."""
        with self._lock:
            for block in blocks:
                capacity = _capacity(block[1])
                if self._warm_bytes + capacity <= self._warm_limit:
                    self._warm_bytes += capacity
                    self._warm[capacity].append(block[0])
                else:
                    _discard(*self._file.locate(block), capacity)
                    self._cold[capacity].append(block[0])

    def allocate(self, nbytes: int) -> np.ndarray:
        """(nbytes,) uint8 that `lend` can pass on without a copy."""
        with self._lock:
            while self._dropped:
                self.take_back([self._local.pop(self._dropped.pop())[0]])
            block = self._take(nbytes)
            array = self._file.view(block)
            address = _address(array)
            self._local[address] = block, weakref.ref(array, lambda _: self._dropped.append(address))
            return array

    def _copy(self, data: Any) -> Block:
        source = np.frombuffer(data, np.uint8)
        block = self._take(len(source))
        self._file.view(block)[:] = source
        return block

    def _claim(self, data: memoryview) -> tuple[Block, int | None]:
        """A block with `data`, and its address if it is the one in which `data` was allocated."""
        address = _address(data)
        if (local := self._local.get(address)) and _capacity(local[0][1]) == _capacity(data.nbytes):
            return (local[0][0], data.nbytes), address
        return self._copy(data), None

    def lend(self, buffers: list[memoryview]) -> list[Block]:
        """Blocks with the contents of `buffers`. The list is emptied, so that its arrays can die."""
        with self._lock:
            claims = [self._claim(data) for data in buffers]
            buffers.clear()
            blocks = []
            for block, address in claims:
                if address in self._dropped:
                    self._dropped.remove(address)
                    del self._local[address]
                elif address is not None:
                    # This process can still write to it, or has just lent it under another name.
                    block = self._copy(self._file.view(block))
                blocks.append(block)
            self._warm_limit = max(self._warm_limit, 3 * sum(_capacity(nbytes) for _, nbytes in blocks))
            return blocks


class Borrower:
    """The reading end of a file. It notices when the arrays that it made are no longer used."""

    def __init__(self, file: SharedFile) -> None:
        self._file = file
        self._loans: dict[int, tuple[Block, weakref.ref]] = {}
        self._dropped: deque[weakref.ref] = deque()
        _borrowers.add(self)

    def borrow(self, block: Block) -> np.ndarray:
        """`block` as (nbytes,) uint8."""
        array = self._file.view(block)
        # A callback in Python would be slower, and could swallow a KeyboardInterrupt.
        reference = weakref.ref(array, self._dropped.append)
        self._loans[id(reference)] = block, reference
        return array

    def finished(self) -> list[Block]:
        """The blocks whose last user has gone since the previous call."""
        if _children:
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
        for block, array in kept:
            weakref.finalize(array, self._free, *self._file.locate(block), block[1]).atexit = False
        if size := self._file.size:
            whole = self._file.map(0, size)
            starts = [0, *(offset + _capacity(nbytes) for (offset, nbytes), _ in kept)]
            for start, end in zip(starts, [*(block[0] for block, _ in kept), size], strict=True):
                _discard(whole, start, end - start)
        self._file.close()

    def _free(self, window: ctypes.Array, start: int, nbytes: int) -> None:
        # A method, so that this object stays among `_borrowers` until its last block is gone.
        _discard(window, start, _capacity(nbytes))


# A forked child sees the parent's borrowed arrays but not a copy of their memory. So the parent keeps them
# alive for it, until a pipe that the child holds open reports its end.
_borrowers: weakref.WeakSet[Borrower] = weakref.WeakSet()
_children: dict[int, list[Any]] = {}
_inherited: list[Any] = []
_forking = threading.local()


def _before_fork() -> None:
    _forking.pipe = None
    _forking.kept = [loan for borrower in list(_borrowers) for loan in borrower.in_use()]
    if _forking.kept:
        _forking.pipe = os.pipe()


def _after_fork_in_parent() -> None:
    if _forking.pipe:
        os.close(_forking.pipe[1])
        os.set_blocking(_forking.pipe[0], False)
        _children[_forking.pipe[0]] = _forking.kept
    _forking.kept = None


def _after_fork_in_child() -> None:
    # Were these arrays to die here, their pages would be taken from under the parent.
    _inherited.append((_forking.kept, dict(_children)))
    _children.clear()


def _forget_ended_children() -> None:
    for fd in list(_children):
        if (kept := _children.pop(fd, None)) is not None:
            try:
                os.read(fd, 1)
            except BlockingIOError:
                _children[fd] = kept
            else:
                os.close(fd)


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
