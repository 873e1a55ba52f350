"""Add the rows of an Arrow table to a `Document` a column at a time, where they are all regular."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from toolkit.annotations.formats.shards.document import AS_IN_COCO, CLASS_KEYS, OBJECT_LISTS, Document

_TEXT = pa.large_string()


def add_columns(document: Document, names: Sequence[str], batch: pa.RecordBatch) -> bool:
    """Whether the rows were added. If not, they are for `add_sample`, which also says what is wrong."""
    key = next(key for key in OBJECT_LISTS if key in batch.schema.names)
    others = batch.select([name for name in batch.schema.names if name not in OBJECT_LISTS])
    try:
        counts, fields = _fields(batch[key])
        texts = {name: _json(fields[name]) for name in (*AS_IN_COCO, "bbox") if name in fields}
        if "rle" in fields:
            rles, polygons = fields["rle"].cast(_TEXT).fill_null(""), texts.get("segmentation", _text("[]"))
            for rle in filter(None, rles.to_pylist()):
                json.loads(rle)
            texts["segmentation"] = pc.if_else(pc.equal(rles, ""), polygons, rles)
        _require((pc.list_value_length(fields["bbox"]).to_numpy() == 4).all())
        boxes = fields["bbox"].flatten().to_numpy()
        areas = fields["area"].to_numpy() if "area" in fields else np.zeros(counts.sum())
        ids = np.arange(len(areas)) + len(document.areas) + 1
        if "id" in fields and "objects" not in document.numbered:
            _require(pa.types.is_integer(fields["id"].type) and not fields["id"].null_count)
            ids = fields["id"].to_numpy()
        labels = fields[next((key for key in CLASS_KEYS if key in fields), CLASS_KEYS[0])].dictionary_encode()
        numbers = np.array([*map(document.class_number, labels.dictionary.to_pylist())], np.int64)
        texts |= {"id": _json(pa.array(ids)), "category_id": _json(pa.array(numbers).take(labels.indices))}
        for side in {"height", "width", "toolkit_version"} & {*others.schema.names}:
            _require(pa.types.is_integer(others[side].type))
    except (ValueError, KeyError, TypeError, RecursionError, pa.ArrowException):
        return False
    samples = others.to_pylist() if others.num_columns else [{}] * len(names)
    for name, sample, count in zip(names, samples, counts.tolist(), strict=True):
        document.add_image(name, sample, count)
    image_ids = pa.array(map(json.dumps, document.image_ids[-len(names) :]), _TEXT)
    texts["image_id"] = image_ids.take(np.repeat(np.arange(len(names)), counts))
    parts = [part for name, text in texts.items() for part in (f',"{name}":', text)]
    records = _joined("{" + parts[0][1:], *parts[1:], "}")
    whole = pc.binary_join(pa.LargeListArray.from_arrays([0, len(records)], records), _text(","))
    document.add_objects(whole[0].as_buffer(), boxes, areas, ids)
    return True


def _fields(objects: pa.Array) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """The number of objects in each row, and each field with a value for each object."""
    _require(not objects.null_count)
    if _is_list(objects):
        flat = objects.flatten()
        _require(pa.types.is_struct(flat.type))
        return _lengths(objects), {
            field.name: part for field, part in zip(flat.type, flat.flatten(), strict=True)
        }
    _require(pa.types.is_struct(objects.type))
    parts = zip(objects.type, objects.flatten(), strict=True)
    lists = {field.name: part for field, part in parts if _is_list(part)}
    counts = _lengths(lists["bbox"])
    _require(all(np.array_equal(_lengths(part), counts) for part in lists.values()))
    return counts, {name: part.flatten() for name, part in lists.items()}


def _json(values: pa.Array) -> pa.Array:
    """The text of each finite number, truth value or list of them."""
    _require(not values.null_count)
    if _is_list(values):
        lists = pa.LargeListArray.from_arrays(
            np.append(0, _lengths(values).cumsum()), _json(values.flatten())
        )
        return _joined("[", pc.binary_join(lists, _text(",")), "]")
    if pa.types.is_floating(values.type):
        values = values.cast(pa.float64())
        _require(np.isfinite(values.to_numpy()).all())
    else:
        _require(pa.types.is_integer(values.type) or pa.types.is_boolean(values.type) or not len(values))
    return values.cast(_TEXT)


def _is_list(values: pa.Array) -> bool:
    return isinstance(values.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _lengths(lists: pa.Array) -> np.ndarray:
    return pc.list_value_length(lists).to_numpy()


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)


def _joined(*parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*(_text(p) if isinstance(p, str) else p for p in parts), _text(""))


def _require(is_regular: Any) -> None:
    if not is_regular:
        raise ValueError
