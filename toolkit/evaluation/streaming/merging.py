"""Match each batch on its own, and merge the batches of all ranks into one result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from toolkit.annotations.columns import Extras, Ragged, Strings, offsets_of
from toolkit.annotations.table import Annotations, AnnotationTable, Categories, Images
from toolkit.evaluation.common.instances import concatenate
from toolkit.evaluation.detection.matching import Records, Scorer
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.streaming.batches import Batch, Picture


class Matched(NamedTuple):
    """What is kept of a batch under one protocol. Its rows count from the batch's own start."""

    pictures: list[Picture]
    labels: np.ndarray
    objects: Annotations
    records: Records
    predictions: Annotations | None


def match(batch: Batch, protocol: Protocol, *, pooled: bool, keep: bool) -> Matched:
    """Match with all classes as one if `pooled`. Predictions and masks are dropped unless `keep`."""
    pictures, labels, objects, _ = batch
    found = batch.predictions[protocol.iou_type]
    if pooled:
        labels = np.zeros(1, np.int64)
        objects, found = (replace(rows, category=np.zeros_like(rows.category)) for rows in (objects, found))
    # Matching reads no names.
    images = _images(pictures, np.arange(len(pictures)), _blank(len(pictures)))
    categories = Categories(labels, _blank(len(labels)), Extras(_blank(len(labels))))
    records = Scorer(AnnotationTable(images, categories, objects, "target"), protocol).match(found)
    if keep:
        return Matched(pictures, labels, objects, records, found)
    return Matched(pictures, labels, replace(objects, rles=None), records, None)


def merge(
    ranks: Sequence[Sequence[Matched]], protocol: Protocol, names: Mapping[int, str]
) -> EvaluationResult:
    """One result from each rank's batches, which were matched without a cap. `names` are by label."""
    parts = [part for rank in ranks for part in rank]
    own_labels = np.concatenate([np.empty(0, np.int64), *(part.labels for part in parts)])
    labels, label_rows = np.unique(own_labels, return_inverse=True)
    first_image = offsets_of([len(part.pictures) for part in parts])[:-1]
    first_label = offsets_of([len(part.labels) for part in parts])[:-1]

    def renumbered(rows: Annotations | Records, counts: list[int]) -> dict[str, Any]:
        image = rows.image + np.repeat(first_image, counts)
        category = label_rows[rows.category + np.repeat(first_label, counts)]
        return {"image": image.astype(np.int32), "category": category.astype(np.int32)}

    objects, counts = concatenate([part.objects for part in parts]), [len(part.objects) for part in parts]
    objects = replace(objects, ids=np.arange(1, len(objects) + 1), scores=None, **renumbered(objects, counts))
    first_object = offsets_of(counts)[:-1]
    records, counts = Records.merge([part.records for part in parts]), [len(p.records.image) for p in parts]
    partner = np.where(records.partner < 0, -1, records.partner + np.repeat(first_object, counts))
    records = records._replace(partner=partner.astype(np.int32), **renumbered(records, counts))
    kept = [part.predictions for part in parts if part.predictions is not None]
    found = concatenate(kept) if len(kept) == len(parts) else None

    pictures = [picture for part in parts for picture in part.pictures]
    shares = [sum(len(part.pictures) for part in rank) for rank in ranks]
    ids, first = _identify(pictures, shares, objects)
    class_names = Strings.from_rows(names.get(label, str(label)) for label in labels.tolist())
    table = AnnotationTable(
        _images(pictures, ids, Strings.from_rows(picture.file_name for picture in pictures)),
        Categories(labels, class_names, Extras(_blank(len(labels)))),
        objects,
        "the targets",
    )
    if not first.all():
        found = None if found is None else found.take(first[records.image])
        table, records = table.take_images(first), _take_images(records, first, objects)
    if found is not None:
        found = replace(found, image=records.image, category=records.category)

    scorer = Scorer(table, protocol)
    # Only all the images together say whether predictions beyond the cap are needed.
    if not scorer.crowded:
        records.rank[records.rank >= protocol.max_dets[-1]] = -1
    return EvaluationResult(scorer, records, predictions=found)


def _identify(
    pictures: list[Picture], shares: list[int], objects: Annotations
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's id, and whether it is no repeat of another rank's. `shares` counts each rank's images.

    The targets' ids hold if no rank repeats one, and if ranks that share one have the same objects for it.
    Otherwise images are numbered by turns, as a distributed sampler deals them.
    """
    rank = np.repeat(np.arange(len(shares)), shares)
    stated = [picture.id for picture in pictures]
    if None not in stated and len({*zip(rank.tolist(), stated, strict=True)}) == len(stated):
        row_of = {key: row for row, key in reversed([*enumerate(stated)])}
        original = np.array([row_of[key] for key in stated], np.int64)
        first = original == np.arange(len(stated))

        def contents(image: int) -> list[list]:
            return [column[objects.image == image].tolist() for column in (objects.category, objects.boxes)]

        if all(contents(image) == contents(original[image]) for image in np.flatnonzero(~first).tolist()):
            numeric = all(isinstance(key, int) for key in stated)
            return np.array(stated, np.int64 if numeric else object), first
    turn = np.arange(len(rank)) - offsets_of(shares)[rank]
    return np.argsort(np.argsort(turn, kind="stable")), np.ones(len(rank), bool)


def _take_images(records: Records, images: np.ndarray, objects: Annotations) -> Records:
    """The records of the (I,) bool `images`, for the table that has only those."""
    rows = images[records.image]
    taken = (
        Records(*(column.reshape(len(rows), -1)[rows].ravel() for column in records))
        if len(rows)
        else records
    )
    object_row = np.append(offsets_of(images[objects.image])[:-1], -1).astype(np.int32)
    image = offsets_of(images)[taken.image].astype(np.int32)
    return taken._replace(image=image, partner=object_row[taken.partner])


def _images(pictures: list[Picture], ids: np.ndarray, file_names: Strings) -> Images:
    heights = np.array([picture.height for picture in pictures], np.int32)
    return Images(ids, file_names, heights, np.array([picture.width for picture in pictures], np.int32))


def _blank(rows: int) -> Strings:
    return Strings(Ragged(np.empty(0, np.uint8), np.zeros(rows + 1, np.int64)))
