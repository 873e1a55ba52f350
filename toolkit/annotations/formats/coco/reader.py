"""Read COCO, LVIS and COCO panoptic JSON into an annotation table.

A file may be anything that `json.loads` accepts as bytes, nested at most `MAX_DEPTH` deep. Parsed JSON
follows the same rules, and may also hold tuples, bytes, NumPy values and tensors. That makes `read_coco` the
way to build a table from plain dicts.
"""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations import rle
from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.coco import lists as coco_lists
from toolkit.annotations.formats.coco.coordinates import (
    CORNERS,
    FRACTIONS,
    are_corners,
    are_fractions,
    boxes_fit_polygons,
    scale_to_pixels,
)
from toolkit.annotations.formats.coco.records import FIELDS, NO_KEY, Document, Records, is_path, parse
from toolkit.annotations.problems import Problem, Reporter, check_hint
from toolkit.annotations.repairs import repair_geometry, stray_polygons
from toolkit.annotations.table import Annotations, AnnotationTable, Images
from toolkit.io.pipes import reading_once
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

MAX_DEPTH = _C.json.MAX_DEPTH

SCALED = "annotations with normalised coordinates were scaled to pixels"
_CHOOSE_BOXES = (
    "Or say what they are with --option boxes=xyxy or boxes=xywh, "
    'which is options={"boxes": "xyxy"} for read_dataset and register_dataset.'
)


@reading_once()
def read_coco(
    source: StrPath | bytes | Mapping[str, Any],
    *,
    image_root: StrPath | None = None,
    fields: Collection[str] = FIELDS,
    name: str | None = None,
    problems: list[Problem] | None = None,
    boxes: str | None = None,
    crowds: str | None = None,
) -> AnnotationTable:
    """Read ground truth from a file or from parsed JSON.

    Args:
        fields: which of "masks", "keypoints" and "extras" to read. Leaving one out saves time and memory,
            and changes no other column.
        name: what messages call the source. By default its path.
        problems: a list to add every error and warning about the records to, in place of raising the first
            error. Records that cannot be used are then left out. A source that is not COCO JSON still raises.
        boxes: "xyxy" if each "bbox" is two corners. Boxes that look so are refused, unless this is "xywh".
        crowds: "objects" reads those with "iscrowd" as ordinary objects.

    Raises:
        InputError: naming the source, the record and the remedy.
    """
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "the ground truth")
    document = parse(source, name, fields, results=False)
    _require_ground_truth(document, name)
    listed = Records.of(document, "annotations", "annotation")
    if len(placeholders := _placeholder_areas(listed, Records.of(document, "images", "image"))):
        measured = parse(source, name, (), results=False, recorded_areas=False)["annotations"]["area"]
        listed.columns["area"][placeholders] = measured[placeholders]
    if boxes == "xyxy":
        _subtract_corners(listed)
    reporter = Reporter(name, problems, check_hint(str(source)) if is_path(source) else "")
    earlier_problems = len(problems or ())
    if count := len(placeholders):
        note = "placeholder areas were measured from the masks or boxes"
        reporter.repaired("placeholder-area", note, count, [""], f"{count} {note}.")

    objects = objects_of(listed)
    if crowds == "objects":
        objects.columns.pop("iscrowd", None)
    categories = coco_lists.read_categories(Records.of(document, "categories", "category"), objects, reporter)
    images = coco_lists.read_images(Records.of(document, "images", "image"), categories, reporter)
    images, image, sound = locate(listed, objects, images, "", reporter)
    category = coco_lists.rows_named(objects, "category", categories, sound, "", reporter)
    annotations = coco_lists.read_annotations(objects, image, category, sound, reporter)
    images = coco_lists.check_mask_sizes(objects, annotations, sound, images, reporter)
    annotations = only(sound, replace(annotations, ids=coco_lists.annotation_ids(objects, reporter)))
    if objects is listed:
        for flag, what in (("derived_box", "a box"), ("derived_area", "an area")):
            reporter.repaired(flag, f"annotations without {what} were given one", len(objects.flagged(flag)))

    if are_fractions(annotations.boxes):
        if "masks" not in fields or "keypoints" not in fields:
            # Only the masks can show what the boxes mean.
            del (problems or [])[earlier_problems:]
            more = [*fields, "masks", "keypoints"]
            table = read_coco(
                source,
                image_root=image_root,
                fields=more,
                name=name,
                problems=problems,
                boxes=boxes,
                crowds=crowds,
            )
            polygons = table.annotations.polygons if "masks" in fields else None
            return replace(table, annotations=replace(table.annotations, polygons=polygons))
        annotations = _in_pixels(annotations, images, reporter)
        measure_polygons(annotations, images)
    elif annotations.polygons is not None and are_fractions(annotations.polygons.parts.values):
        reporter.error("normalised", "", f"in its polygons, {FRACTIONS}")
    if boxes is None and are_corners(annotations, images):
        as_corners = read_coco(source, fields=["masks"], name=name, problems=[], boxes="xyxy").annotations
        if len(stray_polygons(as_corners)) < len(as_corners) / 4:
            reporter.error("corner-boxes", "", f"{CORNERS} {_CHOOSE_BOXES}")

    extras = json.loads(b"{%s}" % document["extras"])
    root = None if image_root is None else os.fspath(image_root)
    table = AnnotationTable(images, categories, annotations, name, root, extras, reporter.notes)
    return repair_geometry(table, problems)


