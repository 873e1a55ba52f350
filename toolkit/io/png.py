"""Plain PNG files without an image library: their filtered rows, and the pixels of those in colour."""

import struct
from typing import NamedTuple

import deflate
import numpy as np

from toolkit import _C

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
# (bit depth, colour type) -> the bytes of a pixel.
_PIXEL_SIZES = {
    (8, 0): 1,  # grey
    (8, 3): 1,  # palette
    (16, 0): 2,
    (8, 2): 3,  # RGB
    (8, 6): 4,  # RGBA
}


class Filtered(NamedTuple):
    """An image whose `rows` are inflated. Each has its filter's number and `pixel_size` bytes a pixel."""

    rows: np.ndarray
    height: int
    width: int
    pixel_size: int


def inflate_png(data: bytes, max_pixels: int) -> Filtered | None:
    """The rows of a PNG.

    Returns None for whatever needs a full image library: other formats, interlacing, fewer than 8 bits, EXIF
    data, a damaged file, or more than `max_pixels`.
    """
    if not data.startswith(_START) or len(data) < 33:
        return None
    width, height, depth, colour, methods = struct.unpack_from(">IIBB3s", data, len(_START))
    pixel_size = _PIXEL_SIZES.get((depth, colour))
    if pixel_size is None or any(methods) or not 0 < height * width <= max_pixels:
        return None
    compressed, position, view = [], 33, memoryview(data)
    while position + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, position)
        if kind == b"eXIf":
            return None
        if kind == b"IDAT":
            compressed.append(view[position + 8 : position + 8 + length])
        position += 12 + length
    try:
        rows = deflate.zlib_decompress(b"".join(compressed), height * (1 + width * pixel_size))
    except (deflate.DeflateError, ValueError):
        return None
    return Filtered(np.frombuffer(rows, np.uint8), height, width, pixel_size)


def decode_colour_png(data: bytes, mode: str, max_pixels: int) -> np.ndarray | None:
    """Pillow's (H, W, 3) pixels in less time, as "RGB" or "BGR". None if this is no plain PNG in colour."""
    if (image := inflate_png(data, max_pixels)) is None or image.pixel_size < 3:
        return None
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    return (
        pixels if _C.png.unfilter_colours(image.rows, image.pixel_size == 4, mode == "BGR", pixels) else None
    )
