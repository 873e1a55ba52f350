"""Read COCO results, and those that Ultralytics, SAHI and others write in nearly that form."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations import geometry
from toolkit.annotations.columns import Polygons, Ragged, offsets_of
from toolkit.annotations.formats.coco import lists as coco_lists
from toolkit.annotations.formats.coco.coordinates import boxes_in_pixels
from toolkit.annotations.formats.coco.reader import SCALED, locate, measure_polygons, objects_of, only
from toolkit.annotations.formats.coco.records import FIELDS, Records, parse
from toolkit.annotations.formats.coco.result_ids import ResultIds
from toolkit.annotations.pairing.options import OPTIONS, Pairing
from toolkit.annotations.problems import Problem, Reporter, Sieve
from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.io import storage
from toolkit.io.pipes import reading_once
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError, unknown_name


@reading_once()
def read_coco_results(
    source: StrPath | Sequence[Mapping[str, Any]] | Mapping[str, Any],
    ground_truth: AnnotationTable,
    *,
    fields: Collection[str] = FIELDS,
    name: str | None = None,
    problems: list[Problem] | None = None,
    options: Mapping[str, str] | None = None,
) -> AnnotationTable:
    """Read predictions for the images and categories of `ground_truth`.

    The source is a list of results, or an object with that list as its "annotations". A prediction's area is
    that of its mask if "masks" is in `fields` or it has no box, and otherwise that of its box. Panoptic
    results have no scores, and their table's images have the predicted `label_maps`.

    `options` are those of `read_predictions`, and the other arguments are `read_coco`'s.
    """
    for key in options or ():
        if key not in OPTIONS:
            raise unknown_name("option for predictions", key, OPTIONS)
    pairing = Pairing.of(options).only(
        "JSON", *(key for key in OPTIONS if key not in ("columns", "keypoints"))
    )
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    name = name or path or "the predictions"
    document = parse(source, name, fields, results=True)
    if document["annotations"] is None:
        raise InputError(
            f'{name}: predictions are a list of results, or an object with one as "annotations".'
        )
    reporter, truth = Reporter(name, problems), ground_truth
    listed = Records.of(document, "annotations", "prediction")
    if (segments := objects_of(listed)) is not listed:
        return _panoptic(listed, segments, truth, reporter)

    sound = coco_lists.report_faults(listed, reporter)
    ids = ResultIds(document, listed, truth, pairing, reporter, sound)
    if 0 < len(unscored := listed.flagged("no_score")) == len(listed):
        raise InputError(f'{name}: no record has a "score". It looks like ground truth, which comes first.')
    for row in unscored:
        reporter.error("no-score", listed.name(row), 'has no "score". Add it.')
    sound[unscored] = False
    rows = np.zeros(len(listed), np.int32)
    found = coco_lists.read_annotations(listed, rows, rows, sound, reporter)
    found = replace(found, scores=listed.column("score", np.float64))
    found = _with_visibilities(_with_oriented(found, listed, truth, reporter), listed, truth, reporter)
    found = replace(found, image=ids.images(found))
    images = coco_lists.check_mask_sizes(listed, found, sound, truth.images, reporter)
    found = boxes_in_pixels(found, replace(truth, images=images), SCALED in truth.notes, pairing, name)
    found = replace(found, category=ids.classes(found, path and storage.parent(storage.absolute(path))))
    found = only(sound & (found.category >= 0), found)
    measure_polygons(found, images)
    return AnnotationTable(images, truth.categories, found, name, truth.image_root, {}, reporter.notes)


def _panoptic(
    listed: Records, segments: Records, truth: AnnotationTable, reporter: Reporter
) -> AnnotationTable:
    where = f" of {truth.source}. Check that both are for the same dataset and use the same ids"
    images, image, sound = locate(listed, segments, truth.images, where, reporter)
    category = coco_lists.rows_named(segments, "category", truth.categories, sound, where, reporter)
    found = coco_lists.read_annotations(segments, image, category, sound, reporter)
    found = only(sound, replace(found, ids=coco_lists.annotation_ids(segments, reporter)))
    return AnnotationTable(
        images, truth.categories, found, reporter.source, truth.image_root, {}, reporter.notes
    )


def _with_oriented(
    found: Annotations, listed: Records, truth: AnnotationTable, reporter: Reporter
) -> Annotations:
    """Ultralytics' "poly" is four corners, and its "rbox" a centre, a size and radians clockwise.

    As in YOLO's text files, they are rotated boxes against rotated boxes, and otherwise polygons.
    """
    if not ("poly" in listed or "rbox" in listed) or found.boxes.any():
        return found
    sieve = Sieve(len(listed), listed.name, reporter)
    if "poly" in listed:
        corners = listed.column("poly", np.float64, 4, 2)
    else:
        boxes = listed.column("rbox", np.float64, 5)
        predicate = (
            'has an "rbox" whose angle is not in radians. Write degrees as the fifth number of "bbox".'
        )
        sieve.reject(np.abs(boxes[:, 4]) > 2 * np.pi, "bad-box", predicate)
        corners = geometry.rotated_box_corners(boxes * [1, 1, 1, 1, -180 / np.pi])
    sieve.reject(np.isnan(corners[:, 0, 0]), "bad-box", 'lacks the "poly" or "rbox" that the others have.')
    rings = Ragged(corners.ravel(), np.arange(len(corners) + 1) * 8)
    return replace(
        found,
        boxes=geometry.bounds(rings),
        areas=geometry.ring_areas(rings),
        polygons=Polygons(rings, np.arange(len(corners) + 1)),
        rotated=None if truth.annotations.rotated is None else geometry.enclosing_rotated_boxes(corners),
    )


def _with_visibilities(
    found: Annotations, listed: Records, truth: AnnotationTable, reporter: Reporter
) -> Annotations:
    """Models that are trained without visibilities write x, y pairs."""
    if found.keypoints is None:
        return found
    lengths, count = found.keypoints.lengths, truth.keypoints_per_object
    if count and (lengths == 2 * count).all():
        points = np.insert(found.keypoints.values.reshape(-1, 2), 2, 1, axis=1)
        keypoints = Ragged(points.ravel(), offsets_of(lengths // 2 * 3))
        return replace(found, keypoints=keypoints, num_keypoints=np.full(len(found), count, np.int32))
    for row in np.flatnonzero(lengths % 3):
        reporter.error("bad-keypoints", listed.name(row), 'has "keypoints" not in threes (x, y, visibility).')
    return found
