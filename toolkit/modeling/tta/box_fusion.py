"""Weighted box fusion: average the boxes that several views or models found for one object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from toolkit import _C
from toolkit.utils.errors import InputError


class FusedBoxes(NamedTuple):
    """K fused boxes, best first. Input boxes are counted through all views, in order."""

    boxes: Tensor  # (K, 4) or (K, 5)
    scores: Tensor  # (K,)
    classes: Tensor  # (K,)
    leaders: Tensor  # (K,): the best input box of each
    fused_into: Tensor  # (N,): what each input box became part of, or -1 if it was dropped


def weighted_boxes_fusion(
    boxes: Sequence[Tensor],
    scores: Sequence[Tensor],
    classes: Sequence[Tensor],
    weights: Sequence[float] | None = None,
    iou_threshold: float = 0.55,
    score_threshold: float = 0.0,
    conf_type: str = "avg",
) -> FusedBoxes:
    """Going from the best score down, add each box to the fused box of its class that it overlaps most, if
    that is by more than `iou_threshold`. A fused box is the score-weighted mean of its members.

    Args:
        boxes, scores, classes: one tensor for each view. Boxes are (N, 4) as x1, y1, x2, y2 in any unit, or
            (N, 5) rotated ones. Empty boxes are dropped. Of equal scores, the earlier box leads.
        weights: a factor on each view's scores.
        score_threshold: drop boxes that score below it.
        conf_type: "avg" is the members' mean score, lowered if they are fewer than the views. "max" is the
            best member's. "view_avg" is the mean over views of each one's best member, or 0. It equals "avg"
            unless a view has duplicates, whose low scores "avg" lets drag a good detection down.
    """
    factors = np.ones(len(boxes)) if weights is None else np.array(weights, np.float64)
    if not 0 < len(boxes) == len(scores) == len(classes) == len(factors) or not (factors > 0).all():
        raise InputError("Box fusion needs boxes, scores, classes and a positive weight for each view.")
    if conf_type not in ("avg", "max", "view_avg"):
        raise InputError(f'conf_type is "avg", "max" or "view_avg", not {conf_type!r}.')
    counts = [each.shape[0] for each in boxes]
    if any([each.shape for each in part] != [(count,) for count in counts] for part in (scores, classes)):
        raise InputError("Box fusion needs one score and one class for each box.")
    all_boxes, all_scores, labels = (torch.cat(list(part)).detach() for part in (boxes, scores, classes))
    if all_boxes.shape[1:] not in ((4,), (5,)):
        raise InputError(f"Boxes have a shape of (N, 4) or (N, 5), not {tuple(all_boxes.shape)}.")
    values, raw = all_boxes.cpu().double().numpy(), all_scores.cpu().double().numpy()
    sides = values[:, 2:4] - (values[:, :2] if values.shape[1] == 4 else 0)
    usable = (sides > 0).all(1) & np.isfinite(values.sum(1) + raw)
    rows = np.flatnonzero(usable & (raw >= max(score_threshold, 0)))
    weighted = (raw * np.repeat(factors, counts))[rows]

    means, sums, sizes, leaders, clusters = _C.predictions.fuse(
        values[rows], weighted, labels.cpu().numpy()[rows], iou_threshold
    )
    if conf_type == "max":
        fused_scores = weighted[leaders] / factors.max()
    elif conf_type == "view_avg":
        best_in_view = np.zeros(len(sizes) * len(factors))
        views = np.repeat(np.arange(len(factors)), counts)[rows]
        np.maximum.at(best_in_view, clusters * len(factors) + views, weighted)
        fused_scores = best_in_view.reshape(-1, len(factors)).sum(1) / factors.sum()
    else:
        fused_scores = sums / sizes * np.minimum(sizes, len(factors)) / factors.sum()
    order = np.argsort(-fused_scores, kind="stable")
    fused_into = np.full(len(raw), -1)
    fused_into[rows] = np.argsort(order)[clusters]
    best = torch.from_numpy(rows[leaders[order]]).to(labels.device)
    dtype = all_boxes.dtype if all_boxes.is_floating_point() else torch.float32
    return FusedBoxes(
        torch.from_numpy(means.reshape(-1, values.shape[1])[order]).to(all_boxes.device, dtype),
        torch.from_numpy(fused_scores[order]).to(all_scores),
        labels[best],
        best,
        torch.from_numpy(fused_into).to(labels.device),
    )
