"""The rules that turn COCO's records into a table's images, categories and annotations.

When problems are collected and not raised, a record with an error is left out wherever it cannot be used.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Extras, Polygons, Ragged, Rles, Row, Strings, offsets_of
from toolkit.annotations.formats.coco.records import NO_KEY, Records
from toolkit.annotations.geometry import as_rotated_boxes
from toolkit.annotations.ids import id_array, id_order
from toolkit.annotations.problems import Reporter
from toolkit.annotations.repairs import turn_boxes
from toolkit.annotations.rle import MAX_PIXELS
from toolkit.annotations.table import Annotations, Categories, Images

# The native reader's flags that are errors.
_FAULTS = {
    "not_object": "is not a JSON object. Remove it.",
    "bad_id": 'has an "id" that is neither a number nor a string.',
    "bad_image_id": 'has an "image_id" that is neither a number nor a string.',
    "bad_category_id": 'has a "category_id" that is neither a number nor a string.',
    "bad_name": "has a name that is not a string.",
    "bad_height": 'has a "height" that is not a whole number of pixels. Correct it or leave it out.',
    "bad_width": 'has a "width" that is not a whole number of pixels. Correct it or leave it out.',
    "bad_negative": 'has "neg_category_ids" that are not a list of ids.',
    "bad_not_exhaustive": 'has "not_exhaustive_category_ids" that are not a list of ids.',
    "bad_box": 'has a "bbox" that is not four finite numbers (x, y, width, height), or five if rotated.',
    "bad_score": 'has a "score" that is not a finite number.',
    "bad_iscrowd": 'has an "iscrowd" that is not 0 or 1.',
    "bad_segmentation": 'has a "segmentation" that is neither polygons of finite numbers nor an RLE.',
    "bad_rle": 'has a malformed RLE. Its "counts" must add up to its "size", which is [height, width].',
    "huge_rle": f"has a mask larger than the limit of {MAX_PIXELS:,} pixels.",
    "bad_keypoints": 'has "keypoints" that are not finite numbers in threes (x, y, visibility).',
    "bad_segments": 'has a "segments_info" that is not a list.',
}
_DROPPED_PARTS = "polygon parts with under three points or an odd number of coordinates were dropped"


def report_faults(records: Records, reporter: Reporter) -> np.ndarray:
    """Report the values that the native reader refused. Returns a bool for each record: is it sound?"""
    sound = np.ones(len(records), bool)
    for row in records.flagged(*_FAULTS):
        sound[row] = False
        for flag, predicate in _FAULTS.items():
            if records.columns["flags"][row] & _C.json.FLAGS[flag]:
                reporter.error(flag.replace("_", "-"), records.name(row), predicate)
    return sound


def read_images(records: Records, categories: Categories, reporter: Reporter) -> Images:
    names = records.strings("name")
    names.data.values[names.data.values == ord("\\")] = ord("/")
    heights, widths = records.column("size", np.int32, 2).T.copy()
    images = Images(
        records.ids(records.keys("id")),
        names,
        heights,
        widths,
        negative=_listed_categories(records, "negative", categories, reporter),
        not_exhaustive=_listed_categories(records, "not_exhaustive", categories, reporter),
        extras=Extras(records.strings("extras")) if "extras" in records else None,
        quoted=records.quoted_ids(),
    )
    rows = _distinct(
        records, images.ids, lambda row: f"{names[row]!r} ({widths[row]}x{heights[row]})", reporter
    )
    return images if len(rows) == len(images) else images.take(rows)


def read_categories(records: Records, objects: Records, reporter: Reporter) -> Categories:
    """A file without categories has one class, unless `objects` name several."""
    if not len(records) and len(objects):
        keys = objects.keys("category")
        named = set(objects.ids(np.unique(keys[keys != NO_KEY])).tolist()) or {1}
        if len(named) == 1:
            reporter.repaired("no-categories", 'there are no categories, so the one class is "object"', 1)
            return Categories(id_array(named), Strings.from_rows(["object"]), Extras.from_rows([{}]))
    ids = records.ids(records.keys("id"))
    names = records.strings("name")
    if not names.data.lengths.all():
        names = Strings.from_rows(name or str(id_) for name, id_ in zip(names, ids.tolist(), strict=True))
    rows = _distinct(records, ids, lambda row: repr(names[row]), reporter)
    categories = Categories(ids, names, Extras(records.strings("extras")), quoted=records.quoted_ids())
    return categories.take(rows[id_order(ids[rows])])


def read_annotations(
    records: Records, image: np.ndarray, category: np.ndarray, sound: np.ndarray, reporter: Reporter
) -> Annotations:
    """The columns that objects, segments and predictions share. Records with errors stop being `sound`."""
    dropped = records.columns.get("dropped_parts")
    if dropped is not None:
        predicate = (
            "has a polygon part with under three points or an odd number of coordinates. It is dropped."
        )
        names = map(records.name, np.flatnonzero(dropped))
        reporter.repaired("short-polygon", _DROPPED_PARTS, dropped.sum(), names, predicate)
    for row in records.flagged("no_geometry"):
        if sound[row] and dropped is not None and dropped[row]:
            note = "annotations with nothing but such polygon parts were dropped"
            reporter.repaired(
                "no-geometry", note, 1, [records.name(row)], "has nothing else, and is dropped."
            )
        elif sound[row]:
            predicate = 'has no "bbox", "segmentation" or "keypoints". Give it one, or remove it.'
            reporter.error("no-geometry", records.name(row), predicate)
        sound[row] = False

    boxes = records.column("box", np.float64, 4)
    has_keypoints = "keypoints" in records
    annotations = Annotations(
        image,
        category,
        boxes,
        areas=records.column("area", np.float64),
        iscrowd=records.column("iscrowd", bool),
        ignore=records.column("ignore", bool) if "ignore" in records else None,
        polygons=_polygons(records),
        rles=Rles(records.strings("rle"), records.column("size", np.int32, 2)) if "rle" in records else None,
        keypoints=records.ragged("keypoints", np.float64) if has_keypoints else None,
        num_keypoints=records.column("num_keypoints", np.int32) if has_keypoints else None,
        rotated=_rotated(records, boxes),
        extras=Extras(records.strings("extras")) if "extras" in records else None,
    )
    if "rotation" not in records:
        return annotations
    rotation = records.column("rotation", np.float64)
    return turn_boxes(annotations, np.where(rotation == 0, np.nan, rotation), reporter)


def check_mask_sizes(
    records: Records, annotations: Annotations, sound: np.ndarray, images: Images, reporter: Reporter
) -> Images:
    """Report RLEs that are not the size of their image. Returns `images` with missing sizes filled in."""
    if annotations.rles is None or not len(images):
        return images
    image, (heights, widths) = annotations.image, annotations.rles.sizes.T
    has_rle = sound & (heights > 0)
    if not (images.heights.all() and images.widths.all()):
        rows = np.flatnonzero(has_rle & ((images.heights == 0) | (images.widths == 0))[image])
        rows = rows[np.unique(image[rows], return_index=True)[1]]
        images = replace(images, heights=images.heights.copy(), widths=images.widths.copy())
        images.heights[image[rows]], images.widths[image[rows]] = heights[rows], widths[rows]
    for row in np.flatnonzero(
        has_rle & ((heights != images.heights[image]) | (widths != images.widths[image]))
    ):
        sound[row], at = False, image[row]
        predicate = (
            f"has a mask of size [{heights[row]}, {widths[row]}], but the [height, width] of image "
            f"{images.ids[at]} is [{images.heights[at]}, {images.widths[at]}]. Encode it at the image's size."
        )
        reporter.error("mask-size", records.name(row), predicate)
    return images


def annotation_ids(records: Records, reporter: Reporter) -> np.ndarray:
    """The recorded ids, with new ones above them for records that have none."""
    missing = records.keys("id") == NO_KEY
    ids = records.ids(np.where(missing, 0, records.keys("id")))
    if count := int(missing.sum()):
        highest = ids.max() if ids.dtype != object else max(i for i in ids if isinstance(i, int))
        ids[missing] = range(highest + 1, highest + 1 + count)
        reporter.repaired("no-id", "annotations without an id were given one", count)
    return ids


def first_rows(ids: np.ndarray) -> np.ndarray:
    """For each row, the first that has the same id."""
    if ids.dtype != object:
        return _C.json.find_rows(ids, ids)
    first: dict[object, int] = {}
    return np.array([first.setdefault(id_, row) for row, id_ in enumerate(ids)], np.int32)


def _distinct(
    records: Records, ids: np.ndarray, describe: Callable[[Row], str], reporter: Reporter
) -> np.ndarray:
    """The rows that have an id, without repeats. Those of one id must have the same description."""
    sound = report_faults(records, reporter)
    has_id = records.keys("id") != NO_KEY
    for row in np.flatnonzero(sound & ~has_id):
        reporter.error(
            "no-id", records.name(row), 'has no "id". Add the one that annotations refer to it by.'
        )
    first = first_rows(ids)
    repeated = first != np.arange(len(ids))
    for row in np.flatnonzero(has_id & repeated):
        one, other = describe(first[row]), describe(row)
        if one == other:
            note = f"repeated {records.noun} records were merged"
            reporter.repaired(f"repeated-{records.noun}", note, 1, [records.name(row)], "is listed again.")
        else:
            predicate = f"is both {one} and {other}. Give each {records.noun} an id of its own."
            reporter.error(f"duplicate-{records.noun}-id", records.name(row), predicate)
    return np.flatnonzero(has_id & ~repeated)


def rows_named(
    records: Records,
    noun: str,
    listed: Images | Categories,
    sound: np.ndarray,
    where: str,
    reporter: Reporter,
) -> np.ndarray:
    """The row of the "image" or "category" that each record names. Those without stop being `sound`."""
    keys = records.keys(noun)
    rows = records.rows_in(listed, keys)
    if rows.min(initial=0) >= 0:
        return rows
    if noun == "category" and len(listed) == 1:
        rows[keys == NO_KEY] = 0
    for row in np.flatnonzero(sound & (rows < 0)):
        sound[row] = False
        if keys[row] == NO_KEY:
            several = f", and there are {len(listed)} to choose from" if len(listed) > 1 else ""
            reporter.error(f"no-{noun}", records.name(row), f'has no "{noun}_id"{several}. Add it.')
        else:
            key = "images" if noun == "image" else "categories"
            predicate = f'names {noun} {records.id_of(keys[row])!r}, which is not in "{key}"{where}.'
            reporter.error(f"missing-{noun}", records.name(row), predicate)
    return rows


def _listed_categories(
    records: Records, name: str, categories: Categories, reporter: Reporter
) -> Ragged | None:
    if not len(records.flagged(f"listed_{name}")):
        return None
    keys = records.ragged(name, np.int64)
    rows = records.rows_in(categories, keys.values)
    known = rows >= 0
    reporter.repaired("unknown-category", "unknown categories in images' lists were left out", (~known).sum())
    return Ragged(rows[known], offsets_of(known)[keys.offsets])


def _polygons(records: Records) -> Polygons | None:
    if "xy" not in records:
        return None
    lengths = records.ragged("part_lengths", np.int64)
    return Polygons(
        Ragged(records.ragged("xy", np.float64).values, offsets_of(lengths.values)), lengths.offsets
    )


def _rotated(records: Records, boxes: np.ndarray) -> np.ndarray | None:
    if "rotated" not in records:
        return None
    rotated = records.column("rotated", np.float64, 5)
    upright = np.isnan(rotated[:, 0])
    rotated[upright] = as_rotated_boxes(boxes[upright])
    return rotated
