"""Assign predictions, such as anchors, to the objects that they overlap most."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from toolkit.utils.errors import InputError


class Matcher:
    """Labels each prediction by the quality of its best match: 1 is positive, 0 negative and -1 ignored.

    Args:
        thresholds: ascending. A quality that equals one falls into the range above it.
        labels: one for each range, so one more than there are thresholds.
        allow_low_quality_matches: also give 1 to each object's best prediction and to all that tie with it,
            even at a quality of 0. They keep their own best match.
    """

    def __init__(
        self, thresholds: Sequence[float], labels: Sequence[int], allow_low_quality_matches: bool = False
    ) -> None:
        if not thresholds or thresholds[0] <= 0 or list(thresholds) != sorted(thresholds):
            raise InputError(f"thresholds must be above 0 and ascending, not {thresholds}.")
        if len(labels) != len(thresholds) + 1 or not set(labels) <= {-1, 0, 1}:
            raise InputError(f"labels must be {len(thresholds) + 1} of -1, 0 and 1, not {labels}.")
        self.thresholds = [-math.inf, *thresholds, math.inf]
        self.labels, self.allow_low_quality_matches = labels, allow_low_quality_matches

    def __call__(self, match_quality_matrix: Tensor) -> tuple[Tensor, Tensor]:
        """From the qualities (objects, predictions) to each prediction's object (int64) and label (int8).

        Without objects, every prediction has the index 0 and the first label.
        """
        qualities = match_quality_matrix
        if qualities.ndim != 2:
            raise InputError(
                f"Qualities have the shape (objects, predictions), not {tuple(qualities.shape)}."
            )
        labels = qualities.new_full(qualities.shape[1:], self.labels[0], dtype=torch.int8)
        if not qualities.numel():
            return torch.zeros_like(labels, dtype=torch.int64), labels
        if not qualities.min() >= 0:
            raise InputError("Match qualities cannot be negative or NaN. Has the training diverged?")
        best, matches = qualities.max(0)
        for threshold, label in zip(self.thresholds[1:-1], self.labels[1:], strict=True):
            labels.masked_fill_(best >= threshold, label)
        if self.allow_low_quality_matches:
            self.set_low_quality_matches_(labels, qualities)
        return matches, labels

    def set_low_quality_matches_(self, match_labels: Tensor, match_quality_matrix: Tensor) -> None:
        """Give the label 1 to the predictions that are the best for some object."""
        is_best = match_quality_matrix == match_quality_matrix.amax(1, keepdim=True)
        match_labels.masked_fill_(is_best.any(0), 1)
