"""List single mistakes, and the objects that only one of two models finds, as columns of row numbers."""

from typing import TYPE_CHECKING

import numpy as np

from toolkit.annotations.table import Annotations
from toolkit.evaluation.detection.matching import Scorer
from toolkit.evaluation.diagnostics.tide import KINDS, best_of_each, place_in_group
from toolkit.utils.errors import InputError

if TYPE_CHECKING:
    from toolkit.evaluation.detection.result import EvaluationResult

_NAMES = (*KINDS, "Low")
_CLS, _LOC, _BKG, _MISS, _LOW = map(_NAMES.index, ("Cls", "Loc", "Bkg", "Miss", "Low"))


def list_mistakes(result: "EvaluationResult", threshold: float) -> dict[str, np.ndarray]:
    """See `EvaluationResult.mistakes`."""
    predictions, matches = result.kept_predictions(), result.matches(threshold)
    kinds, targets = (column.copy() for column in result.nearest_errors())
    attempts = _attempts(result)
    # The last entry is what an attempt of -1 finds.
    attempt_kinds = np.append(np.where(result.matches().hit, _LOW, kinds), _MISS)[attempts]

    said, true = result.pairs(threshold, result.protocol.iou_thresholds[0])
    is_swap = (true >= 0) & np.append(matches.false_alarm, False)[said]
    swaps = said[is_swap]
    kinds[swaps], targets[swaps] = _CLS, true[is_swap]

    alarms = np.flatnonzero(matches.false_alarm)
    unexplained = matches.missed.copy()
    unexplained[targets[alarms[np.isin(kinds[alarms], (_CLS, _LOC))]]] = False
    misses = np.flatnonzero(unexplained)

    kind = np.concatenate([kinds[alarms], attempt_kinds[misses]])
    rows, objects = np.concatenate([alarms, attempts[misses]]), np.concatenate([targets[alarms], misses])
    scores, is_alarm = np.append(result.records.scores, np.nan)[rows], np.arange(len(rows)) < len(alarms)
    confused = is_alarm & np.isin(rows, swaps)
    hit_scores = result.records.scores[matches.hit]
    confident = is_alarm & (scores >= (np.quantile(hit_scores, 0.25) if len(hit_scores) else np.inf))
    return {
        "kind": np.array(_NAMES)[kind],
        "prediction": rows,
        "object": objects,
        "similarity": _similarities(result.scorer, predictions, rows, objects),
        "confused": confused,
        "suspect": confident & (confused | (kind == _BKG)),
    }


def list_changes(
    result: "EvaluationResult", other: "EvaluationResult", threshold: float, other_threshold: float
) -> dict[str, np.ndarray]:
    """See `EvaluationResult.changes`."""
    ours, theirs = result.matches(threshold), other.matches(other_threshold)
    same_boxes = np.array_equal(result.ground_truth.annotations.boxes, other.ground_truth.annotations.boxes)
    if not same_boxes or not np.array_equal(ours.ignored, theirs.ignored):
        raise InputError("Two results can be compared only on the same ground truth, images and protocol.")
    objects = np.flatnonzero(ours.missed != theirs.missed)
    columns = {"kind": np.where(ours.missed[objects], "Lost", "Gained"), "object": objects}
    for prefix, side in (("", result), ("other_", other)):
        rows = _attempts(side)[objects]
        columns[f"{prefix}prediction"] = rows
        columns[f"{prefix}similarity"] = _similarities(side.scorer, side.kept_predictions(), rows, objects)
    return columns


def _attempts(result: "EvaluationResult") -> np.ndarray:
    """(N,) each object's hit at any score, else its best "Cls" or "Loc" error, else -1."""
    matches, (kinds, targets) = result.matches(), result.nearest_errors()
    wrong = matches.false_alarm if result.protocol.federated else result.scored & ~matches.hit
    near = np.flatnonzero(wrong & ((kinds == _CLS) | (kinds == _LOC)))
    near = best_of_each(near, targets, result.records.scores)
    attempts = np.full(len(matches.missed), -1)
    attempts[targets[near]] = near
    attempts[matches.partner[matches.hit]] = np.flatnonzero(matches.hit)
    return attempts


def _similarities(
    scorer: Scorer, predictions: Annotations, rows: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    """The protocol's similarity of each prediction and its object, or NaN where either is -1."""
    found = np.full(len(rows), np.nan)

    def measure(pairs: np.ndarray) -> np.ndarray:
        """Settle the pairs whose object is the prediction's nearest among theirs. Returns the others."""
        among = np.zeros(len(scorer.ignored), bool)
        among[objects[pairs]] = True
        values, nearest = scorer.nearest(predictions.take(rows[pairs]), 0.0, among)
        side, settled = np.nonzero(nearest == objects[pairs])
        found[pairs[settled]] = values[side, settled]
        return np.delete(pairs, settled)

    left = measure(np.flatnonzero((rows >= 0) & (objects >= 0)))
    # With one pair for each image, no other object is nearer.
    turns = place_in_group(predictions.image[rows[left]])
    for turn in range(turns.max(initial=-1) + 1):
        measure(left[turns == turn])
    return found
