"""Arrange an evaluation's diagnostics for the page's tables and charts."""

from typing import Any

import numpy as np

from toolkit.evaluation.detection.result import EvaluationResult

_MATRIX_CLASSES = 90
_LISTED_CONFUSIONS = 15
_RECALLS = np.linspace(0, 1, 101)


def class_rows(result: EvaluationResult, other: EvaluationResult | None) -> list[dict[str, Any]]:
    """A row for each class that has objects or predictions, those with most objects first."""
    columns: dict[str, Any] = result.per_class() | result.best_f1_per_class()
    if other is not None:
        columns["other"] = other.per_class()["AP"]
    return [
        {"index": k} | {name: column[k] for name, column in columns.items()}
        for k in np.argsort(-columns["objects"], kind="stable").tolist()
        if columns["objects"][k] or columns["predictions"][k]
    ]


def curves(result: EvaluationResult, other: EvaluationResult | None) -> dict[str, dict[str, list]]:
    """Precision in thousandths at 101 recalls, for "all" classes' mean and by each class's index."""
    protocol, present = result.protocol, np.flatnonzero(result.objects[:, 0]).tolist()
    ious = {"loose": protocol.iou_thresholds[0]}
    if protocol.threshold_index(0.75):
        ious["strict"] = 0.75
    found: dict[str, dict[str, list]] = {str(key): {} for key in ("all", *present)}
    for prefix, source in ({"": result, "other-": other} if other else {"": result}).items():
        for name, iou in ious.items():
            precision, scores = zip(*(_sample(*source.pr_curve(k, iou)) for k in present), strict=True)
            for series, values in zip(found.values(), [np.mean(precision, 0), *precision], strict=True):
                series[prefix + name] = np.rint(values * 1000).astype(int).tolist()
            if prefix + name == "loose":
                for k, values in zip(present, scores, strict=True):
                    found[str(k)]["scores"] = values.tolist()
    return found


def _sample(scores: np.ndarray, precision: np.ndarray, recall: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The best precision at or beyond each of 101 recalls, and the score that gives it."""
    precision = np.append(precision, 0)
    peaks = np.flatnonzero(precision == np.maximum.accumulate(precision[::-1])[::-1])
    chosen = peaks[np.searchsorted(peaks, np.searchsorted(recall, _RECALLS))]
    return precision[chosen], np.append(scores, 0)[chosen]


def confusion(result: EvaluationResult, threshold: float) -> dict[str, Any]:
    """The matrix as its `names` and non-zero `cells`, and the `commonest` pairs of different classes.

    Classes that appear nowhere are left out. Beyond a number that can be read, the rarest become one,
    at the index `merged`.
    """
    counts = result.confusion_matrix(threshold, result.protocol.iou_thresholds[0])
    names = result.class_names
    swaps = counts[:-1, :-1] * ~np.eye(len(names), dtype=bool)
    pairs = sorted(np.argwhere(swaps).tolist(), key=lambda pair: -swaps[pair[0], pair[1]])
    commonest = [(names[true], names[said], swaps[true, said]) for true, said in pairs[:_LISTED_CONFUSIONS]]

    involved = (counts.sum(0) + counts.sum(1))[:-1]
    ranked = np.argsort(-involved, kind="stable")[: np.count_nonzero(involved)]
    shown, rest = np.sort(ranked[:_MATRIX_CLASSES]), ranked[_MATRIX_CLASSES:]
    labels = [names[k] for k in shown] + [f"{len(rest)} other classes"] * bool(len(rest)) + ["background"]
    place = np.full(len(counts), len(labels) - 1)
    place[shown], place[rest] = np.arange(len(shown)), len(shown)
    true, said = np.nonzero(counts)
    matrix = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(matrix, (place[true], place[said]), counts[true, said])
    # A cell's share is of its true class, and in the background's row of its predicted class.
    totals = np.vstack([np.broadcast_to(matrix.sum(1)[:-1, None], matrix[:-1].shape), matrix.sum(0)])
    cells = [(r, c, matrix[r, c], matrix[r, c] / totals[r, c]) for r, c in np.argwhere(matrix).tolist()]
    return {"names": labels, "cells": cells, "commonest": commonest, "merged": _MATRIX_CLASSES}
