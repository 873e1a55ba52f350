"""Facts about all records of a dataset at once: from columns where a table backs it, else from its dicts."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from toolkit.data.records.record_list import Record, RecordList

if TYPE_CHECKING:
    from toolkit.annotations.table import AnnotationTable
    from toolkit.data.records.table_dataset import TableDataset

# The values of `orientations`.
UNKNOWN, LANDSCAPE, UPRIGHT = range(3)


def _per_image(
    records: Sequence[Any],
    of_table: Callable[["TableDataset"], np.ndarray],
    of_record: Callable[[Any], int],
) -> np.ndarray:
    """(N,) int64 with one value for each record, given how to compute them from either form."""
    if not isinstance(records, RecordList):
        return np.fromiter(map(of_record, records), np.int64)
    values = np.empty(len(records), np.int64)
    tables, built = records.split()
    for dataset, positions, rows in tables:
        values[positions] = of_table(dataset)[rows]
    values[built] = [*map(of_record, records.take(built))]
    return values


def _orientation(record: Any) -> int:
    try:
        return LANDSCAPE if record.get("width") > record.get("height") else UPRIGHT
    except (AttributeError, TypeError):
        return UNKNOWN


def orientations(records: Sequence[Any]) -> np.ndarray:
    """(N,) uint8: LANDSCAPE for a record wider than high, UPRIGHT for another, UNKNOWN without a size."""

    def of_table(dataset: "TableDataset") -> np.ndarray:
        widths, heights = dataset.table.images.widths, dataset.table.images.heights
        known = np.where(widths > heights, np.uint8(LANDSCAPE), np.uint8(UPRIGHT))
        return np.where(np.minimum(widths, heights) > 0, known, np.uint8(UNKNOWN))

    return _per_image(records, of_table, _orientation).astype(np.uint8)


def _annotations(record: Record) -> Sequence[Record]:
    return record.get("annotations", ())


def have_objects(records: Sequence[Record]) -> np.ndarray:
    """(N,) bool: whether each record has an annotation that is not a crowd."""

    def of_table(dataset: "TableDataset") -> np.ndarray:
        annotations = dataset.table.annotations
        crowds = np.bincount(annotations.image[annotations.tally.crowds], minlength=len(dataset))
        return (dataset.table.by_image.lengths - crowds) * (dataset.objects_key == "annotations")

    def of_record(record: Record) -> bool:
        return any(not annotation.get("iscrowd") for annotation in _annotations(record))

    return _per_image(records, of_table, of_record) > 0


def keypoint_counts(records: Sequence[Record]) -> np.ndarray:
    """(N,) int64: each record's labelled keypoints."""

    def of_table(dataset: "TableDataset") -> np.ndarray:
        annotations = dataset.table.annotations
        if (keypoints := annotations.keypoints) is None:
            return np.zeros(len(dataset), np.int64)
        image_of_point = np.repeat(annotations.image, keypoints.lengths // 3)
        return np.bincount(image_of_point[keypoints.values[2::3] > 0], minlength=len(dataset))

    def of_record(record: Record) -> int:
        return sum(v > 0 for a in _annotations(record) for v in a.get("keypoints", ())[2::3])

    return _per_image(records, of_table, of_record)


def objects(records: Sequence[Record], *, crowds: bool) -> tuple[np.ndarray, np.ndarray]:
    """Two (M,) int64 arrays with an entry for each annotation: its record's position, its "category_id"."""
    owners, classes = [], []
    built = np.arange(len(records))
    if isinstance(records, RecordList):
        tables, built = records.split()
        records = records.take(built)
        for dataset, positions, rows in tables:
            if dataset.objects_key == "annotations":
                annotations, members = dataset.table.annotations, dataset.table.by_image.take(rows)
                counted = slice(None) if crowds else ~annotations.iscrowd[members.values]
                owners.append(np.repeat(positions, members.lengths)[counted])
                classes.append(dataset.class_ids[annotations.category[members.values[counted]]])
    found = [[a["category_id"] for a in _annotations(r) if crowds or not a.get("iscrowd")] for r in records]
    owners.append(np.repeat(built, [len(ids) for ids in found]))
    classes.append(np.array([class_id for ids in found for class_id in ids], np.int64))
    return np.concatenate(owners), np.concatenate(classes)


def class_counts(records: Sequence[Record]) -> Counter[int]:
    """How many annotations that are not crowds have each "category_id"."""
    total: Counter[int] = Counter()
    if isinstance(records, RecordList):
        tables, built = records.split()
        records = records.take(built)
        for dataset, _, rows in tables:
            if dataset.objects_key == "annotations":
                counts = _category_counts(dataset.table, rows).tolist()
                for class_id, count in zip(dataset.class_ids.tolist(), counts, strict=True):
                    total[class_id] += count
    total.update(objects(records, crowds=False)[1].tolist())
    return +total


def _category_counts(table: "AnnotationTable", image_rows: np.ndarray) -> np.ndarray:
    """Nearly every image is usually there once, so the whole table's counts are corrected for the others."""
    annotations, size = table.annotations, len(table.categories)
    times, crowds = np.bincount(image_rows, minlength=len(table.images)), annotations.tally.crowds
    others = table.by_image.take(np.flatnonzero(times != 1)).values
    added = np.bincount(annotations.category[others], times[annotations.image[others]] - 1, size)
    removed = np.bincount(annotations.category[crowds], times[annotations.image[crowds]], size)
    return table.category_counts + (added - removed).astype(np.int64)


def categories_by_image(records: Sequence[Record]) -> tuple[np.ndarray, np.ndarray]:
    """The distinct pairs of a record's position and a category in it, with the categories numbered from 0."""
    owners, classes = objects(records, crowds=True)
    known = _distinct(classes)
    pairs = _distinct(owners * len(known) + np.searchsorted(known, classes))
    return np.divmod(pairs, max(len(known), 1))


def _distinct(values: np.ndarray) -> np.ndarray:
    # np.unique hashes, which is many times slower than sorting when most values are distinct.
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) > 0]
