"""Have glibc reuse the memory of images, which it would otherwise unmap and fault in for each one."""

import ctypes
from functools import cache

import numpy as np


def keep_freed_memory() -> None:
    """Fix the allocator's limits for good. This is only for a process of our own, such as a worker."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 256 << 20)
        mallopt(mmap_threshold, 32 << 20)


@cache
def expect_large_arrays() -> None:
    """The mild form, for the user's process. It does what freeing any large array does.

    glibc keeps up to twice the largest block that was ever freed. The pages of this one are never touched.
    """
    np.empty(30 << 20, np.uint8)
