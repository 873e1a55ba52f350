"""JPEG: whole or only from the top, at full size or reduced.

Native code decodes the common kind at full size, and libjpeg-turbo the rest. Both give the same pixels.
"""

import re

import numpy as np
import simplejpeg

from toolkit import _C

REDUCTIONS = (1, 2, 4, 8)
"""The decoder has other scales, but those take longer than the next larger of these."""

# In a smaller image, several scales give one size, so the decoder cannot be told which is meant.
_SMALLEST_SIDE = 16
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME, _SCAN = (0xFFC0, 0xFFC1), 0xFFC2, 0xFFDA
_WITHOUT_LENGTH = range(0xFFD0, 0xFFDA)
# Within a scan, 0xff is followed by a zero, by the number of a restart or by more of itself.
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
# Colours are interpolated between blocks, which are at most this high.
_BLOCK_ROWS = 32


def decode_jpeg(
    data: bytes, mode: str | None, max_pixels: int, reduction: int = 1, rows: int | None = None
) -> np.ndarray | None:
    """Pillow's pixels in less time, or None if this is no plain JPEG wanted in colour.

    `reduction` and `rows` are as in `images.read_pixels`.
    """
    if mode not in ("RGB", "BGR") or not data.startswith(_START):
        return None
    try:
        height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    if colors in ("CMYK", "YCCK") or height * width > max_pixels:
        return None
    pixels = np.empty((-(-height // reduction), -(-width // reduction), 3), np.uint8)
    is_common = reduction == 1 and colors == "YCbCr"
    if is_common and _C.jpeg.decode(data, height if rows is None else rows, mode == "BGR", pixels):
        return pixels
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


def reducible_size(data: bytes) -> tuple[int, int] | None:
    """The stored size of a JPEG that the decoder can reduce, as it cannot a lossless one. Otherwise None."""
    starts = _segments(data) if data.startswith(_START) else {}
    frames = [starts[marker] for marker in (*_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME) if marker in starts]
    if len(frames) != 1:
        return None
    size = _integer(data, frames[0] + 5), _integer(data, frames[0] + 7)
    return size if min(size) >= _SMALLEST_SIDE else None


def _integer(data: bytes, at: int) -> int:
    return int.from_bytes(data[at : at + 2], "big")


def _segments(data: bytes) -> dict[int, int]:
    """Where the segment of each marker starts, up to the first scan. Empty if any is out of place."""
    at, starts = len(_START), {}
    while _SCAN not in starts:
        if not 0xFFC0 <= (marker := _integer(data, at)) < 0xFFFF or marker in _WITHOUT_LENGTH:
            return {}
        starts[marker] = at
        at += 2 + _integer(data, at + 2)
    return starts


def _top_of(data: bytes, rows: int) -> bytearray | None:
    """The file with `rows` as its height, if no decoder could refuse what lies below them.

    That is so if it has one scan, which runs up to the end mark. Damage within a scan only spoils pixels.
    """
    starts = _segments(data)
    frame = next((starts[marker] for marker in _SEQUENTIAL_FRAMES if marker in starts), None)
    if frame is None or (end := _END_OF_SCAN.search(data, starts[_SCAN] + 2)) is None or end[0] != _END:
        return None
    top = bytearray(data)
    top[frame + 5 : frame + 7] = rows.to_bytes(2, "big")
    return top
