"""A file that has been read into columns, and whose dicts nobody has asked for yet."""

import json
import os
from collections.abc import Collection
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.formats.coco.records import FIELDS, NO_KEY, Document, Records, parse
from toolkit.io import storage
from toolkit.io.pipes import reading_once
from toolkit.pycocotools.errors import BrokenJsonError
from toolkit.utils.collector import collector_paused

# The reader's flags that leave no doubt of what the dicts would hold.
_HARMLESS = ("derived_box", "derived_area", "listed_negative", "listed_not_exhaustive")
# The columns of results that are scored boxes and nothing else.
_OF_BOXES = {"rows", "segments", "flags", "image", "category", "box", "score", "area", "id", "iscrowd"}


class PackedFile:
    """It keeps the file's bytes, since the file may be gone or rewritten when its dicts are wanted.

    Results that are only scored boxes need no bytes, since their columns say everything.

    Attributes:
        regular: whether the columns can stand in for the dicts. If not, only `load` is of use.
    """

    @reading_once()
    def __init__(self, path: storage.StrPath, *, results: bool) -> None:
        self.name, self.results = os.fspath(path), results
        # Results hold only the shapes that they are scored by. Ground truth is often scored by its boxes.
        self._fields = set(FIELDS if results else ())
        self._text = b"" if results and storage.is_local(path) else storage.read_bytes(path)
        try:
            self._document = self._parse()
            self.regular = self._is_regular()
        except ValueError:
            self.regular = False
        if not (self._text or (self.regular and self._has_only_boxes())):
            self._text = storage.read_bytes(path)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PackedFile":
        return self

    def load(self) -> Any:
        """The parsed JSON."""
        try:
            with collector_paused():
                return self._boxes() if self.regular and not self._text else json.loads(self._text)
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
        source = self._text or self.name
        return parse(source, self.name, self._fields, results=self.results, recorded_areas=not self.results)

    def _has_only_boxes(self) -> bool:
        """Whole numbers do not count, since a program may rely on their being ints."""
        rows = self.records("annotations")
        return _OF_BOXES.issuperset(rows.columns) and bool(
            (rows.column("box", np.float64, 4)[:1000] % 1).any()
        )

    def _boxes(self) -> list[dict[str, Any]]:
        rows = self.records("annotations")
        shapes = rows.column("box", np.float64, 4), rows.column("score", np.float64)
        columns = (column.tolist() for column in (rows.keys("image"), rows.keys("category"), *shapes))
        return [
            {"image_id": image, "category_id": category, "bbox": box, "score": score}
            for image, category, box, score in zip(*columns, strict=True)
        ]

    def _is_regular(self) -> bool:
        document = self._document
        if document["is_list"] != self.results:
            return False
        lists = images, categories, rows = [*map(self.records, ("images", "categories", "annotations"))]
        doubts = [flag for flag in _C.json.FLAGS if flag not in _HARMLESS]
        if any(len(each.flagged(*doubts)) for each in lists) or "segment_count" in rows or "rotated" in rows:
            return False
        ids = images.keys("id"), categories.keys("id"), rows.keys("image"), rows.keys("category")
        integers = all(np.min(each, initial=0) > NO_KEY + len(document["id_texts"]) for each in ids)
        return integers and (not self.results or len(rows.flagged("derived_box")) in (0, len(rows)))
