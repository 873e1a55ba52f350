"""How glibc's allocator treats large arrays."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Reuse the memory of images and activations, which glibc would unmap and fault in again for each one.

    It holds for the rest of the process. So it is for a program to call, or a worker, and never a library.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_TRIM_THRESHOLD, 256 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)
