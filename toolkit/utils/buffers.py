"""Arrays that a loader's worker can hand to the training process without copying them."""

import math
import mmap
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import DTypeLike

# Below this size, copying an array costs less than keeping track of it.
LARGE_BYTES = 1 << 15

_allocate: Callable[[int], np.ndarray] | None = None


def set_allocator(allocate: Callable[[int], np.ndarray] | None) -> None:
    """Take this process's large arrays from `allocate(nbytes)`, which returns (nbytes,) uint8."""
    global _allocate
    _allocate = allocate


def _shared(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray | None:
    if _allocate is None:
        return None
    nbytes = int(math.prod(shape)) * np.dtype(dtype).itemsize
    return _allocate(nbytes).view(dtype).reshape(shape) if nbytes >= LARGE_BYTES else None


def empty(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """`np.empty`, in shared memory when called in a loader's worker."""
    array = _shared(shape, dtype)
    return np.empty(shape, dtype) if array is None else array


def zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """`np.zeros`, in shared memory when called in a loader's worker."""
    array = _shared(shape, dtype)
    if array is None:
        return np.zeros(shape, dtype)
    array.view(np.uint8).fill(0)
    return array


def untouched_zeros(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """Zeros that take memory only where they are written to. `np.zeros` may clear memory that was in use."""
    count = int(math.prod(shape))
    pages = mmap.mmap(-1, max(count * np.dtype(dtype).itemsize, 1), access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype, count).reshape(shape)
