"""Samples as the text of a COCO file, for the native reader. No Python object is kept for an annotation."""

import io
import json
import unicodedata
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from toolkit.annotations.ids import normalize_id
from toolkit.utils.errors import InputError

FORMAT_VERSION = 1
OBJECT_LISTS = ("objects", "annotations")
CLASS_KEYS = ("category", "category_id", "categories", "label", "labels")
AS_IN_COCO = ("area", "iscrowd", "ignore", "segmentation", "keypoints")

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Document:
    """Images and objects are added in turn. The arrays hold what proves the form of the boxes.

    Args:
        classes: without them, each is called as the samples call it, be that a number.
        numbered: which of "images" and "objects" get their number as their id, whatever they state.
    """

    def __init__(self, classes: Sequence[str] | None, numbered: Sequence[str] = ()) -> None:
        self.classes, self.numbered = classes, numbered
        self._numbers = {_composed(name): number for number, name in enumerate(classes or ())}
        self.names: list[str] = []
        self.image_ids: list[int | str] = []
        self.forms: set[Any] = set()
        self.sizes, self.counts, self.object_keys = array("q"), array("q"), array("q")
        self.boxes, self.areas = array("d"), array("d")
        self._text = io.BytesIO()
        self._text.write(b'{"annotations":[')

    def add_image(self, name: str, sample: Mapping[str, Any], count: int) -> None:
        """An image that has `count` objects."""
        if (sample.get("toolkit_version") or 0) > FORMAT_VERSION:
            raise InputError(f"{name} is in a shard of a later release. Upgrade toolkit.")
        size = array("q", [int(sample.get(side) or 0) for side in ("height", "width")])
        self.forms.add(str(sample.get("bbox_format") or "").strip().lower() or None)
        self.image_ids.append(self._id("images", sample.get("image_id"), len(self.names)))
        self.names.append(name)
        self.sizes.extend(size)
        self.counts.append(count)

    def add_sample(self, name: str, sample: Mapping[str, Any]) -> None:
        """An image and its objects. One that raises an error is not added."""
        records = [self._record(found, row) for row, found in enumerate(_objects(sample), len(self.areas))]
        self.add_image(name, sample, len(records))
        for record in records:
            record["image_id"] = self.image_ids[-1]
        self.add_objects(
            _encode(records)[1:-1].encode(),
            [value for record in records for value in record["bbox"][:4]],
            [area if isinstance(area := record.get("area"), int | float) else 0 for record in records],
            [hash(normalize_id(record["id"])) for record in records],
        )

    def add_objects(self, text: Any, boxes: Any, areas: Any, keys: Any) -> None:
        """COCO's records of the last images' objects, between commas. Equal ids have equal `keys`."""
        if len(keys):
            self._text.writelines((b"," if self.areas else b"", text))
        for column, values in ((self.boxes, boxes), (self.areas, areas), (self.object_keys, keys)):
            column.frombytes(np.asarray(values, column.typecode).tobytes())

    def class_number(self, label: Any) -> int:
        label = _composed(label) if isinstance(label, str) else _whole(label)
        if not isinstance(label, str | int):
            raise ValueError(f"{label!r} is no class")
        if self.classes is None:
            return self._numbers.setdefault(str(label), len(self._numbers))
        if isinstance(label, str) and label not in self._numbers:
            raise ValueError(f"the class {label!r} is not in the list of classes")
        return self._numbers[label] if isinstance(label, str) else label

    def repeating(self) -> list[str]:
        """Which of "images" and "objects" have an id twice."""
        keys = np.sort(self.object_keys)
        repeats = {
            "images": len({*map(normalize_id, self.image_ids)}) < len(self.names),
            "objects": (keys[1:] == keys[:-1]).any(),
        }
        return [kind for kind, does in repeats.items() if does]

    def finish(self) -> bytes:
        """The whole text."""
        names = self.classes or self._numbers
        categories = [{"id": number, "name": name} for number, name in enumerate(names)]
        self._text.write(b'],"categories":%b,"images":[' % _encode(categories).encode())
        for row, (key, name) in enumerate(zip(self.image_ids, self.names, strict=True)):
            height, width = self.sizes[2 * row : 2 * row + 2]
            image = {"id": key, "file_name": name, "height": height, "width": width}
            self._text.writelines((b"," if row else b"", _encode(image).encode()))
        self._text.write(b"]}")
        return self._text.getvalue()

    def _id(self, kind: str, stated: Any, row: int) -> int | str:
        is_id = isinstance(stated := _whole(stated), str) or (
            isinstance(stated, int) and abs(stated) < 1 << 62
        )
        return stated if is_id and kind not in self.numbered else row + 1

    def _record(self, found: Mapping[str, Any], row: int) -> dict[str, Any]:
        record = {key: found[key] for key in AS_IN_COCO if found.get(key) is not None}
        label = found[next((key for key in CLASS_KEYS if key in found), CLASS_KEYS[0])]
        record["category_id"] = self.class_number(label)
        if found.get("rle"):
            record["segmentation"] = json.loads(found["rle"])
        if len(box := [*map(float, found["bbox"])]) not in (4, 5):
            raise ValueError(f"a box has {len(box)} numbers")
        return record | {"bbox": box, "id": self._id("objects", found.get("id"), row)}


def _whole(value: Any) -> Any:
    """Tables with a gap in a column hold 7 as 7.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _objects(sample: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """They are a list of objects, or a list for each of their fields."""
    listed = sample[next((key for key in OBJECT_LISTS if key in sample), OBJECT_LISTS[0])] or []
    if not isinstance(listed, Mapping):
        return listed
    columns = {key: values for key, values in listed.items() if isinstance(values, list)}
    if len({*map(len, columns.values())}) > 1:
        raise ValueError("the lists of its objects differ in length")
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
