"""What a walk over a tar's headers finds, in a form that the cache keeps and that our shards end with."""

import io
import json
import struct
import tarfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from toolkit.io.archives.archive import most_inflated

FORMAT_VERSION = 1
NAME = "__index__"
"""WebDataset's readers pass over a member with such a name."""
BLOCK = tarfile.BLOCKSIZE

_MARK = b"toolkit index %2d" % FORMAT_VERSION
_TRAILER = struct.Struct(f"<QQQ{len(_MARK)}s")  # where the index starts and stops, and the tar's size
_END = bytes(2 * BLOCK)


class Member(NamedTuple):
    start: int
    size: int
    header_crc: int


@dataclass
class Index:
    """`members` has None for one that cannot be read. `labels` has the contents of small text files."""

    members: dict[str, Member | None] = field(default_factory=dict)
    labels: dict[str, bytes] = field(default_factory=dict)

    def packed(self) -> bytes:
        lists = json.dumps([self.members, {name: len(data) for name, data in self.labels.items()}])
        return zlib.compress(b"".join([lists.encode(), b"\n", *self.labels.values()]), 1)

    @classmethod
    def unpacked(cls, packed: bytes) -> "Index | None":
        """None if it is damaged."""
        try:
            inflater = zlib.decompressobj()
            file = io.BytesIO(inflater.decompress(packed, most_inflated(len(packed))))
            places, sizes = json.loads(file.readline())
            members = {name: place and Member(*map(int, place)) for name, place in places.items()}
            labels = {name: file.read(size) for name, size in sizes.items()}
        except (zlib.error, ValueError, TypeError, AttributeError):
            return None
        return cls(members, labels) if inflater.eof else None


def own_index(read: Callable[[int, int], bytes], size: int) -> Index | None:
    """The index that a tar of `size` bytes ends with, unless another program has changed the tar since."""
    if size % tarfile.RECORDSIZE or not size:
        return None
    tail = read(size - len(_END) - _TRAILER.size, size)
    start, stop, stated_size, mark = _TRAILER.unpack_from(tail)
    is_ours = (mark, stated_size) == (_MARK, size) and start < stop < size
    return Index.unpacked(read(start, stop)) if is_ours else None


def write_tar(files: Iterable[tuple[str, bytes, bool]], file: IO[bytes]) -> None:
    """Write a name and contents for each of `files`, and the index, with the contents of those marked."""
    index, position = Index(), 0
    for name, data, is_label in files:
        header = _header(name, len(data))
        index.members[name] = Member(position + len(header), len(data), zlib.crc32(header[-BLOCK:]))
        if is_label:
            index.labels[name] = data
        position += sum(map(file.write, (header, data, bytes(-len(data) % BLOCK))))
    packed, start = index.packed(), position + BLOCK
    # The index is padded in place of the tar, so that a reader knows where the trailer lies.
    least = start + len(packed) + _TRAILER.size + len(_END)
    padding = bytes(-least % tarfile.RECORDSIZE)
    contents = packed + padding + _TRAILER.pack(start, start + len(packed), least + len(padding), _MARK)
    file.writelines((_header(NAME, len(contents)), contents, _END))


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size = size
    return info.tobuf()