def _require_ground_truth(parts: Document, name: str) -> None:
    if parts["images"] is not None:
        return
    if parts["is_list"] and ("image" in parts["annotations"] or not parts["annotations"]["rows"]):
        raise InputError(
            f"{name}: this is a list, like a file of predictions, and not ground truth, which is an "
            'object with "images" and "annotations". Give the ground truth first, then the predictions.'
        )
    looks = " It may be a file of predictions." if parts["annotations"] and not parts["is_list"] else ""
    raise InputError(f'{name}: this is not COCO ground truth, since it has no list of "images".{looks}')


def _unflagged(listed: Records, flag: str) -> np.ndarray:
    return np.delete(np.arange(len(listed)), listed.flagged(flag))


def _placeholder_areas(listed: Records, images: Records) -> np.ndarray:
    """The rows whose area is not their object's: 0, a fraction of the image, a constant or the image's."""
    if "area" not in listed or "segment_count" in listed:
        return np.empty(0, np.int64)
    areas, boxes = listed.columns["area"], listed.column("box", np.float64, 4)
    if not len(rows := _unflagged(listed, "derived_area")):
        return rows
    areas, room = areas[rows], abs(boxes[:, 2] * boxes[:, 3])[rows]
    too_large = areas > 2 * room + 100
    if areas.min() < areas.max():
        all_wrong = too_large.all()
    elif room.min() < room.max():
        all_wrong = too_large.any() or areas[0] < room.max() / 10
    else:
        all_wrong = areas[0] < room[0] / 100
    # Boxes that are normalised, or blank, say nothing of the areas.
    all_wrong = all_wrong and room.max() > 2
    if all_wrong or areas.max() < 1:
        return rows
    # In LVIS an area of 0 takes an object out of scoring.
    return rows[:0] if len(images.flagged("listed_negative")) else rows[(areas < 1) & (room >= 100)]


def _subtract_corners(listed: Records) -> None:
    """Make each recorded x1, y1, x2, y2 an x, y, width, height. No area stays larger than its box."""
    boxes, areas = listed.column("box", np.float64, 4), listed.column("area", np.float64)
    rows = _unflagged(listed, "derived_box")
    boxes[rows, 2:] -= boxes[rows, :2]
    areas[rows] = np.minimum(areas[rows], abs(boxes[rows, 2:].prod(axis=1)))


def objects_of(listed: Records) -> Records:
    """`listed`, or the segments of a panoptic file. Their ids repeat, so they are named with their image."""
    if "segment_count" not in listed:
        return listed
    columns = listed.columns["segments"]
    columns["image"] = np.repeat(listed.keys("image"), np.maximum(listed.columns["segment_count"], 0))
    return Records("segment", columns, listed.id_texts)


def locate(
    listed: Records, objects: Records, images: Images, where: str, reporter: Reporter
) -> tuple[Images, np.ndarray, np.ndarray]:
    """The images, with any label maps; the image row of each of `objects`; and whether each is sound."""
    sound = coco_lists.report_faults(listed, reporter)
    image = coco_lists.rows_named(listed, "image", images, sound, where, reporter)
    if objects is listed:
        return images, image, sound
    counts = listed.columns["segment_count"]
    repeated = coco_lists.first_rows(image) != np.arange(len(image))
    for row in np.flatnonzero(sound & ((counts < 0) | repeated)):
        sound[row] = False
        if counts[row] < 0:
            reporter.error("no-segments", listed.name(row), 'has no "segments_info", unlike the others.')
        else:
            predicate = f"describes image {images.ids[image[row]]} again. Keep one record for each image."
            reporter.error("repeated-label-map", listed.name(row), predicate)
    label_maps, names = [""] * len(images), listed.strings("name")
    for row, name in compress(zip(image.tolist(), names, strict=True), sound.tolist()):
        label_maps[row] = name.replace("\\", "/")
    counts = np.maximum(counts, 0)
    sound = np.repeat(sound, counts) & coco_lists.report_faults(objects, reporter)
    for row in np.flatnonzero(sound & (objects.keys("id") == NO_KEY)):
        sound[row] = False
        reporter.error("no-id", objects.name(row), 'has no "id". Add the one that it has in the PNG file.')
    return replace(images, label_maps=Strings.from_rows(label_maps)), np.repeat(image, counts), sound


def only(sound: np.ndarray, annotations: Annotations) -> Annotations:
    return annotations if sound.all() else annotations.take(sound)


def _in_pixels(annotations: Annotations, images: Images, reporter: Reporter) -> Annotations:
    scaled = scale_to_pixels(annotations, images) if boxes_fit_polygons(annotations) else None
    if scaled is None:
        reporter.error("normalised", "", FRACTIONS)
        return annotations
    reporter.repaired(
        "normalised", SCALED, len(scaled), [""], "the coordinates are normalised, and are scaled."
    )
    return scaled


def measure_polygons(found: Annotations, images: Images) -> None:
    """Give polygons the area in pixels that the same masks would have as RLEs."""
    if found.polygons is not None:
        sizes = np.column_stack([images.heights, images.widths])[found.image]
        rows = np.flatnonzero((np.diff(found.polygons.offsets) > 0) & sizes.all(axis=1))
        found.areas[rows] = rle.encode_polygons(found.polygons.take(rows), sizes[rows])[1]
