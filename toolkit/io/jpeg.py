"""JPEG through libjpeg-turbo: whole or only from the top, at full size or reduced."""

import re
import struct

import numpy as np
import simplejpeg

REDUCTIONS = (1, 2, 4, 8)
"""The decoder has other scales, but those take longer than the next larger of these."""
SMALLEST_SIDE = 16
"""In a smaller image, several scales give one size, so the decoder cannot be told which is meant."""

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAMES, _SCAN = (0xFFC0, 0xFFC1), 0xFFDA
# Within a scan, 0xff is followed by a zero, by the number of a restart or by more of itself.
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Colours are interpolated between blocks, which are at most this high.
_BLOCK_ROWS = 32


def jpeg_header(data: bytes) -> tuple[int, int, str] | None:
    """The stored height and width and the colour space, or None if this is no JPEG with a flawless header."""
    if not data.startswith(_START):
        return None
    try:
        return simplejpeg.decode_jpeg_header(data)[:3]
    except (ValueError, KeyError):
        return None


def decode_jpeg(
    data: bytes, mode: str | None, max_pixels: int, reduction: int = 1, rows: int | None = None
) -> np.ndarray | None:
    """Pillow's pixels in less time, or None if this is no plain JPEG wanted in colour.

    `reduction` and `rows` are as in `images.read_pixels`.
    """
    if mode not in ("RGB", "BGR") or (header := jpeg_header(data)) is None:
        return None
    height, width, colors = header
    if colors in ("CMYK", "YCCK") or height * width > max_pixels:
        return None
    pixels = np.empty((-(-height // reduction), -(-width // reduction), 3), np.uint8)
    kept = height if rows is None else rows + _BLOCK_ROWS
    # Looking through the file costs about as much as decoding a tenth of it.
    top = _top_of(data, kept) if kept < 0.9 * height else None
    least = {"min_height": -(-(kept if top else height) // reduction), "min_width": pixels.shape[1]}
    try:
        # The rest of a shortened scan counts as stray bytes.
        simplejpeg.decode_jpeg(top or data, mode, **least, buffer=pixels, strict=top is None)
    except (ValueError, KeyError):
        return None  # Pillow forgives harmless flaws, such as stray bytes, and refuses a truncated file.
    return pixels


def _top_of(data: bytes, rows: int) -> bytearray | None:
    """The file with `rows` as its height, if no decoder could refuse what lies below them.

    That is so if it has one scan, which runs up to the end mark. Damage within a scan only spoils pixels.
    """
    at, frame, marker = len(_START), None, None
    while marker != _SCAN:
        if at + 4 > len(data):
            return None
        marker, length = struct.unpack_from(">HH", data, at)
        if not 0xFFC0 <= marker < 0xFFFF:
            return None
        if marker in _SEQUENTIAL_FRAMES:
            frame = at
        at += 2 + length
    end = _END_OF_SCAN.search(data, at)
    if frame is None or end is None or end[0] != _END:
        return None
    top = bytearray(data)
    struct.pack_into(">H", top, frame + 5, rows)
    return top
