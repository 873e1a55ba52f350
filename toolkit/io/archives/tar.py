"""Members of tar files that are not compressed. Others' tars are listed by a walk from header to header."""

import errno
import os
import tarfile
import zlib
from collections.abc import Sequence

from toolkit.io.archives.archive import COMPRESSED_TAR, START, Archive, Span, member_name
from toolkit.io.archives.tar_index import BLOCK, NAME, Index, Member, own_index
from toolkit.utils.credentials import path_error
from toolkit.utils.lazy import LazyLogger

logger = LazyLogger(__name__)

_MOST_PADDING = 1 << 20
# One read of this size mostly brings a sample's label with its header, and the header of the next image.
_STEP = 8 * BLOCK
_LABEL_ENDINGS, _LONGEST_LABEL = (".json", ".txt", ".xml", ".cls"), 1 << 18
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_SLOW_WALK = 1000


class Tar(Archive):
    members: dict[str, Member | None]

    def _list(self) -> dict[str, Member | None]:
        index = self._index() or self._walk()
        return {self._checked_name(name): member for name, member in index.members.items()}

    def _index(self) -> Index | None:
        """None where nothing is gained over a walk."""
        if not (self.is_remote and self.stamp.version):
            return own_index(self._bytes, self.stamp.size)
        return Index.unpacked(
            self._kept("index", lambda: (own_index(self._bytes, self.stamp.size) or self._walk()).packed())
        )

    def _walk(self) -> Index:
        index, links, end = Index(), {}, 0
        with self._file(_STEP) as file:
            try:
                for info in tarfile.TarFile(fileobj=file):
                    name, end = self._checked_name(info.name), info.offset_data
                    if info.isreg():
                        file.seek(info.offset_data - BLOCK)
                        member = Member(info.offset_data, info.size, zlib.crc32(file.read(BLOCK)))
                        index.members[name] = None if info.issparse() else member
                        index.labels.pop(name, None)
                        if self.is_remote and name.endswith(_LABEL_ENDINGS) and info.size <= _LONGEST_LABEL:
                            index.labels[name] = file.read(info.size)
                        end += -(-info.size // BLOCK) * BLOCK
                    elif info.islnk() or info.issym():
                        links[name] = os.path.join(os.path.dirname(name) * info.issym(), info.linkname)
                    if self.is_remote and len(index.members) == _SLOW_WALK:
                        logger.info("Listing %s takes a request for each sample, once.", self.path)
            except tarfile.TarError as error:
                file.seek(0)
                if file.read(8).startswith(_COMPRESSED):
                    raise path_error(errno.ENOTSUP, COMPRESSED_TAR, self.path) from None
                raise self._damaged(error) from None
            # tarfile takes a missing or broken header for the end.
            file.seek(end)
            rest = file.read(_MOST_PADDING + 1)
        if not BLOCK <= len(rest) <= _MOST_PADDING or any(rest):
            raise self._damaged(f"its members stop at byte {end:,}, which is not its end")
        for name, target in links.items():
            found = index.members.get(member_name(target) or "")
            index.members[name] = None if os.path.isabs(target) else found
        index.members.pop(NAME, None)
        return index

    def size(self, name: str) -> int:
        return self._member(name).size

    def span(self, name: str) -> Span:
        member = self.members[name]
        return (member.start - BLOCK, member.start + member.size) if member else (0, 0)

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytes:
        member = self._member(name)
        stop = member.size if stop is None else min(stop, member.size)
        if start > START:
            return self._bytes(member.start + min(start, stop), member.start + stop)
        # A tar has no checksums of contents, but the header shows whether the list still holds.
        record = self._bytes(member.start - BLOCK, member.start + stop)
        if zlib.crc32(record[:BLOCK]) != member.header_crc:
            raise self._damaged("the member is not where it was", name)
        return record[BLOCK + start :]

    def read_many(self, names: Sequence[str]) -> list[bytes | OSError]:
        labels = (self._index() or Index()).labels
        others = iter(super().read_many([name for name in names if name not in labels]))
        return [labels[name] if name in labels else next(others) for name in names]

    def _member(self, name: str) -> Member:
        if (member := self.members[name]) is None:
            raise self._refused(name, "the member is sparse, or a link to no file in the archive")
        return member
