"""Hand COCO's JSON to the native reader, if need be ahead of time. Nothing here imports NumPy."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Thread
from typing import Any, NamedTuple

from toolkit import _C
from toolkit.io import storage
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

# What a thread reads at a time. Its columns then stay in the processor's cache until they are joined.
CHUNK_BYTES = 1 << 19
# With a smaller file, parsing ahead costs more than it saves.
LEAST_BYTES_AHEAD = 4 << 20


class Wanted(NamedTuple):
    """What the native reader is to make of a file."""

    results: bool
    masks: bool
    keypoints: bool
    extras: bool
    recorded_areas: bool

    @classmethod
    def of(cls, fields: Collection[str], results: bool, recorded_areas: bool = True) -> "Wanted":
        return cls(results, "masks" in fields, "keypoints" in fields, "extras" in fields, recorded_areas)

    @property
    def options(self) -> _C.json.Options:
        return _C.json.Options(*self)


def parse_text(text: bytes, wanted: Wanted) -> dict[str, Any]:
    """The columns of JSON in UTF-8."""
    return _C.json.read_bytes(text, wanted.options, get_num_threads(), CHUNK_BYTES)


def parse_file(path: str, wanted: Wanted) -> dict[str, Any]:
    """The columns of a file in any of JSON's encodings."""
    parser = _ahead.get()
    return (parser and parser.take(path, wanted)) or _parse_file(path, wanted)


@contextmanager
def parsing_ahead(source: Any, fields: Collection[str]) -> Iterator[None]:
    """A block in which a thread parses the results at `source`, if that is a large local JSON file.

    Imports and the reading of ground truth mostly use one core, so this takes little from them.
    `parse_file` then returns the thread's columns, or parses again if it is asked for other `fields`.
    """
    if _ahead.get() is not None or get_num_threads() == 1 or not _is_large_json(source):
        yield
        return
    parser = _Parser(os.fspath(source), Wanted.of(fields, results=True))
    parser.start()
    token = _ahead.set(parser)
    try:
        yield
    finally:
        _ahead.reset(token)
        parser.join()


class _Parser(Thread):
    def __init__(self, path: str, wanted: Wanted) -> None:
        super().__init__()
        self.path, self.wanted = path, wanted
        self.parts: dict[str, Any] | None = None

    def run(self) -> None:
        # A faulty file is parsed again in its turn, so errors keep their order.
        with suppress(Exception):
            self.parts = _parse_file(self.path, self.wanted)

    def take(self, path: str, wanted: Wanted) -> dict[str, Any] | None:
        """The columns, if they are those asked for. They are given once, since readers change them."""
        if path != self.path:
            return None
        self.join()
        parts, self.parts = self.parts, None
        return parts if wanted == self.wanted else None


_ahead: ContextVar[_Parser | None] = ContextVar("parser", default=None)


def _parse_file(path: str, wanted: Wanted) -> dict[str, Any]:
    with storage.open_binary(path) as file, storage.unchanged(file) as size:
        start = file.read(4)
        encoding = json.detect_encoding(start)
        if encoding.startswith("utf-8") and size:
            mapped = _C.json.read_file(file.fileno(), size, wanted.options, get_num_threads(), CHUNK_BYTES)
            if mapped is not None:
                return mapped
        text = start + file.read()
    if not encoding.startswith("utf-8"):
        text = text.decode(encoding, "surrogatepass").encode("utf-8", "surrogatepass")
    return parse_text(text, wanted)


def _is_large_json(source: Any) -> bool:
    if not (isinstance(source, str | os.PathLike) and str(os.fspath(source)).lower().endswith(".json")):
        return False
    try:
        return storage.is_local(source) and storage.stamp(source).size >= LEAST_BYTES_AHEAD
    except (InputError, OSError, ValueError):
        return False
