"""Read COCO, LVIS and COCO panoptic JSON, and result files, into an annotation table.

A file may be anything that `json.loads` accepts as bytes, nested at most `MAX_DEPTH` deep. Parsed JSON
follows the same rules, and may also hold tuples, bytes, NumPy values and tensors. That makes `read_coco` the
way to build a table from plain dicts.
"""

import json
import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations import rle
from toolkit.annotations.columns import Strings
from toolkit.annotations.formats.coco import lists as coco_lists
from toolkit.annotations.formats.coco.coordinates import (
    are_corners,
    are_fractions,
    boxes_fit_polygons,
    match_as_corners,
    scale_to_pixels,
)
from toolkit.annotations.formats.coco.records import FIELDS, NO_KEY, Document, Records, is_path, parse
from toolkit.annotations.problems import Problem, Reporter
from toolkit.annotations.table import Annotations, AnnotationTable, Images
from toolkit.io.pipes import reading_once
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError

MAX_DEPTH = _C.json.MAX_DEPTH

_FRACTIONS = (
    "every coordinate is between 0 and 1, so they look normalised, but COCO's are pixels. Multiply them by "
    "each image's width and height, and write boxes as x, y, width, height."
)

_SCALED = "annotations with normalised coordinates were scaled to pixels"
_CORNERS = (
    "the boxes look like x1, y1, x2, y2: all fit that form, and many end outside their image otherwise. "
    "COCO's are x, y, width, height, so subtract the first two numbers from the last two."
)


@reading_once()
def read_coco(
    source: StrPath | Mapping[str, Any],
    *,
    image_root: StrPath | None = None,
    fields: Collection[str] = FIELDS,
    name: str | None = None,
    problems: list[Problem] | None = None,
) -> AnnotationTable:
    """Read ground truth from a file or from parsed JSON.

    Args:
        fields: which of "masks", "keypoints" and "extras" to read. Leaving one out saves time and memory,
            and changes no other column.
        name: what messages call the source. By default its path.
        problems: a list to add every error and warning about the records to, in place of raising the first
            error. Records that cannot be used are then left out. A source that is not COCO JSON still raises.

    Raises:
        InputError: naming the source, the record and the remedy.
    """
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "the ground truth")
    document = parse(source, name, fields, results=False)
    _require_ground_truth(document, name)
    if _areas_are_placeholders(Records.of(document, "annotations", "annotation")):
        document = parse(source, name, fields, results=False, recorded_areas=False)
    hint = (
        f"Run `toolkit check {shlex.quote(str(source))}` to list every such record."
        if is_path(source)
        else ""
    )
    reporter = Reporter(name, problems, hint)
    earlier_problems = len(problems or ())

    listed = Records.of(document, "annotations", "annotation")
    objects = _objects(listed)
    categories = coco_lists.read_categories(Records.of(document, "categories", "category"), objects, reporter)
    images = coco_lists.read_images(Records.of(document, "images", "image"), categories, reporter)
    images, image, sound = _locate(listed, objects, images, "", reporter)
    annotations = coco_lists.read_annotations(objects, image, sound, categories, "", reporter)
    images = coco_lists.check_mask_sizes(objects, annotations, sound, images, reporter)
    annotations = _only(sound, replace(annotations, ids=coco_lists.annotation_ids(objects, reporter)))
    if objects is listed:
        for flag, what in (("derived_box", "a box"), ("derived_area", "an area")):
            reporter.repaired(flag, f"annotations without {what} were given one", len(objects.flagged(flag)))

    if are_fractions(annotations.boxes):
        if "masks" not in fields or "keypoints" not in fields:
            # Only the masks can show what the boxes mean.
            del (problems or [])[earlier_problems:]
            more = [*fields, "masks", "keypoints"]
            table = read_coco(source, image_root=image_root, fields=more, name=name, problems=problems)
            polygons = table.annotations.polygons if "masks" in fields else None
            return replace(table, annotations=replace(table.annotations, polygons=polygons))
        annotations = _in_pixels(annotations, boxes_fit_polygons(annotations), images, reporter)
        _measure_polygons(annotations, images)
    elif annotations.polygons is not None and are_fractions(annotations.polygons.parts.values):
        reporter.error("normalised", "", f"in its polygons, {_FRACTIONS}")
    if problems is not None and are_corners(annotations, images):
        problems.append(Problem("warning", "corner-boxes", "", _CORNERS))

    extras = json.loads(b"{%s}" % document["extras"])
    root = None if image_root is None else os.fspath(image_root)
    return AnnotationTable(images, categories, annotations, name, root, extras, reporter.notes)


