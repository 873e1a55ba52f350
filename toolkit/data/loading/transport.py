"""Objects between processes: a small pickle through a socket, and large arrays through shared memory."""

import copyreg
import inspect
import io
import logging
import mmap
import os
import pickle
import sys
from multiprocessing.connection import Connection
from multiprocessing.reduction import ForkingPickler
from typing import Any

import cloudpickle
import numpy as np
import torch

from toolkit.data.loading.shared_memory import Block, Borrower, Lender, SharedFile, address_of
from toolkit.io import storage
from toolkit.utils.buffers import LARGE_BYTES

logger = logging.getLogger(__name__)

# A pickle below this size fits in a socket that reports room. Only Linux promises much.
_INLINE_BYTES = LARGE_BYTES if sys.platform == "linux" else 1024


def _reduce_array(array: np.ndarray) -> Any:
    """NumPy leaves an array out of the pickle only if it is contiguous."""
    return np.asarray(array, order="C").__reduce_ex__(5)


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    """A plain CPU tensor as an array. torch's own way takes about fifty times as long."""
    if tensor.dtype is torch.bfloat16 and not tensor.requires_grad and tensor.layout is torch.strided:
        return torch.Tensor.view, (tensor.view(torch.int16), torch.bfloat16)
    if not vars(tensor):
        try:
            return torch.from_numpy, (tensor.numpy(),)
        except (TypeError, RuntimeError):
            pass  # Sparse, quantised, on another device or part of a graph.
    return tensor.__reduce_ex__(5)


_REDUCERS: dict[Any, Any] = {np.ndarray: _reduce_array, torch.Tensor: _reduce_tensor}


class _Pickler(pickle.Pickler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.dispatch_table = {**copyreg.dispatch_table, **_REDUCERS}


class _ClosurePickler(cloudpickle.Pickler):
    """Also takes lambdas and local classes. It is the second choice, as it copies the classes of scripts."""

    def reducer_override(self, value: Any) -> Any:
        reduce = _REDUCERS.get(type(value))
        return reduce(value) if reduce else super().reducer_override(value)


def _dump(value: Any, pickler: Any) -> tuple[bytes, list[memoryview]]:
    large: list[memoryview] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        data = buffer.raw()
        if data.nbytes >= LARGE_BYTES:
            large.append(data)
        return data.nbytes < LARGE_BYTES

    file = io.BytesIO()
    pickler(file, 5, buffer_callback=stays_in_band).dump(value)
    return file.getvalue(), large


def dump(value: Any) -> tuple[bytes, list[memoryview]]:
    """A pickle of `value`, and the large buffers that it leaves out."""
    try:
        return _dump(value, _Pickler)
    except (pickle.PicklingError, AttributeError):
        return _dump(value, _ClosurePickler)


def snapshot(value: Any) -> Any:
    """A deep copy, made faster than `copy.deepcopy` would. What cannot be pickled comes back as it is."""
    try:
        payload, buffers = dump(value)
        return pickle.loads(payload, buffers=[bytearray(data) for data in buffers])
    except Exception:
        return value


class Channel:
    """One end of a two-way link. Sending blocks only if the other end has left many messages unread."""

    def __init__(self, connection: Connection, outgoing: SharedFile, incoming: SharedFile) -> None:
        self.connection = connection
        self.lender = Lender(outgoing)
        self.borrower = Borrower(incoming)

    def send(self, payload: bytes, buffers: list[memoryview]) -> None:
        """Send what `dump` gave. Arrays from `lender.allocate` that are otherwise dead are not copied."""
        inline: bytes | None = payload
        if len(payload) >= _INLINE_BYTES:
            buffers.append(memoryview(payload))
            inline = None
        blocks = self.lender.lend(buffers)
        self.connection.send_bytes(pickle.dumps((inline, blocks, self.borrower.finished())))

    def unpack(self, message: bytes) -> Any:
        """The object in the next message. Its large arrays are views that stay valid while referred to."""
        payload, blocks, finished = pickle.loads(message)
        self.lender.take_back(finished)
        buffers: list[Any] = [self.borrower.borrow(block) for block in blocks]
        return pickle.loads(buffers.pop() if payload is None else payload, buffers=buffers)


class Parcel:
    """Carries `value` to workers as they start, with one copy of its large arrays for all of them.

    A forked worker inherits the parcel. Any other gets a new one, whose arrays are copy-on-write,
    after the stores that are registered here.
    """

    def __init__(self, value: Any) -> None:
        self.value = value
        self._file: SharedFile | None = None
        # The buffers are held so that no other can come to have the same address.
        self._written: dict[tuple[int, int], tuple[Block, memoryview]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Locks, shared values and descriptors can only be pickled now, and for one process at a time.
        payload, buffers = _dump(self.value, _StartPickler)
        self._file = self._file or SharedFile()
        blocks = [self._write(self._file, data) for data in buffers]
        return _open_parcel, (_pickled_stores(), payload, blocks, self._file)

    def _write(self, file: SharedFile, data: memoryview) -> Block:
        key = address_of(data), data.nbytes
        if key not in self._written:
            offset = file.size + -file.size % mmap.PAGESIZE
            with open(file.fd, "wb", closefd=False) as stream:
                stream.seek(offset, os.SEEK_SET)
                stream.write(data)
            self._written[key] = (offset, data.nbytes), data
        return self._written[key][0]


class _StartPickler(_ClosurePickler):
    """Also takes what multiprocessing shares with a new process, such as values and shared tensors."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._for_processes = ForkingPickler(io.BytesIO()).dispatch_table

    def reducer_override(self, value: Any) -> Any:
        reduce = self._for_processes.get(type(value))
        # torch would move a tensor into /dev/shm, and multiprocessing sends a method only by its name.
        is_private_tensor = isinstance(value, torch.Tensor) and not value.is_shared()
        if reduce and not is_private_tensor and not inspect.isroutine(value):
            return reduce(value)
        return super().reducer_override(value)


def _pickled_stores() -> list[bytes]:
    """The stores that were registered, in the order of their registration."""
    pickles = []
    for store in reversed(storage.STORES):
        if store is not storage.LOCAL:
            try:
                _StartPickler(file := io.BytesIO(), 5).dump(store)
                pickles.append(file.getvalue())
            except (pickle.PicklingError, TypeError) as error:
                logger.warning(
                    "The store %s cannot be sent to a loader's worker (%s). Unless importing your code "
                    "registers it, make it picklable, or register it in `worker_init_fn`.",
                    type(store).__name__,
                    error,
                )
    return pickles


def _open_parcel(stores: list[bytes], payload: bytes, blocks: list[Block], file: SharedFile) -> Parcel:
    for store in stores:
        storage.register_store(pickle.loads(store))
    whole = memoryview(file.map(file.size, mmap.MAP_PRIVATE) if blocks else b"")
    return Parcel(pickle.loads(payload, buffers=[whole[start : start + size] for start, size in blocks]))
