"""JPEG: whole or in part, at full size or reduced.

Native code decodes the common kind, down to a quarter of its size, and libjpeg-turbo the rest.
Both give the same pixels.
"""

import itertools
import math
import re

import numpy as np
import simplejpeg

from toolkit import _C

Window = tuple[range, range]

REDUCTIONS = (1, 2, 4, 8)
"""The decoder has other scales, but those take longer than the next larger of these."""

# In a smaller image, several scales give one size, so the decoder cannot be told which is meant.
_SMALLEST_SIDE = 16
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME, _SCAN, _INTERVAL = (0xFFC0, 0xFFC1), 0xFFC2, 0xFFDA, 0xFFDD
_WITHOUT_LENGTH = range(0xFFD0, 0xFFDA)
# Within a scan, 0xff is followed by a zero, by the number of a restart or by more of itself.
_END_OF_SCAN = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
# Colours are interpolated between blocks, which are at most this high.
_BLOCK_ROWS = 32
# Any value would do. A row that really has it only costs a second decode.
_UNWRITTEN = 173


def decode_jpeg(
    data: bytes, mode: str | None, max_pixels: int, reduction: int = 1, window: Window | None = None
) -> np.ndarray | None:
    """Pillow's pixels in less time, or None if this is no plain JPEG wanted in colour.

    `reduction` and `window` are as in `images.read_pixels`.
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
    rows, columns = window or (range(height), range(width))
    edges = rows.start, rows.stop, columns.start, columns.stop
    if reduction < 8 and colors == "YCbCr" and _C.jpeg.decode(data, edges, mode == "BGR", pixels):
        return pixels
    band = _band_of(data, height, rows)
    data, rows = band or (data, range(height))
    part = pixels[rows.start // reduction : -(-rows.stop // reduction)]
    part[-1] = _UNWRITTEN
    try:
        # The rest of a shortened scan counts as stray bytes.
        simplejpeg.decode_jpeg(
            data, mode, min_height=len(part), min_width=part.shape[1], buffer=part, strict=band is None
        )
    except (ValueError, KeyError):
        return None  # Pillow forgives harmless flaws, such as stray bytes, and refuses a truncated file.
    # When it is not strict, simplejpeg also passes over a fatal error that follows a warning.
    return None if band and (part[-1] == _UNWRITTEN).all() else pixels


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


def _band_of(data: bytes, height: int, rows: range) -> tuple[bytes, range] | None:
    """A file of fewer rows that gives the same pixels in `rows`, and which rows it has.

    There is one only if no decoder could refuse the rest: the file has one scan, which runs up to the end
    mark. Damage within a scan only spoils pixels.
    """
    first, stop = max(rows.start - _BLOCK_ROWS, 0), min(rows.stop + _BLOCK_ROWS, height)
    # Looking through the file costs about as much as decoding a tenth of it.
    if stop - first > (most := 0.9 * height):
        return None
    starts = _segments(data)
    frame = next((starts[marker] for marker in _SEQUENTIAL_FRAMES if marker in starts), None)
    if frame is None:
        return None
    scan = starts[_SCAN] + 2 + _integer(data, starts[_SCAN] + 2)
    interval = _integer(data, starts[_INTERVAL] + 4) if _INTERVAL in starts else 0
    first, entry = _entry(data, frame, scan, interval, first)
    end = _END_OF_SCAN.search(data, scan) if stop - first <= most else None
    if end is None or end[0] != _END or end.start() < entry:
        return None
    parts = data[: frame + 5], (stop - first).to_bytes(2, "big"), data[frame + 7 : scan], data[entry:]
    return b"".join(parts), range(first, stop)


def _entry(data: bytes, frame: int, scan: int, interval: int, row: int) -> tuple[int, int]:
    """The last row up to `row` at which decoding can begin, and where its bytes start.

    A scan may restart after every `interval` units of blocks. A decoder expects the restarts to be numbered
    in rounds of eight, so it can begin where a round and a row of units begin together.
    """
    if not interval:
        return 0, scan
    factors = data[frame + 11 : frame + 10 + 3 * data[frame + 9] : 3] if data[frame + 9] > 1 else b"\x11"
    unit_width, unit_height = 8 * max(each >> 4 for each in factors), 8 * max(each & 15 for each in factors)
    per_row = -(-_integer(data, frame + 7) // unit_width)
    skipped = row // unit_height * per_row
    skipped -= skipped % math.lcm(8 * interval, per_row)
    restarts = list(itertools.islice(_RESTART.finditer(data, scan), skipped // interval))
    if not skipped or [each[0][1] for each in restarts] != [*range(0xD0, 0xD8)] * (skipped // interval // 8):
        return 0, scan
    return skipped // per_row * unit_height, restarts[-1].end()
