"""The result of an evaluation: its summary, and the diagnostics that say why it is what it is."""

import math
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from toolkit.annotations.table import Annotations
from toolkit.evaluation.detection.matching import Records, Scorer
from toolkit.evaluation.detection.summary import Summary
from toolkit.evaluation.diagnostics import BACKGROUND_IOU
from toolkit.evaluation.text import format_threshold
from toolkit.utils.errors import InputError, unknown_name

# Methods import their diagnostics, so that a command that only scores starts sooner.
if TYPE_CHECKING:
    from toolkit.evaluation.diagnostics.bootstrap import Comparison
    from toolkit.evaluation.diagnostics.tide import ErrorBreakdown


class OperatingPoint(NamedTuple):
    """What keeping the predictions that score `threshold` or more gives, as fractions."""

    threshold: float
    f1: float
    precision: float
    recall: float


class Curve(NamedTuple):
    """(P,) float64 raw precision and recall at each distinct score, from the highest score down."""

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-300)

    def best_f1(self) -> OperatingPoint:
        """The point with the best F1. Without any hit, the threshold is NaN and the rest is 0."""
        if not (self.precision > 0).any():
            return OperatingPoint(math.nan, 0.0, 0.0, 0.0)
        f1 = self.f1
        best = f1.argmax()
        return OperatingPoint(*(float(c[best]) for c in (self.scores, f1, self.precision, self.recall)))

    def printed(self, threshold: float) -> str:
        """One of `scores` as a short number that keeps the same predictions, or "-" for NaN."""
        if math.isnan(threshold):
            return "-"
        lower = bisect_left(self.scores[::-1], threshold)
        return format_threshold(float(threshold), float(self.scores[-lower]) if lower else -math.inf)


class Matches(NamedTuple):
    """What became of each row of the predictions (P) and of the ground truth (N) at one threshold.

    Attributes:
        hit, false_alarm: (P,) bool. A prediction that is neither is ignored, over the cap or below the score.
        partner: (P,) int32 annotation row of each hit, else -1.
        missed: (N,) bool objects that no hit found.
        ignored: (N,) bool annotations that did not have to be found.
    """

    hit: np.ndarray
    false_alarm: np.ndarray
    partner: np.ndarray
    missed: np.ndarray
    ignored: np.ndarray


