"""Members of zip files. `zipfile` lists them, and each is then fetched with one range read."""

import bz2
import stat
import struct
import zipfile
import zlib
from contextlib import suppress
from typing import NamedTuple

import deflate

from toolkit.io.archives.archive import START, Archive, Span, most_inflated

_HEADER = struct.Struct("<4s22xHH")
_LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800


class _Member(NamedTuple):
    start: int
    stop: int  # where the next member begins, so that no two share their bytes
    packed_size: int
    size: int
    method: int
    crc: int
    refusal: str


class Zip(Archive):
    members: dict[str, _Member]

    def _list(self) -> dict[str, _Member]:
        try:
            with zipfile.ZipFile(self._file(START)) as file:
                infos = sorted(file.infolist(), key=lambda info: info.header_offset)
        except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
            # zipfile takes any failure to read the end of a file for a sign that it is no zip.
            if isinstance(error.__context__, OSError) and error.__context__.filename:
                raise error.__context__ from None
            raise self._damaged(error) from None
        if infos and infos[0].header_offset < 0:
            raise self._damaged("its start is missing")
        stops = [*(info.header_offset for info in infos[1:]), self.stamp.size]
        return {
            self._checked_name(_name(info)): _Member(
                info.header_offset,
                stop,
                info.compress_size,
                info.file_size,
                info.compress_type,
                info.CRC,
                _refusal(info),
            )
            for info, stop in zip(infos, stops, strict=False)
            if not info.filename.endswith(("/", "\\"))
        }

    def size(self, name: str) -> int:
        return self.members[name].size

    def span(self, name: str) -> Span:
        member = self.members[name]
        return member.start, min(member.start + _LONGEST_HEADER + member.packed_size, member.stop)

    def is_compressed(self, name: str) -> bool:
        return self.members[name].method != zipfile.ZIP_STORED

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        member = self.members[name]
        if member.refusal:
            raise self._refused(name, member.refusal)
        stop = member.size if stop is None else min(stop, member.size)
        if stop < member.size or start:
            if not self.is_compressed(name) and stop > START:
                first = member.start + self._header_size(name, self._first(member, _HEADER.size))
                return self._bytes(first + min(start, stop), first + stop)
            if stop <= START and len(data := self._inflate(name, 2 * START, stop)) >= stop:
                return data[start:stop]
        data = self._inflate(name, _LONGEST_HEADER + member.packed_size, member.size)
        if len(data) != member.size or deflate.crc32(data) != member.crc:
            raise self._damaged("the size or the checksum is wrong", name)
        return data[start:stop]

    def _first(self, member: _Member, count: int) -> bytes:
        return self._bytes(member.start, min(member.start + count, member.stop))

    def _header_size(self, name: str, record: bytes) -> int:
        if len(record) < _HEADER.size or (header := _HEADER.unpack_from(record))[0] != b"PK\3\4":
            raise self._damaged("the member is not where it is listed", name)
        return _HEADER.size + header[1] + header[2]

    def _inflate(self, name: str, count: int, most: int) -> bytes:
        """What the first `count` bytes of a member's record hold. Inflating stops just past `most` bytes."""
        member = self.members[name]
        record = self._first(member, count)
        first = self._header_size(name, record)
        packed = record[first : first + member.packed_size]
        if member.method == zipfile.ZIP_STORED:
            return packed
        inflater = bz2.BZ2Decompressor() if member.method == zipfile.ZIP_BZIP2 else zlib.decompressobj(-15)
        try:
            return inflater.decompress(packed, most + 1)
        except (zlib.error, OSError) as error:
            raise self._damaged(error, name) from None


def _name(info: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 without the flag that says so."""
    if not info.flag_bits & _UTF8:
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _refusal(info: zipfile.ZipInfo) -> str:
    """Why a member is not read, or ""."""
    if info.flag_bits & _ENCRYPTED:
        return "the member is encrypted. Unpack the archive"
    if stat.S_ISLNK(info.external_attr >> 16):
        return "the member is a link. Pack the file itself"
    if info.compress_type == zipfile.ZIP_STORED:
        return ""
    if info.compress_type not in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        return "the member is compressed with neither Deflate nor bzip2. Unpack the archive"
    limit = most_inflated(info.compress_size)
    if info.file_size > limit:
        return (
            f"the member inflates from {info.compress_size:,} to {info.file_size:,} bytes, past the limit "
            f"of {limit:,}. If you trust the archive, unpack it"
        )
    return ""
