"""A path that a user named, as formats are asked about it."""

import os
import re
from collections.abc import Iterable, Mapping

from toolkit.annotations.formats.common.folders import Tree
from toolkit.annotations.formats.common.patterns import matching_shards
from toolkit.io import storage
from toolkit.io.archives.archive import COMPRESSED_TAR
from toolkit.utils.errors import InputError

_COMPRESSED_TARS = (".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst")
_LEADING_COMMENTS = re.compile(rb"\A(?:\s*#[ \t][^\r\n]*)+")


class Source:
    """A file or a folder. Its `tree` lists each folder once, however many formats look at it.

    Attributes:
        path: as the user gave it.
        root: the absolute folder: `path` itself, or the one that holds it.
        file: the name in `root` of the file that was named, or None if a folder was.
        matches: the names in `root` of the shards, if `path` is a pattern. `file` is then the first.
        images: the folder of the images, if the user named one.
        options: the user's values for the format's `options`.
    """

    def __init__(
        self, path: storage.StrPath, images: str | None = None, options: Mapping[str, str] | None = None
    ) -> None:
        self.path, self.images, self.options = os.fspath(path), images, options or {}
        self.tree = Tree()
        self.root = storage.absolute(path)
        self.file: str | None = None
        self.matches: list[str] = []
        if self.path.lower().endswith(_COMPRESSED_TARS) and not storage.is_folder(path):
            raise InputError(f"{self.path}: {COMPRESSED_TAR}.")
        if not storage.exists(path):
            self.matches = matching_shards(self.path)
            if not self.matches:
                raise InputError(f"{self.path}: there is no such file or folder. Check the path.")
            self.root, self.file = storage.parent(self.root), self.matches[0]
        elif not storage.is_folder(path):
            self.root, self.file = storage.split(self.root)

    def enter(self, folder: str = "") -> None:
        """Stand for a whole folder below `root`, or for `root`."""
        self.root, self.file = self.locate(folder) if folder else self.root, None

    def files(self, *endings: str) -> list[str]:
        """The named file, or those at any depth of the named folder, with an extension such as ".xml"."""
        if self.file is None:
            return self.tree.find(self.root, endings)
        return [name for name in self.matches or [self.file] if name.lower().endswith(endings)]

    def choice(self, option: str, *values: str) -> str | None:
        """Which of `values` the user gave `option`, if any."""
        if option not in self.options:
            return None
        if (value := str(self.options[option])) not in values:
            raise InputError(f"The option {option} is {' or '.join(values)}, not {value!r}.")
        return value

    def locate(self, name: str) -> str:
        """The path of a file below `root`."""
        return self.path if name == self.file and not self.matches else storage.join(self.root, name)

    def start(self, names: Iterable[str]) -> bytes:
        """The first bytes, after comments, of the first file that has any. Shards are not opened."""
        for path in map(self.locate, () if self.matches else names):
            start = storage.read_bytes(path, 0, 4096).removeprefix(b"\xef\xbb\xbf")
            if start := _LEADING_COMMENTS.sub(b"", start).lstrip():
                return start
        return b""
