"""Arrange an evaluation's diagnostics for the page's tables and charts."""

import math
from typing import Any

import numpy as np

from toolkit.evaluation.detection.result import Curve, EvaluationResult

_MATRIX_CLASSES = 90
_LISTED_CONFUSIONS = 100
_RECALLS = np.linspace(0, 1, 101)


def class_rows(result: EvaluationResult, other: EvaluationResult | None) -> list[dict[str, Any]]:
    """A row for each class that has objects or predictions, those with most objects first."""
    arrays = result.per_class() | ({"other": other.per_class()["AP"]} if other else {})
    columns = {name: column.tolist() for name, column in arrays.items()} | result.best_f1_per_class()
    return [
        {"index": k} | {name: column[k] for name, column in columns.items()}
        for k in np.argsort(-arrays["objects"], kind="stable").tolist()
        if columns["objects"][k] or columns["predictions"][k]
    ]


def curves(result: EvaluationResult, other: EvaluationResult | None) -> dict[str, dict[str, Any]]:
    """The curves of "all" classes pooled, of their "mean", and of each class by its index.

    Each has `lines`, which hold the [recall, precision] of their steps in percent. All but the mean have
    `points` on the first line as [recall, precision, F1, threshold], and the index of the `best`.
    """
    protocol, present = result.protocol, np.flatnonzero(result.objects[:, 0]).tolist()
    ious = {"loose": protocol.iou_thresholds[0]}
    if protocol.threshold_index(0.75):
        ious["strict"] = 0.75
    found: dict[str, dict[str, Any]] = {str(key): {"lines": {}} for key in ("all", "mean", *present)}
    for prefix, source in ({"": result, "other-": other} if other else {"": result}).items():
        for name, iou in ious.items():
            total = np.zeros(len(_RECALLS))
            for k in (None, *present):
                curve, entry = source.pr_curve(k, iou), found["all" if k is None else str(k)]
                sampled = _sample(curve)
                if k is not None:
                    total += np.append(curve.precision, 0)[sampled]
                steps = sorted(i for i in set(sampled.tolist()) if i < len(curve.scores) and curve.recall[i])
                entry["lines"][prefix + name] = _percent(curve.recall[steps], curve.precision[steps])
                if prefix + name == "loose":
                    entry |= _points(curve, steps)
            found["mean"]["lines"][prefix + name] = _percent(_RECALLS, total / len(present))
    return found


def _sample(curve: Curve) -> np.ndarray:
    """The point with the best precision at or beyond each of 101 recalls, or one past the last."""
    precision = np.append(curve.precision, 0)
    peaks = np.flatnonzero(precision == np.maximum.accumulate(precision[::-1])[::-1])
    return peaks[np.searchsorted(peaks, np.searchsorted(curve.recall, _RECALLS))]


def _percent(*columns: np.ndarray) -> list[list[Any]]:
    # Python's round agrees with the format of the tables, and NumPy's does not.
    return [[round(100 * x, 1) for x in row] for row in zip(*(c.tolist() for c in columns), strict=True)]


def _points(curve: Curve, steps: list[int]) -> dict[str, Any]:
    if math.isnan(threshold := curve.best_f1().threshold):
        return {"points": [], "best": 0}
    best = int((curve.scores == threshold).argmax())
    chosen = sorted({*steps, best})
    points = _percent(curve.recall[chosen], curve.precision[chosen], curve.f1[chosen])
    for point, score in zip(points, curve.scores[chosen].tolist(), strict=True):
        point.append(curve.printed(score))
    return {"points": points, "best": chosen.index(best)}


def confusion(result: EvaluationResult, threshold: float) -> dict[str, Any]:
    """The matrix, and the `commonest` (true, predicted, count) of different classes.

    The matrix has `names`, and `rows` of {column: (count, share)}. Classes that appear nowhere are left
    out, and `classes` has those that remain. Beyond a number that can be read, the rarest become one.
    """
    names, background = result.class_names, len(result.class_names)
    true, said = result.classes_of(*result.pairs(threshold, result.protocol.iou_thresholds[0]))
    swapped = (true != said) & (np.maximum(true, said) < background)
    swaps, counts = np.unique(true[swapped] * background + said[swapped], return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_LISTED_CONFUSIONS]
    commonest = [(*divmod(int(swaps[i]), background), int(counts[i])) for i in order]

    involved = np.bincount(np.concatenate([true, said]), minlength=background + 1)[:-1]
    ranked = np.argsort(-involved, kind="stable")[: np.count_nonzero(involved)]
    shown, rest = np.sort(ranked[:_MATRIX_CLASSES]), ranked[_MATRIX_CLASSES:]
    labels = [names[k] for k in shown] + [f"{len(rest)} other classes"] * bool(len(rest)) + ["background"]
    place = np.full(background + 1, len(labels) - 1)
    place[shown], place[rest] = np.arange(len(shown)), len(shown)
    matrix = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(matrix, (place[true], place[said]), 1)
    # A cell's share is of its true class, and in the background's row of its predicted class.
    totals = np.vstack([np.broadcast_to(matrix.sum(1)[:-1, None], matrix[:-1].shape), matrix.sum(0)])
    rows = [
        {c: (int(row[c]), float(row[c] / total[c])) for c in np.flatnonzero(row).tolist()}
        for row, total in zip(matrix, totals, strict=True)
    ]
    return {"names": labels, "classes": shown.tolist(), "rows": rows, "commonest": commonest}
