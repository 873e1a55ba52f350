"""Score predictions from files, parsed JSON or annotation tables. Nothing here imports torch."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from toolkit import annotations
from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.detection.matching import Scorer, chosen_rows, require_keypoints, require_masks
from toolkit.evaluation.detection.proposals import ProposalRecall
from toolkit.evaluation.detection.protocol import (
    Protocol,
    coco_protocol,
    fields_for,
    lvis_protocol,
    voc_protocol,
)
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.text import warn
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError, unknown_name

Source = StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | AnnotationTable

PROTOCOLS: dict[str, Callable[..., Protocol]] = {
    "coco": coco_protocol,
    "lvis": lvis_protocol,
    "lvis-fixed": partial(lvis_protocol, fixed=True),
    "voc2007": partial(voc_protocol, year=2007),
    "voc2012": partial(voc_protocol, year=2012),
}


def evaluate_detections(
    ground_truth: Source,
    predictions: Source,
    iou_type: str = "bbox",
    *,
    protocol: str | None = None,
    image_ids: Iterable[Any] | None = None,
    **options: Any,
) -> EvaluationResult:
    """Score `predictions` by any protocol.

    Args:
        ground_truth: the path of a dataset in any format, parsed COCO JSON, or a table.
        predictions: the path of a results file or folder, a list of results, or a table.
        iou_type: "bbox", "segm", "keypoints", "boundary" or "rotated". "bbox" means "rotated" where the
            predicted boxes are.
        protocol: a key of `PROTOCOLS`. By default "lvis" for LVIS ground truth, and otherwise "coco".
        image_ids: score only these images. By default all count, also those without predictions.
        options: those of `coco_protocol` or `lvis_protocol`.
    """
    truth = read_ground_truth(ground_truth, fields_for(iou_type))
    protocol = protocol or default_protocol(truth)
    if protocol not in PROTOCOLS:
        raise unknown_name("protocol", protocol, PROTOCOLS)
    if stray := sorted(options.keys() - inspect.signature(PROTOCOLS[protocol]).parameters):
        raise InputError(f"The option {stray[0]} does not apply to the protocol {protocol}.")
    return score(truth, predictions, PROTOCOLS[protocol](iou_type, **options), image_ids)


def evaluate_coco(
    ground_truth: Source,
    predictions: Source,
    iou_type: str = "bbox",
    *,
    max_dets: int | Sequence[int] | None = None,
    **options: Any,
) -> EvaluationResult:
    """Score by COCO's rules. `stats`, `precision`, `recall` and `scores` of the result are pycocotools'.

    `max_dets` is (1, 10, 100) by default, and (20,) for keypoints. See `evaluate_detections` and
    `coco_protocol` for the other arguments.
    """
    return evaluate_detections(
        ground_truth, predictions, iou_type, protocol="coco", max_dets=max_dets, **options
    )


def evaluate_proposals(
    ground_truth: Source, proposals: Source, *, image_ids: Iterable[Any] | None = None, **options: Any
) -> dict[str, float]:
    """The average recall of scored boxes, whatever their classes: "AR@100", "ARs@100" and so on, in percent.

    `options` are those of `coco_protocol`. `max_dets` is (100, 1000) by default.
    """
    truth = read_ground_truth(ground_truth, ())
    found = read_predictions(proposals, truth, ()).annotations
    recall, images = ProposalRecall(truth, **options), chosen_rows(truth, truth.images, image_ids)
    return recall.summarize(
        recall.count(found if image_ids is None else found.take(images[found.image])), images
    )


def default_protocol(ground_truth: AnnotationTable) -> str:
    return "coco" if ground_truth.images.negative is None else "lvis"


def read_ground_truth(source: Any, fields: Sequence[str]) -> AnnotationTable:
    """A table of `source` with at least `fields`."""
    return source if isinstance(source, AnnotationTable) else annotations.read_dataset(source, fields=fields)


def read_predictions(source: Any, ground_truth: AnnotationTable, fields: Sequence[str]) -> AnnotationTable:
    """The same for predictions."""
    if not isinstance(source, AnnotationTable):
        return annotations.read_predictions(source, ground_truth, fields=fields)
    ids = [(t.images.ids, t.categories.ids) for t in (source, ground_truth)]
    if source.annotations.scores is None or not all(map(np.array_equal, *ids)):
        raise InputError(f"{source.source} is not a table of predictions read against {ground_truth.source}.")
    return source


def score(
    ground_truth: AnnotationTable,
    predictions: Any,
    protocol: Protocol,
    image_ids: Iterable[Any] | None = None,
) -> EvaluationResult:
    """Read `predictions` if they are not a table yet, match them and summarise."""
    fields = fields_for(protocol.iou_type)
    predictions = read_predictions(predictions, ground_truth, fields)
    if protocol.iou_type == "bbox" and predictions.annotations.rotated is not None:
        protocol = replace(protocol, iou_type="rotated")
    scorer = Scorer(ground_truth, protocol)
    scorer.warn_of_unmatchable()
    if "masks" in fields:
        require_masks(predictions)
    if "keypoints" in fields:
        require_keypoints(predictions, len(scorer.protocol.sigmas))
    found = predictions.annotations
    result = EvaluationResult(scorer, scorer.match(found), image_ids, found)
    _warn_if_partial(result, predictions.source)
    return result


def _warn_if_partial(result: EvaluationResult, source: str) -> None:
    """Many images without a prediction usually mean a run that stopped early, or another split."""
    table = result.ground_truth
    labelled, predicted = np.zeros((2, len(table.images)), bool)
    labelled[table.annotations.image[result.counted()]] = True
    predicted[result.records.image] = True
    if (bare := np.count_nonzero(labelled & ~predicted)) > 0.2 * labelled.sum():
        warn(
            __name__,
            "%s: %d of the %d images with objects have no prediction, so those objects count as misses. "
            "To score only some images, give image_ids= or --image-ids.",
            *(source, bare, labelled.sum()),
        )
