"""The quick way to decode the plain PNG files that label maps are, several times faster than Pillow."""

import struct
import threading

import deflate
import numpy as np

from toolkit import _C

_MOST_KEPT_BYTES = 16 << 20
_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# (bit depth, colour type) -> the bytes of a pixel, and the type of a label.
_LAYOUTS = {
    (8, 0): (1, "u1"),  # grey
    (8, 3): (1, "u1"),  # palette
    (16, 0): (2, "u2"),
    (8, 2): (3, "i4"),  # RGB
    (8, 6): (4, "i4"),  # RGBA
}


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

    Returns None for whatever needs a full image library: other formats, interlacing, fewer than 8 bits, EXIF
    data, a damaged file, or more than `max_pixels`.
    """
    if not data.startswith(_START) or len(data) < 33:
        return None
    width, height, depth, colour, methods = struct.unpack_from(">IIBB3s", data, len(_START))
    if (depth, colour) not in _LAYOUTS or any(methods) or not 0 < height * width <= max_pixels:
        return None
    compressed, position = [], 33
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"eXIf":
            return None
        if kind == b"IDAT":
            compressed.append(data[position + 8 : position + 8 + length])
        position += 12 + length
    pixel_size, dtype = _LAYOUTS[depth, colour]
    try:
        rows = deflate.zlib_decompress(b"".join(compressed), height * (1 + width * pixel_size))
    except (deflate.DeflateError, ValueError):
        return None
    labels = scratch.empty(height, width, dtype) if scratch else np.empty((height, width), dtype)
    return labels if _C.png.unfilter(np.frombuffer(rows, np.uint8), pixel_size, labels) else None