class EvaluationResult(Summary):
    """A `Summary` with diagnostics. These are for the first area range and the largest cap.

    An `iou` argument must be one of the protocol's thresholds, except for the confusion matrix and `pairs`.

    Attributes:
        predictions: the columns that `records` came from, row for row, if they were kept.
    """

    def __init__(
        self,
        scorer: Scorer,
        records: Records,
        image_ids: Iterable[Any] | None = None,
        predictions: Annotations | None = None,
    ) -> None:
        super().__init__(scorer, records, image_ids)
        self.predictions = predictions
        self._outcomes: dict[int, list[np.ndarray]] = {}
        self._errors: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def subset(self, image_ids: Iterable[Any]) -> "EvaluationResult":
        """The result on some images of the ground truth, without matching again."""
        return EvaluationResult(self.scorer, self.records, image_ids, self.predictions)

    def per_class(self) -> dict[str, np.ndarray]:
        """(K,) columns: "name", "AP", "AP50", "AP75", "AR" (percent or NaN), "objects", "predictions"."""
        return {
            "name": np.array(self.class_names, object),
            "AP": self.class_means("AP") * 100,
            "AP50": self.class_means("AP", 0.5) * 100,
            "AP75": self.class_means("AP", 0.75) * 100,
            "AR": self.class_means("AR") * 100,
            "objects": self.objects[:, 0],
            "predictions": self.ranking.lengths,
        }

    def pr_curve(self, name: str | int | None = None, iou: float = 0.5) -> Curve:
        """The curve of one class, by name or by its index in `class_names`, or of all classes pooled."""
        hit, false_alarm = self._outcome(iou)
        if name is None:
            rows, objects = self._by_score, self.objects[:, 0].sum()
        else:
            if isinstance(name, str) and name not in self.class_names:
                raise unknown_name("class", name, self.class_names)
            k = range(len(self.class_names))[self.class_names.index(name) if isinstance(name, str) else name]
            rows, objects = self.ranking[k], self.objects[k, 0]
        rows = rows[hit[rows] | false_alarm[rows]]
        scores = self.records.scores[rows]
        # No threshold separates equal scores, so they make one point.
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))
        hits = np.cumsum(hit[rows])[ends]
        return Curve(scores[ends], hits / (ends + 1), hits / max(objects, 1))

    def best_f1(self, name: str | int | None = None, iou: float = 0.5) -> OperatingPoint:
        """The score threshold with the best F1, for one class or for all classes pooled."""
        return self.pr_curve(name, iou).best_f1()

    def best_f1_per_class(self) -> dict[str, list[Any]]:
        """At the first IoU: "F1", "precision" and "recall" (percent or NaN), and "threshold" as text.

        Keeping the scores that reach that short number gives exactly those figures.
        """
        columns: dict[str, list[Any]] = {"F1": [], "precision": [], "recall": [], "threshold": []}
        for k, objects in enumerate(self.objects[:, 0].tolist()):
            curve = self.pr_curve(k, self.protocol.iou_thresholds[0])
            threshold, *fractions = curve.best_f1()
            percents = [100 * fraction if objects else math.nan for fraction in fractions]
            for column, value in zip(columns.values(), [*percents, curve.printed(threshold)], strict=True):
                column.append(value)
        return columns

    def matches(self, score_threshold: float = -math.inf) -> Matches:
        """Hits, false alarms and misses by row, at the protocol's first IoU threshold."""
        hit, false_alarm = self._outcome(self.protocol.iou_thresholds[0], score_threshold)
        counted = self.counted()
        missed = counted.copy()
        missed[self.records.partner[hit]] = False
        return Matches(hit, false_alarm, np.where(hit, self.records.partner, -1), missed, ~counted)

    def per_image(self, score_threshold: float = -math.inf, iou: float = 0.5) -> dict[str, np.ndarray]:
        """Columns "image_id", "hits", "false_alarms" and "misses", in the order of the ground truth."""
        table = self.ground_truth
        images = [self.records.image[chosen] for chosen in self._outcome(iou, score_threshold)]
        images.append(table.annotations.image[self.counted()])
        hits, false_alarms, objects = (np.bincount(rows, minlength=len(table.images)) for rows in images)
        columns = {
            "image_id": table.images.ids,
            "hits": hits,
            "false_alarms": false_alarms,
            "misses": objects - hits,
        }
        return {name: column[self.images] for name, column in columns.items()}

    def bare_images(self) -> tuple[np.ndarray, int]:
        """(I,) bool images that have objects but no prediction, and how many images have objects."""
        table = self.ground_truth
        labelled, predicted = np.zeros((2, len(table.images)), bool)
        labelled[table.annotations.image[self.counted()]] = True
        # An image's rows usually lie together, and the first of them is enough.
        image = self.records.image
        predicted[image[:1]] = predicted[image[1:][image[1:] != image[:-1]]] = True
        return labelled & ~predicted, int(labelled.sum())

    def incompleteness(self) -> str:
        """A warning if many images have no prediction, as after a run that stopped early. Otherwise ""."""
        bare, labelled = self.bare_images()
        if bare.sum() <= 0.2 * labelled:
            return ""
        return (
            f"{bare.sum()} of the {labelled} images with objects have no prediction, so those objects count "
            "as misses. To score only some images, give image_ids= or --image-ids."
        )

    def pairs(self, score_threshold: float = 0.5, iou: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
        """The prediction and the annotation behind each count of the confusion matrix, as rows or -1.

        AP's hits come first. Its false alarms then take its missed objects, whatever their class,
        best score first. A prediction that AP ignores, such as one on a crowd, is left out.
        """
        scorer, predictions = self.scorer, self.kept_predictions()
        chosen = self.scored & (self.records.scores >= score_threshold)
        # Records name the matched object only at the first threshold.
        own = (
            self.records
            if self.protocol.threshold_index(iou) == 0
            else scorer.match_at(predictions, chosen, iou)
        )
        hit, false_alarm = (np.flatnonzero(bits & chosen) for bits in own.outcome(0))
        missed = self.counted()
        missed[own.partner[hit]] = False
        partner = scorer.match_across_classes(predictions, false_alarm, iou, missed)[false_alarm]

        true, predicted = self.classes_of(false_alarm, partner)
        # Matching only the nearest object can leave a false alarm beside a missed object of its own class.
        partner[true == predicted] = -1
        missed[partner[partner >= 0]] = False
        return (
            np.concatenate([hit, false_alarm, np.full(missed.sum(), -1)]),
            np.concatenate([own.partner[hit], partner, np.flatnonzero(missed)]),
        )

    def classes_of(self, predictions: np.ndarray, objects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The int64 true and predicted class of some rows. A row of -1 is the background, class K."""
        class_of = np.append(self.scorer.class_of, self.scorer.num_classes).astype(np.int64)
        true = np.append(self.ground_truth.annotations.category, -1)[objects]
        return class_of[true], class_of[np.append(self.records.category, -1)[predictions]]

    def confusion_matrix(self, score_threshold: float = 0.5, iou: float = 0.5) -> np.ndarray:
        """(K + 1, K + 1) int64 counts of `pairs`, with the true class as the row and background last."""
        true, predicted = self.classes_of(*self.pairs(score_threshold, iou))
        size = self.scorer.num_classes + 1
        return np.bincount(true * size + predicted, minlength=size * size).reshape(size, size)

    def mistakes(self, score_threshold: float = 0.5) -> dict[str, np.ndarray]:
        """Every false alarm, and then every miss that is not the object of a "Cls" or "Loc" among those.

        Returns:
            These columns, at the first IoU threshold. A row of -1 is none.

            - "kind": one of TIDE's, or "Low" for an object whose hit scores below the threshold.
            - "prediction": its row. For a miss, the best one that came near, whatever its score.
            - "object": the row of the annotation, and "similarity": the IoU or OKS of the two, or NaN.
            - "confused": whether the confusion matrix counts it as one class taken for another.
            - "suspect": whether the label may be what is wrong. The prediction is confused or on the
              background, and scores at least as high as the lowest quarter of the hits.
        """
        from toolkit.evaluation.diagnostics.mistakes import list_mistakes

        return list_mistakes(self, score_threshold)

    def changes(
        self, other: "EvaluationResult", score_threshold: float = 0.5, other_threshold: float = 0.5
    ) -> dict[str, np.ndarray]:
        """The objects that only this result finds ("kind" is "Gained") or only `other` does ("Lost").

        "object", "prediction" and "similarity" are as for a miss in `mistakes`. "other_prediction" and
        "other_similarity" are those of `other`.
        """
        from toolkit.evaluation.diagnostics.mistakes import list_changes

        return list_changes(self, other, score_threshold, other_threshold)

    def errors(self, background_iou: float = BACKGROUND_IOU) -> "ErrorBreakdown":
        """TIDE's breakdown at the first IoU threshold: what fixing each kind of error would gain."""
        from toolkit.evaluation.diagnostics.tide import break_down_errors

        return break_down_errors(self, *self.nearest_errors(background_iou))

    def nearest_errors(self, background_iou: float = BACKGROUND_IOU) -> tuple[np.ndarray, np.ndarray]:
        """What `tide.classify` gives. It is kept for the next call, so do not change it."""
        from toolkit.evaluation.diagnostics.tide import classify

        if background_iou not in self._errors:
            self._errors[background_iou] = classify(self, self.kept_predictions(), background_iou)
        return self._errors[background_iou]

    def compare(
        self, other: "EvaluationResult", resamples: int = 1000, confidence: float = 0.95, seed: int = 0
    ) -> "Comparison":
        """This AP minus that of `other`, with a paired bootstrap interval over images."""
        from toolkit.evaluation.diagnostics.bootstrap import paired_bootstrap

        return paired_bootstrap(self, other, resamples, confidence, seed)

    @cached_property
    def _by_score(self) -> np.ndarray:
        return np.argsort(-self.records.scores)

    def _outcome(self, iou: float, score_threshold: float = -math.inf) -> list[np.ndarray]:
        """(P,) bool hits and false alarms among the predictions that AP counts."""
        if (lane := self.protocol.threshold_index(iou)) is None:
            known = ", ".join(f"{t:g}" for t in self.protocol.iou_thresholds)
            raise InputError(
                f"Matching ran at IoU {known}. Add {iou} to iou_thresholds, or choose one of those."
            )
        if lane not in self._outcomes:
            self._outcomes[lane] = [bits & self.scored for bits in self.records.outcome(lane)]
            for bits in self._outcomes[lane]:
                bits.flags.writeable = False
        if score_threshold == -math.inf:
            return self._outcomes[lane]
        return [bits & (self.records.scores >= score_threshold) for bits in self._outcomes[lane]]

    def kept_predictions(self) -> Annotations:
        """`predictions`, or an error that says how to keep them."""
        if self.predictions is None:
            raise InputError(
                "This compares predictions with objects of other classes, but only their records were kept. "
                "Build the evaluator with keep_predictions=True."
            )
        return self.predictions
