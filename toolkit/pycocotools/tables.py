"""Match two `COCO` objects in one pass of the engine. Records are taken at their word, and not repaired."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Extras, Strings
from toolkit.annotations.formats.coco.lists import read_annotations, report_faults
from toolkit.annotations.formats.coco.reader import only
from toolkit.annotations.formats.coco.records import Records, parse
from toolkit.annotations.problems import Reporter
from toolkit.annotations.table import Annotations, AnnotationTable, Categories, Images
from toolkit.evaluation.detection import matching
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.pycocotools.coco import COCO, annotations_of, is_plain
from toolkit.pycocotools.errors import MissingKeyError
from toolkit.pycocotools.packed import PackedFile
from toolkit.pycocotools.params import Params, sigmas_of
from toolkit.utils.errors import InputError


def match(truth: COCO, found: COCO, params: Params) -> tuple[matching.Scorer, matching.Records]:
    """An image's or a category's row is its place in `params`, whose ids must be distinct."""
    protocol = Protocol(
        iou_type=params.iouType,
        sigmas=tuple(sigmas_of(params)) if params.iouType == "keypoints" else (),
        class_agnostic=not params.useCats,
        area_ranges={str(place): (least, greatest) for place, (least, greatest) in enumerate(params.areaRng)},
        max_dets=tuple(params.maxDets),
        iou_thresholds=tuple(params.iouThrs),
        recall_thresholds=tuple(params.recThrs),
    )
    sizes = _sizes(truth, params.imgIds) if protocol.compares_masks else np.zeros((len(params.imgIds), 2))
    heights, widths = sizes.T.astype(np.int32, order="C")
    images = Images(np.arange(len(sizes)), Strings.from_rows([""] * len(sizes)), heights, widths)
    names = Strings.from_rows(map(str, params.catIds))
    categories = Categories(np.arange(len(names)), names, Extras.from_rows([{}] * len(names)))
    objects, predictions = (
        AnnotationTable(images, categories, _columns(coco, params, protocol.fields, name), name)
        for coco, name in ((truth, "cocoGt"), (found, "cocoDt"))
    )
    if protocol.iou_type == "bbox" and predictions.annotations.rotated is not None:
        protocol = protocol.configured("rotated")
    scorer = matching.Scorer(objects, protocol)
    if protocol.compares_masks:
        matching.require_masks(objects)
    elif protocol.iou_type == "keypoints":
        matching.require_keypoints(predictions, len(protocol.sigmas))
    return scorer, scorer.match(predictions.annotations)


def _packed(coco: COCO, *ids: Sequence[Any]) -> PackedFile | None:
    """Its file, if that can be asked for these ids."""
    return (
        coco._packed() if is_plain(coco) and all(np.array(each).dtype.kind == "i" for each in ids) else None
    )


def _sizes(coco: COCO, ids: Sequence[Any]) -> np.ndarray:
    """(I, 2) heights and widths, with zeros where they are unknown."""
    if (file := _packed(coco, ids)) and not file.results:
        images = file.records("images")
        sizes = np.vstack([images.column("size", np.int32, 2), [0, 0]])
        return sizes[_C.json.find_rows(np.array(ids, np.int64), images.keys("id"))]
    entries = (coco.imgs.get(key, {}) for key in ids)
    return np.array([(entry.get("height") or 0, entry.get("width") or 0) for entry in entries], np.int32)


def _columns(coco: COCO, params: Params, fields: Sequence[str], name: str) -> Annotations:
    """The annotations that `params` chooses. Those of "cocoDt" have scores."""
    scored, scores = name == "cocoDt", None
    file = _packed(coco, params.imgIds, params.catIds)
    if file and file.results == scored:
        anns: list[dict[str, Any]] = []
        name, records = file.name, file.records("annotations", fields)
        scores = records.column("score", np.float64) if scored else None
    else:
        file, anns = None, annotations_of(coco, params.imgIds, params.catIds)
        document = parse({"annotations": anns}, name, fields, results=False)
        records = Records.of(document, "annotations", "prediction" if scored else "annotation")
        if scored:
            scores = _scores(anns, records)
            _restore_blank_boxes(anns, records)

    image = _places(records, anns, "image", params.imgIds)
    category = _places(records, anns, "category", params.catIds)
    reporter = Reporter(name, None)
    records.columns.pop("rotation", None)
    sound = report_faults(records, reporter)
    columns = replace(read_annotations(records, image, category, sound, reporter), scores=scores)
    if not scored:
        columns = replace(columns, ids=records.ids(records.keys("id")))
    elif file and not len(records.flagged("derived_box")):
        # As `loadRes` measures them.
        columns = replace(columns, areas=columns.boxes[:, 2] * columns.boxes[:, 3])
    return only(sound & (image >= 0) & (category >= 0), columns)


def _places(records: Records, anns: list[dict[str, Any]], key: str, ids: Sequence[Any]) -> np.ndarray:
    """Where the "image" or "category" of each record is in `ids`. A file is only asked for integers."""
    if (wanted := np.array(ids)).dtype.kind == "i":
        return _C.json.find_rows(records.keys(key), wanted.astype(np.int64))
    place = {value: row for row, value in enumerate(ids)}
    return np.array([place.get(ann[f"{key}_id"], -1) for ann in anns], np.int32)


def _restore_blank_boxes(anns: list[dict[str, Any]], records: Records) -> None:
    """The reader measures a box of four zeros from the mask, as in ground truth. A result's finds nothing."""
    for row in records.flagged("derived_box"):
        if len(box := anns[row].get("bbox", ())) == 4:
            records.column("box", np.float64, 4)[row] = box
            records.column("area", np.float64)[row] = anns[row].get("area", 0)


def _scores(anns: list[dict[str, Any]], records: Records) -> np.ndarray:
    try:
        scores = np.array([ann["score"] for ann in anns], np.float64)
    except KeyError:
        row = next(row for row, ann in enumerate(anns) if "score" not in ann)
        raise MissingKeyError(f'cocoDt: {records.name(row)} has no "score". Add it.') from None
    if np.isnan(scores).any():
        raise InputError(
            f'cocoDt: {records.name(np.isnan(scores).argmax())} has a "score" that is no number.'
        )
    return scores
