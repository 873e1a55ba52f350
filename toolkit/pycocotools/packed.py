"""A file that has been read into columns, and whose dicts nobody has asked for yet."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.formats.coco.records import CHUNK_BYTES, NO_KEY, Document, Records
from toolkit.io import storage
from toolkit.pycocotools.errors import BrokenJsonError
from toolkit.utils.collector import collector_paused
from toolkit.utils.threads import get_num_threads

# The reader's flags that leave no doubt of what the dicts would hold.
_HARMLESS = ("derived_box", "derived_area", "listed_negative", "listed_not_exhaustive")


class PackedFile:
    """It keeps the file's bytes, since the file may be gone or rewritten when its dicts are wanted.

    Attributes:
        regular: whether the columns can stand in for the dicts. If not, only `load` is of use.
    """

    def __init__(self, path: storage.StrPath, *, results: bool) -> None:
        self.name, self.results = str(path), results
        self._text = storage.read_bytes(path)
        # Results hold only the shapes that they are scored by. Ground truth is often scored by its boxes.
        self._fields = {"masks", "keypoints"} if results else set()
        try:
            self._document = self._parse()
        except ValueError:
            self.regular = False
        else:
            self.regular = self._is_regular()

    def __deepcopy__(self, memo: dict[int, Any]) -> "PackedFile":
        return self

    def load(self) -> Any:
        """The parsed JSON."""
        try:
            with collector_paused():
                return json.loads(self._text)
        except json.JSONDecodeError as error:
            raise BrokenJsonError(f"{self.name} is not JSON. {error.msg}", error.doc, error.pos) from None

    def records(self, key: str, fields: Collection[str] = ()) -> Records:
        """The "images", "categories" or "annotations", with at least `fields`."""
        if not self._fields.issuperset(fields):
            self._fields = self._fields.union(fields)
            self._document = self._parse()
        return Records.of(self._document, key, "prediction" if self.results else "annotation")

    def ids(self, key: str) -> list[int]:
        """The ids of the "images" or "categories", in the order of the file."""
        return self.records(key).keys("id").tolist()

    def _parse(self) -> Document:
        options = _C.json.Options(
            self.results, "masks" in self._fields, "keypoints" in self._fields, False, not self.results
        )
        return _C.json.read_bytes(self._text, options, get_num_threads(), CHUNK_BYTES)

    def _is_regular(self) -> bool:
        document = self._document
        if document["not_lists"] or document["is_list"] != self.results:
            return False
        lists = images, categories, rows = [*map(self.records, ("images", "categories", "annotations"))]
        doubts = [flag for flag in _C.json.FLAGS if flag not in _HARMLESS]
        if any(len(each.flagged(*doubts)) for each in lists) or "segment_count" in rows or "rotated" in rows:
            return False
        ids = images.keys("id"), categories.keys("id"), rows.keys("image"), rows.keys("category")
        integers = all(np.min(each, initial=0) > NO_KEY + len(document["id_texts"]) for each in ids)
        return integers and (not self.results or len(rows.flagged("derived_box")) in (0, len(rows)))
