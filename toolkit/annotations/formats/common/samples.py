"""Recognise files by their first bytes, at a cost that does not grow with the dataset."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar
from weakref import WeakKeyDictionary

from toolkit.annotations.formats.common.label_texts import label_texts
from toolkit.annotations.formats.source import Source

_T = TypeVar("_T")
_FOLDERS, _FILES_PER_FOLDER, _BLANK_FILES = 24, 8, 16


class _Samples:
    """The files of one ending by folder, and the starts that have been read. All formats share them."""

    def __init__(self, names: list[str]) -> None:
        self.folders: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self.folders[name.rpartition("/")[0]].append(name)
        self._starts: dict[str, list[bytes]] = {}

    def starts(self, source: Source, folder: str) -> list[bytes]:
        if folder not in self._starts:
            names = self.folders[folder]
            firsts = _spread(range(len(names)), _FILES_PER_FOLDER)
            self._starts[folder] = [source.start(names[first : first + _BLANK_FILES]) for first in firsts]
        return self._starts[folder]


_samples: WeakKeyDictionary[Source, dict[tuple[str, str], _Samples]] = WeakKeyDictionary()


def folders_like(source: Source, ending: str, pattern: bytes) -> list[str]:
    """All files with `ending` in the folders where one of a few begins with the regular expression."""
    known, key = _samples.setdefault(source, {}), (source.root, ending)
    if key not in known:
        known[key] = _Samples(source.files(ending))
    samples = known[key]

    def fits(folder: str) -> bool:
        return any(re.match(pattern, start, re.DOTALL) for start in samples.starts(source, folder))

    if not any(map(fits, _spread([*samples.folders], _FOLDERS))):
        return []
    return [name for folder, names in samples.folders.items() if fits(folder) for name in names]


def files_like(source: Source, ending: str, pattern: bytes) -> list[str]:
    """Those of `folders_like` that begin so themselves."""
    names = folders_like(source, ending, pattern)
    return [name for name in names if re.match(pattern, source.start([name]), re.DOTALL)]


def labels_like(source: Source, pattern: bytes) -> list[str]:
    """The text labels in the folders of `folders_like`, and in any whose labels are all blank."""
    if not (names := {*folders_like(source, ".txt", pattern)}):
        return []
    samples = _samples[source][source.root, ".txt"]
    names.update(
        *(each for folder, each in samples.folders.items() if not any(samples.starts(source, folder)))
    )
    return [name for name in label_texts(source) if name in names]


def _spread(items: Sequence[_T], count: int) -> Sequence[_T]:
    return items[:: max(1, -(-len(items) // count))]
