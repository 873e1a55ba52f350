"""The quick way to decode the plain PNG files that label maps are, several times faster than Pillow."""

import threading

import numpy as np

from toolkit import _C
from toolkit.io.png import inflate_png

_MOST_KEPT_BYTES = 16 << 20
# By the bytes of a pixel.
_LABEL_TYPES = {1: "u1", 2: "u2", 3: "i4", 4: "i4"}


class Scratch(threading.local):
    """Memory for one label map at a time in each thread. Fresh pages would take longer than decoding."""

    _memory = np.empty(0, np.uint8)

    def empty(self, height: int, width: int, dtype: str) -> np.ndarray:
        """An array that the thread's next call overwrites."""
        size = height * width * np.dtype(dtype).itemsize
        memory = self._memory if size <= self._memory.size else np.empty(size, np.uint8)
        if size <= _MOST_KEPT_BYTES:
            self._memory = memory
        return memory[:size].view(dtype).reshape(height, width)


def decode_label_png(data: bytes, max_pixels: int, scratch: Scratch | None = None) -> np.ndarray | None:
    """A PNG's (H, W) labels: uint8 or uint16 grey values or palette indices, or int32 R + 256 G + 65536 B.

    Returns None for whatever `inflate_png` leaves to an image library.
    """
    if (image := inflate_png(data, max_pixels)) is None:
        return None
    rows, height, width, pixel_size = image
    dtype = _LABEL_TYPES[pixel_size]
    labels = scratch.empty(height, width, dtype) if scratch else np.empty((height, width), dtype)
    return labels if _C.png.unfilter(rows, pixel_size, labels) else None
