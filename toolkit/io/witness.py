"""Note what a reader learns from storage, so that its result can later be proved to be still right.

Storage reports here. Every thread's reads are noted, which can only make the proof stricter.
"""

import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from toolkit import _C
from toolkit.io.local import LocalStore, encode_paths
from toolkit.io.store import Stamp, Store
from toolkit.utils.threads import get_num_threads, map_in_threads

if TYPE_CHECKING:
    from numpy import ndarray

# Asking a server for the version of a small file costs as much as reading it.
_MOST_REMOTE_FILES = 64
# A local folder of nothing but this many files is known by its own time of change, and not listed again.
_LARGE_FOLDER = 256
_PRIVATE_ADDRESS = r"(?s)://(?:[^/]*@|.*\?)"
_SECOND = 10**9
_WEIGHT_OF_NAME = 2000

Answer = str | bool | None
_Answer = TypeVar("_Answer", bound=Answer)

_active: list["Witness"] = []
os.register_at_fork(after_in_child=_active.clear)


class Witness:
    """What was learnt within one `watching` block.

    Attributes:
        answers: by question ("kind", "is_folder", "entries", "stamp" or "cwd") and path.
        local: batches of local paths, each ended by a NUL, with their `local_stamps`.
        weight: about how many bytes could be read in the time that it all took.
        complete: whether a change in any source would show.
    """

    def __init__(self) -> None:
        self.answers: dict[tuple[str, str], Answer] = {}
        self.local: list[tuple[bytes, ndarray]] = []
        self.weight, self.complete = 0, True

    def note(self, question: str, path: str, answer: Answer) -> None:
        if question == "stamp" and answer and (question, path) not in self.answers:
            self.weight += int(str(answer).partition(" ")[0])
        is_steady = self.answers.setdefault((question, path), answer) == answer
        self.complete &= is_steady and answer != "" and not re.search(_PRIVATE_ADDRESS, path)

    def note_local(self, paths: bytes, stamps: "ndarray") -> None:
        self.local.append((paths, stamps))
        sizes, changed = stamps[:, 0], stamps[:, 3]
        self.weight += int(sizes[0]) if len(sizes) == 1 else 0  # Of many files, often only the start is read.
        # A file's time of change is coarse, so a second change within the same tick would not show.
        tick = _SECOND // 50 + 2 * _SECOND * (changed % _SECOND == 0)
        is_fresh = abs(time.time_ns() - changed) < tick
        self.complete &= not (is_fresh | (sizes == _C.label_files.NO_VERSION)).any()


@contextmanager
def watching() -> Iterator[Witness]:
    _active.append(witness := Witness())
    try:
        yield witness
    finally:
        if witness in _active:  # A forked child watches nothing.
            _active.remove(witness)


def _watchers(store: Store | None = None) -> list[Witness]:
    if not _active or (store is not None and store.notes_its_sources):
        return []
    return [witness for witness in _active if witness.complete]


def give_up() -> None:
    """Say that the reader has a source whose changes would not show."""
    for witness in _watchers():
        witness.complete = False


def note(question: str, path: str, answer: Answer) -> None:
    for witness in _watchers():
        witness.note(question, path, answer)


def note_working_folder() -> None:
    if _active:
        note("cwd", "", os.getcwd())


def asked(store: Store, question: str, path: str, answer: _Answer) -> _Answer:
    """Note and return what `store` answered."""
    for witness in _watchers(store):
        witness.note(question, path, answer)
    return answer


def entries(store: Store, folder: str) -> tuple[list[str], list[str]]:
    """The sorted `store.entries(folder)`, noted."""
    watchers, path = _watchers(store), joined([folder or "."])
    before = local_stamps(path) if watchers and isinstance(store, LocalStore) else None
    try:
        files, folders = map(sorted, store.entries(folder))
    except OSError:
        give_up()
        raise
    for witness in watchers:
        witness.weight += _WEIGHT_OF_NAME * len(files)
        if before is not None and len(files) >= _LARGE_FOLDER and not folders:
            witness.note_local(path, before)
        else:
            witness.note("entries", folder, digest_of_entries(files, folders))
    return files, folders


def before_reading(store: Store, paths: Sequence[str]) -> None:
    """Note the versions of files that are about to be read."""
    if not (watchers := _watchers(store)):
        return
    for witness in watchers:
        witness.weight += _WEIGHT_OF_NAME * len(paths)
    if isinstance(store, LocalStore):
        stamps = local_stamps(together := joined(paths))
        for witness in watchers:
            witness.note_local(together, stamps)
    elif len(paths) > _MOST_REMOTE_FILES:
        give_up()
    else:
        new = [path for path in paths if any(("stamp", path) not in each.answers for each in watchers)]
        versions = map_in_threads(partial(version_at, store.stamp), new, len(new))
        for path, version in zip(new, versions, strict=True):
            note("stamp", path, version)


def version_at(stamp: Callable[[str], Stamp], path: str) -> str | None:
    """None if no file is there, and empty if its version cannot be told."""
    try:
        return stamp(path).text
    except FileNotFoundError:
        return None
    except OSError:
        return ""


def digest_of_entries(files: list[str], folders: list[str]) -> str:
    import hashlib

    return hashlib.sha256(joined([*files, "", *folders])).hexdigest()


def local_stamps(paths: bytes) -> "ndarray":
    """(N, 4) int64 size, inode, time of writing and time of change, of paths that each end in a NUL."""
    return _C.label_files.stamp_files(paths, get_num_threads()).reshape(-1, 4)


def joined(paths: Sequence[str]) -> bytes:
    return b"\0".join([*encode_paths(paths), b""])
