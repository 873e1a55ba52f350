"""Members of tar files that are not compressed. Listing them takes one pass over the headers."""

import os
import tarfile
import zlib
from typing import NamedTuple

from toolkit.io.archives.archive import START, Archive, member_name
from toolkit.io.local import LocalStore

_BLOCK = tarfile.BLOCKSIZE
_MOST_PADDING = 1 << 20
# A request for each header would take longer than fetching what lies between them.
_REMOTE_STEP = 4 << 20


class _Member(NamedTuple):
    start: int
    size: int
    header_crc: int


class Tar(Archive):
    members: dict[str, _Member | None]

    def _list(self) -> dict[str, _Member | None]:
        members: dict[str, _Member | None] = {}
        links, end = {}, 0
        is_local = isinstance(self.store, LocalStore)
        with open(self.path, "rb", _BLOCK) if is_local else self._file(_REMOTE_STEP) as file:
            try:
                for info in tarfile.TarFile(fileobj=file):
                    name, end = self._checked_name(info.name), info.offset_data
                    if info.isreg():
                        file.seek(info.offset_data - _BLOCK)
                        member = _Member(info.offset_data, info.size, zlib.crc32(file.read(_BLOCK)))
                        members[name] = None if info.issparse() else member
                        end += -(-info.size // _BLOCK) * _BLOCK
                    elif info.islnk() or info.issym():
                        links[name] = os.path.join(os.path.dirname(name) * info.issym(), info.linkname)
            except tarfile.TarError as error:
                raise self._damaged(f"{error}; a compressed tar must be unpacked") from None
            # tarfile takes a missing or broken header for the end.
            file.seek(end)
            rest = file.read(_MOST_PADDING + 1)
        if not _BLOCK <= len(rest) <= _MOST_PADDING or any(rest):
            raise self._damaged(f"its members stop at byte {end:,}, which is not its end")
        for name, target in links.items():
            members[name] = None if os.path.isabs(target) else members.get(member_name(target) or "")
        return members

    def size(self, name: str) -> int:
        return self._member(name).size

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        member = self._member(name)
        stop = member.size if stop is None else min(stop, member.size)
        if start > START:
            return self._bytes(member.start + min(start, stop), member.start + stop)
        # A tar has no checksums of contents, but the header shows whether the list still holds.
        record = self._bytes(member.start - _BLOCK, member.start + stop)
        if zlib.crc32(record[:_BLOCK]) != member.header_crc:
            raise self._damaged("the member is not where it was", name)
        return record[_BLOCK + start :]

    def _member(self, name: str) -> _Member:
        if (member := self.members[name]) is None:
            raise self._refused(name, "the member is sparse, or a link to no file in the archive")
        return member
