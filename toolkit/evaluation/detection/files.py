"""Score predictions from files, parsed JSON or annotation tables. Nothing here imports torch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from toolkit import annotations
from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.detection.benchmarks import COCO, default_protocol, get_protocol
from toolkit.evaluation.detection.matching import Scorer, chosen_rows, require_keypoints, require_masks
from toolkit.evaluation.detection.proposals import ProposalRecall
from toolkit.evaluation.detection.protocol import Protocol
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.io.json_records import parsing_ahead
from toolkit.io.storage import StrPath
from toolkit.utils.errors import InputError
from toolkit.utils.lazy import LazyLogger

logger = LazyLogger(__name__)

Source = StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | AnnotationTable


def evaluate_detections(
    ground_truth: Source,
    predictions: Source,
    iou_type: str | None = None,
    *,
    protocol: str | Protocol | None = None,
    image_ids: Iterable[Any] | None = None,
    pred_format: str | None = None,
    pred_options: Mapping[str, str] | None = None,
    **options: Any,
) -> EvaluationResult:
    """Score `predictions` by any protocol.

    Args:
        ground_truth: the path of a dataset in any format, parsed COCO JSON, or a table.
        predictions: the path of a results file or folder, a list of results, or a table.
        iou_type: "bbox", "segm", "keypoints", "boundary" or "rotated". "bbox" means "rotated" where the
            predicted boxes are. By default the protocol's, which is "bbox" for those built in.
        protocol: as for `get_protocol`. By default "lvis" for LVIS, "dota" for DOTA, and otherwise "coco".
        image_ids: score only these images. By default all count, also those without predictions.
        pred_format, pred_options: `format` and `options` of `read_predictions`.
        options: attributes of the protocol to change.
    """
    fields = fields_for(iou_type, protocol)
    with parsing_ahead(predictions, fields):
        truth = read_ground_truth(ground_truth, fields)
        chosen = get_protocol(protocol or default_protocol(truth))
        chosen = chosen.configured(iou_type, **options)
        if chosen.class_agnostic and chosen.category_ids is None:
            pred_options = {"classes": "any", **(pred_options or {})}
        found = _read_predictions(predictions, truth, chosen.fields, pred_format, pred_options)
    return _score(truth, found, chosen, image_ids)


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
    `Protocol` for the other arguments.
    """
    return evaluate_detections(
        ground_truth, predictions, iou_type, protocol=COCO, max_dets=max_dets, **options
    )


def evaluate_proposals(
    ground_truth: Source,
    proposals: Source,
    *,
    image_ids: Iterable[Any] | None = None,
    pred_format: str | None = None,
    pred_options: Mapping[str, str] | None = None,
    **options: Any,
) -> dict[str, float]:
    """The average recall of scored boxes, whatever their classes: "AR@100", "ARs@100" and so on, in percent.

    `options` are attributes of `Protocol`. `max_dets` is (100, 1000) by default. The other arguments are
    those of `evaluate_detections`.
    """
    pred_options = {"classes": "any", **(pred_options or {})}
    with parsing_ahead(proposals, ()):
        truth = read_ground_truth(ground_truth, ())
        found = _read_predictions(proposals, truth, (), pred_format, pred_options).annotations
    recall, images = ProposalRecall(truth, **options), chosen_rows(truth, truth.images, image_ids)
    return recall.summarize(
        recall.count(found if image_ids is None else found.take(images[found.image])), images
    )


def fields_for(iou_type: str | None, protocol: str | Protocol | None) -> tuple[str, ...]:
    """The `fields` of the ground truth that `evaluate_detections` needs, given these arguments."""
    return get_protocol(protocol or COCO).configured(iou_type).fields


def read_ground_truth(source: Any, fields: Sequence[str]) -> AnnotationTable:
    """A table of `source` with at least `fields`."""
    return source if isinstance(source, AnnotationTable) else annotations.read_dataset(source, fields=fields)


def _read_predictions(
    source: Any,
    ground_truth: AnnotationTable,
    fields: Sequence[str],
    format: str | None,
    options: Mapping[str, str] | None,
) -> AnnotationTable:
    """The same for predictions."""
    if not isinstance(source, AnnotationTable):
        return annotations.read_predictions(
            source, ground_truth, fields=fields, format=format, options=options
        )
    ids = [(t.images.ids, t.categories.ids) for t in (source, ground_truth)]
    if source.annotations.scores is None or not all(map(np.array_equal, *ids)):
        raise InputError(f"{source.source} is not a table of predictions read against {ground_truth.source}.")
    return source


def _score(
    ground_truth: AnnotationTable,
    predictions: AnnotationTable,
    protocol: Protocol,
    image_ids: Iterable[Any] | None,
) -> EvaluationResult:
    if protocol.iou_type == "bbox" and predictions.annotations.rotated is not None:
        protocol = protocol.configured("rotated")
    scorer = Scorer(ground_truth, protocol)
    scorer.warn_of_unmatchable()
    if protocol.compares_masks:
        require_masks(predictions)
    if protocol.iou_type == "keypoints" and protocol.similarity is None:
        require_keypoints(predictions, len(scorer.protocol.sigmas))
    found = predictions.annotations
    result = EvaluationResult(scorer, scorer.match(found), image_ids, found)
    if warning := result.incompleteness():
        logger.warning("%s: %s", predictions.source, warning)
    return result
