"""Find the values in an uncompressed column of Parquet, so that each can be read by itself.

Arrow reads no less than a row group. The headers of pages are structs in Thrift's compact protocol.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_DATA_PAGE, _DATA_PAGE_V2, _PLAIN = 0, 3, 0
_HEADER_SIZES = (256, 1 << 16)  # A header may hold the smallest and the largest value.

Reader = Callable[[int, int], bytes | memoryview]


class Value(NamedTuple):
    """Where a value lies. If it is its page's only one, `crc` is that of the bytes from `checked` on."""

    start: int
    stop: int
    checked: int
    crc: int | None


def plain_values(read: Reader, start: int, stop: int) -> list[Value] | None:
    """The byte strings of the column chunk from `start` to `stop`. None unless all are there and plain."""
    values = []
    while start < stop:
        if (found := _page_header(read, start, stop)) is None:
            return None
        header, body = found
        start = body + header[3]
        if header[1] == _DATA_PAGE and header[5][2] == _PLAIN:
            count, position = header[5][1], body + 4 + _length(read, body)
        elif header[1] == _DATA_PAGE_V2 and header[8][4] == _PLAIN:
            count, position = header[8][1], body + header[8][5] + header[8][6]
        else:
            return None
        crc = header[4] & 0xFFFFFFFF if 4 in header and count == 1 else None
        for _ in range(count):
            if position + 4 > start:
                return None
            first, position = position + 4, position + 4 + _length(read, position)
            values.append(Value(first, position, first if crc is None else body, crc))
        if position != start or start <= body:
            return None
    return values


def _length(read: Reader, position: int) -> int:
    return int.from_bytes(read(position, position + 4), "little")


def _page_header(read: Reader, start: int, stop: int) -> tuple[Any, int] | None:
    """Its fields by number, and where the page's body begins."""
    for size in _HEADER_SIZES:
        source = iter(data := read(start, min(start + size, stop)))
        try:
            return _struct(source), start + len(data) - len(bytes(source))
        except (StopIteration, ValueError, RecursionError):
            pass
    return None


def _struct(source: Iterator[int]) -> dict[int, Any]:
    fields: dict[int, Any] = {}
    number = 0
    while byte := next(source):
        step, kind = divmod(byte, 16)
        number = number + step if step else _signed(source)
        if kind in (4, 5, 6):
            fields[number] = _signed(source)
        elif kind == 8:
            for _ in range(_unsigned(source)):
                next(source)
        elif kind == 12:
            fields[number] = _struct(source)
        elif kind not in (1, 2):  # true and false
            raise ValueError(kind)
    return fields


def _unsigned(source: Iterator[int]) -> int:
    byte = next(source)
    return byte if byte < 128 else byte - 128 + (_unsigned(source) << 7)


def _signed(source: Iterator[int]) -> int:
    value = _unsigned(source)
    return (value >> 1) ^ -(value & 1)
