"""Parse a file of results in a thread while its ground truth is read, much of which uses only one core."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from threading import Thread
from typing import Any

from toolkit.annotations.formats.coco.records import Document, is_path, parse
from toolkit.io import storage
from toolkit.utils.errors import InputError
from toolkit.utils.threads import get_num_threads

# A smaller file is parsed in about the time that a thread takes to start.
LEAST_BYTES = 1 << 20


class _Parser(Thread):
    def __init__(self, path: str, fields: Collection[str]) -> None:
        super().__init__()
        self.path, self.fields = path, {*fields}
        self.document: Document | None = None

    def run(self) -> None:
        # The file is then parsed again in its turn, so errors keep their order.
        with suppress(Exception):
            self.document = parse(self.path, self.path, self.fields, results=True)

    def take(self, fields: Collection[str]) -> Document | None:
        """The document, if it has these `fields`. It is given once, since readers change it."""
        self.join()
        document, self.document = self.document, None
        return document if self.fields == {*fields} else None


_parser: ContextVar[_Parser | None] = ContextVar("parser", default=None)


@contextmanager
def parsing_ahead(source: Any, fields: Collection[str]) -> Iterator[None]:
    """A block in which `parse_results` has a start on `source`, if that is a large local JSON file."""
    if _parser.get() is not None or get_num_threads() == 1 or not _is_large_json(source):
        yield
        return
    parser = _Parser(os.fspath(source), fields)
    parser.start()
    token = _parser.set(parser)
    try:
        yield
    finally:
        _parser.reset(token)
        parser.join()


def parse_results(source: Any, name: str, fields: Collection[str]) -> Document:
    """What `parse` makes of results."""
    parser = _parser.get()
    if parser and is_path(source) and parser.path == os.fspath(source) and (document := parser.take(fields)):
        return document
    return parse(source, name, fields, results=True)


def _is_large_json(source: Any) -> bool:
    if not (is_path(source) and str(os.fspath(source)).lower().endswith(".json")):
        return False
    try:
        return storage.is_local(source) and storage.stamp(source).size >= LEAST_BYTES
    except (InputError, OSError, ValueError):
        return False
