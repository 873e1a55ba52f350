"""Turn boxes with a score for each class into detections."""

from collections.abc import Sequence

import torch
from torch import Tensor

from toolkit.layers import batched_nms
from toolkit.structures import Boxes, Instances
from toolkit.utils.events import get_event_storage


def fast_rcnn_inference_single_image(
    boxes: Tensor,
    scores: Tensor,
    image_shape: tuple[int, int],
    score_thresh: float,
    nms_thresh: float,
    topk_per_image: int,
) -> tuple[Instances, Tensor]:
    """Clip the boxes, keep the scores above `score_thresh`, and suppress overlaps within each class.

    Args:
        boxes: (R, K x 4), or (R, 4) if the K classes share them. Rows that are not finite are left out.
        scores: (R, K + 1), the background's last.
        topk_per_image: the most detections to keep, or -1 for all.

    Returns:
        The detections, best first, and the row that each comes from.
    """
    finite = boxes.isfinite().all(1) & scores.isfinite().all(1)
    rows, classes = ((scores[:, :-1] > score_thresh) & finite[:, None]).nonzero(as_tuple=True)
    found = Boxes(boxes[rows] if boxes.shape[1] == 4 else boxes.unflatten(1, (-1, 4))[rows, classes])
    found.clip(image_shape)
    scores = scores[rows, classes]
    keep = batched_nms(found.tensor, scores, classes, nms_thresh)
    if topk_per_image >= 0:
        keep = keep[:topk_per_image]
    return Instances(image_shape, pred_boxes=found, scores=scores, pred_classes=classes)[keep], rows[keep]


def fast_rcnn_inference(
    boxes: Sequence[Tensor],
    scores: Sequence[Tensor],
    image_shapes: Sequence[tuple[int, int]],
    score_thresh: float,
    nms_thresh: float,
    topk_per_image: int,
) -> tuple[list[Instances], list[Tensor]]:
    """`fast_rcnn_inference_single_image` for each image."""
    results = [
        fast_rcnn_inference_single_image(*image, score_thresh, nms_thresh, topk_per_image)
        for image in zip(boxes, scores, image_shapes, strict=True)
    ]
    return [found for found, _ in results], [rows for _, rows in results]


def _log_classification_stats(pred_logits: Tensor, gt_classes: Tensor, prefix: str = "fast_rcnn") -> None:
    """Put the accuracy of logits (R, K + 1), and that on the foreground, into the event storage."""
    predicted, background = pred_logits.argmax(1), pred_logits.shape[1] - 1
    correct, foreground = predicted == gt_classes, (gt_classes >= 0) & (gt_classes < background)
    outcomes = {
        "cls_accuracy": correct,
        "fg_cls_accuracy": correct[foreground],
        "false_negative": predicted[foreground] == background,
    }
    for name, outcome in outcomes.items():
        if len(outcome):
            get_event_storage().put_scalar(
                f"{prefix}/{name}", int(torch.count_nonzero(outcome)) / len(outcome)
            )
