"""COCO's lists of records as the native reader leaves them: in columns, with ids not yet matched up."""

import errno
import json
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from toolkit import _C
from toolkit.annotations.columns import Ragged, Row, Strings
from toolkit.annotations.ids import Id, id_column, normalize_id
from toolkit.annotations.table import Categories, Images
from toolkit.io.json_records import Wanted, parse_file, parse_text
from toolkit.utils.errors import InputError, unknown_name
from toolkit.utils.threads import get_num_threads

FIELDS = ("masks", "keypoints", "extras")
NO_KEY = _C.json.NO_KEY


@dataclass(eq=False, repr=False)
class Records:
    """One list of a document. An id is held as an int64 key: itself, NO_KEY, or a place in `id_texts`.

    Those are normalised, and `id_spellings` has them as they were written.
    """

    noun: str
    columns: dict[str, Any]
    id_texts: list[Id]
    id_spellings: Sequence[bytes] = ()

    @classmethod
    def of(cls, document: "Document", key: str, noun: str) -> "Records":
        columns = document[key] or {"rows": 0, "segments": None}
        return cls(noun, columns, document["id_texts"], document.get("id_spellings", ()))

    def __len__(self) -> int:
        return self.columns["rows"]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def column(self, name: str, dtype: DTypeLike, *row_shape: int) -> np.ndarray:
        """A column, which is zeros if no record has it."""
        if name not in self.columns:
            return np.zeros((len(self), *row_shape), dtype)
        return self.columns[name].view(dtype).reshape(len(self), *row_shape)

    def ragged(self, name: str, dtype: DTypeLike) -> Ragged:
        if name not in self.columns:
            return Ragged(np.empty(0, dtype), np.zeros(len(self) + 1, np.int64))
        values, offsets = self.columns[name]
        return Ragged(values.view(dtype), offsets)

    def strings(self, name: str) -> Strings:
        return Strings(self.ragged(name, np.uint8))

    def keys(self, name: str) -> np.ndarray:
        return self.columns[name] if name in self.columns else np.full(len(self), NO_KEY)

    def flagged(self, *flags: str) -> np.ndarray:
        """The rows that the native reader gave any of `flags`."""
        if "flags" not in self.columns:
            return np.empty(0, np.int64)
        return (self.columns["flags"] & sum(map(_C.json.FLAGS.__getitem__, flags))).nonzero()[0]

    def id_of(self, key: int) -> Id:
        return self.ids(np.array([key])).item()

    def ids(self, keys: np.ndarray) -> np.ndarray:
        if not self.id_texts or keys.min(initial=0) > NO_KEY + len(self.id_texts):
            return keys
        texts, first = self.id_texts, NO_KEY + 1
        end = first + len(texts)
        return id_column([texts[key - first] if first <= key < end else key for key in keys.tolist()])

    def quoted_ids(self) -> Strings | None:
        """The text of each "id" that was written as a string, and "" for others. None if there is none."""
        if not len(rows := self.flagged("quoted_id")):
            return None
        texts, spelling_of = [b""] * len(self), dict(enumerate(self.id_spellings, NO_KEY + 1))
        for row, key in zip(rows.tolist(), self.keys("id")[rows].tolist(), strict=True):
            texts[row] = spelling_of.get(key, b"%d" % key)
        return Strings.from_rows(texts)

    def rows_in(self, listed: Images | Categories, keys: np.ndarray) -> np.ndarray:
        """The int32 rows that `keys` name, or -1."""
        known = listed.ids if listed.ids.dtype != object else keys[:0]
        rows = _C.json.find_rows(keys, known, get_num_threads())
        if rows.min(initial=0) < 0:
            rest = np.flatnonzero(rows < 0)
            distinct = np.unique(keys[rest])
            rows[rest] = listed.index.rows(self.ids(distinct))[_C.json.find_rows(keys[rest], distinct)]
        return rows

    def name(self, row: Row) -> str:
        """What messages call a record."""
        own, image = (self.columns[key][row] if key in self else NO_KEY for key in ("id", "image"))
        of_image = "" if image == NO_KEY else f" (image {self.id_of(image)!r})"
        if own == NO_KEY:
            return f"{self.noun} at index {row}{of_image}"
        return f"{self.noun} {self.id_of(own)!r}{of_image if self.noun == 'segment' else ''}"


Document = dict[str, Any]
"""What the native reader found. A file that is a bare list is its "annotations"."""


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def parse(
    source: Any, name: str, fields: Collection[str], *, results: bool, recorded_areas: bool = True
) -> Document:
    """Read a file, JSON in UTF-8 or parsed JSON, that messages call `name`."""
    for field in fields:
        if field not in FIELDS:
            raise unknown_name("field", field, FIELDS)
    wanted = Wanted.of(fields, results, recorded_areas)
    try:
        if is_path(source):
            parts = parse_file(os.fspath(source), wanted)
        elif isinstance(source, bytes):
            parts = parse_text(source, wanted)
        else:
            parts = _C.json.read_object(source, wanted.options, _plain, _dump)
    except OSError as error:
        remedy = "" if error.errno == errno.EBUSY else " Check the path."
        raise InputError(f"{name}: {error.strerror or error}.{remedy}") from error
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    if parts["not_lists"]:
        raise InputError(f'{name}: "{parts["not_lists"][0]}" is not a list of records, as it is in COCO.')
    parts["id_spellings"] = parts["id_texts"]
    parts["id_texts"] = [normalize_id(text.decode("utf-8", "surrogatepass")) for text in parts["id_texts"]]
    return parts


def _plain(value: Any) -> Any:
    """A value of one of JSON's own types, if there is one that stands for `value`."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) and not isinstance(value, bytes) else value


def _serialisable(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    plain = _plain(value)
    return str(value) if isinstance(plain, type(value)) else plain


_encode = json.JSONEncoder(default=_serialisable, skipkeys=True, separators=(",", ":")).encode


def _dump(key: Any, value: Any) -> str:
    return f"{_encode(str(key))}:{_encode(value)}"