@reading_once()
def read_coco_results(
    source: StrPath | Sequence[Mapping[str, Any]] | Mapping[str, Any],
    ground_truth: AnnotationTable,
    *,
    fields: Collection[str] = FIELDS,
    name: str | None = None,
    problems: list[Problem] | None = None,
) -> AnnotationTable:
    """Read predictions for the images and categories of `ground_truth`. Other arguments are `read_coco`'s.

    The source is a list of results, or an object with that list as its "annotations". A prediction's area is
    that of its mask if "masks" is in `fields` or it has no box, and otherwise that of its box. Panoptic
    results have no scores, and their table's images have the predicted `label_maps`.
    """
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "the predictions")
    document = parse(source, name, fields, results=True)
    if document["annotations"] is None:
        raise InputError(
            f'{name}: predictions are a list of results, or an object with one as "annotations".'
        )
    reporter = Reporter(name, problems)
    where = f" of {ground_truth.source}. Check that both are for the same dataset and use the same ids"

    listed = Records.of(document, "annotations", "prediction")
    objects = _objects(listed)
    images, image, sound = _locate(listed, objects, ground_truth.images, where, reporter)
    unscored = objects.flagged("no_score")
    if 0 < len(unscored) == len(objects):
        raise InputError(f'{name}: no record has a "score". It looks like ground truth, which comes first.')
    for row in unscored[sound[unscored]]:
        sound[row] = False
        reporter.error("no-score", objects.name(row), 'has no "score". Add it.')
    found = coco_lists.read_annotations(objects, image, sound, ground_truth.categories, where, reporter)
    images = coco_lists.check_mask_sizes(objects, found, sound, images, reporter)
    if objects is listed:
        found = replace(found, scores=objects.column("score", np.float64))
    else:
        found = replace(found, ids=coco_lists.annotation_ids(objects, reporter))
    found = _only(sound, found)
    # Predictions may follow their ground truth's convention. Otherwise, a few odd boxes are only bad ones.
    like_truth = _SCALED in ground_truth.notes
    if (like_truth or len(found) >= 10) and are_fractions(found.boxes):
        found = _in_pixels(found, like_truth, images, reporter)
    only_boxes = all(column is None for column in (found.polygons, found.rles, found.keypoints))
    if only_boxes and are_corners(found, images) and match_as_corners(found, ground_truth.annotations):
        reporter.error("corner-boxes", "", _CORNERS)
    _measure_polygons(found, images)
    return AnnotationTable(
        images, ground_truth.categories, found, name, ground_truth.image_root, {}, reporter.notes
    )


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


def _areas_are_placeholders(listed: Records) -> bool:
    """Some tools write 0, or a fraction of the image, for every area, which would make all objects small."""
    return "area" in listed and listed.columns["area"].max(initial=0) < 1


def _objects(listed: Records) -> Records:
    """`listed`, or the segments of a panoptic file. Their ids repeat, so they are named with their image."""
    if "segment_count" not in listed:
        return listed
    columns = listed.columns["segments"]
    columns["image"] = np.repeat(listed.keys("image"), np.maximum(listed.columns["segment_count"], 0))
    return Records("segment", columns, listed.id_texts)


def _locate(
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


def _only(sound: np.ndarray, annotations: Annotations) -> Annotations:
    return annotations if sound.all() else annotations.take(sound)


def _in_pixels(annotations: Annotations, certain: bool, images: Images, reporter: Reporter) -> Annotations:
    scaled = scale_to_pixels(annotations, images) if certain else None
    if scaled is None:
        reporter.error("normalised", "", _FRACTIONS)
        return annotations
    reporter.repaired(
        "normalised", _SCALED, len(scaled), [""], "the coordinates are normalised, and are scaled."
    )
    return scaled


def _measure_polygons(found: Annotations, images: Images) -> None:
    """Give polygons the area in pixels that the same masks would have as RLEs."""
    if found.polygons is not None:
        sizes = np.column_stack([images.heights, images.widths])[found.image]
        rows = np.flatnonzero((np.diff(found.polygons.offsets) > 0) & sizes.all(axis=1))
        found.areas[rows] = rle.encode_polygons(found.polygons.take(rows), sizes[rows])[1]
