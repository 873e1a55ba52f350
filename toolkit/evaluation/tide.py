"""The error breakdown of TIDE (Bolya et al., 2020): what AP would gain if one kind of error were fixed."""

from typing import NamedTuple

import numpy as np

from toolkit.annotations.table import Annotations
from toolkit.evaluation.matching import place_in_group
from toolkit.evaluation.summary import Summary

KINDS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
_CLS, _LOC, _BOTH, _DUPE, _BKG = range(5)
_RECALLS = np.arange(101) / 100


class ErrorBreakdown(NamedTuple):
    """TIDE's figures, in percent.

    Attributes:
        base: the AP that the gains start from. As in tidecv, the cap is on all of an image's predictions,
            and a class with predictions but no objects counts as 0, so this can be below AP50.
        gains: for each of `KINDS`, and for all false positives ("FalsePos") and misses ("FalseNeg").
        counts: how many errors there are under each of those names.
        kinds: (P,) int8 index into `KINDS` of each prediction's error, or -1.
    """

    base: float
    gains: dict[str, float]
    counts: dict[str, int]
    kinds: np.ndarray


def break_down_errors(summary: Summary, predictions: Annotations, background_iou: float) -> ErrorBreakdown:
    """Sort the predictions that are not hits at the first threshold by their error, and try each fix."""
    scorer, records = summary.scorer, summary.records
    rows = _best_of_each_image(summary)
    hit, false_alarm = (bits[rows] for bits in records.outcome(0))
    classes = scorer.class_of[records.category[rows]]
    object_class = scorer.class_of[summary.ground_truth.annotations.category]
    unfound = summary.counted()
    unfound[records.partner[rows[hit]]] = False

    kinds, target = (column[rows] for column in _classify(summary, predictions, background_iou))
    # Under LVIS's rules, nothing is known of a prediction that is not judged.
    kinds[~false_alarm if summary.protocol.rules == "lvis" else hit] = -1
    aiming = np.flatnonzero((kinds == _CLS) | (kinds == _LOC))
    # Of the predictions that nearly found one object, only the best can be fixed into a hit.
    aimed_at, best = np.unique(target[aiming], return_index=True)
    fixable = np.zeros(len(rows), bool)
    fixable[aiming[best[unfound[aimed_at]]]] = True
    missed = unfound.copy()
    missed[aimed_at] = False

    def tally(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(chosen, minlength=scorer.num_classes)

    objects, judged = summary.objects[:, 0], hit | false_alarm
    base = _mean_ap(classes[judged], hit[judged], objects)
    fixed, counts = {}, {}
    for kind, name in enumerate(KINDS[:-1]):
        turned = fixable & (kinds == kind)
        kept = (judged & (kinds != kind)) | turned
        new_classes = classes.copy()
        new_classes[turned] = object_class[target[turned]]
        fixed[name], counts[name] = _mean_ap(new_classes[kept], (hit | turned)[kept], objects), kinds == kind
    fixed["Miss"] = _mean_ap(classes[judged], hit[judged], objects - tally(object_class[missed]))
    hits_first = np.concatenate([np.flatnonzero(hit), np.flatnonzero(false_alarm)])
    fixed["FalsePos"] = _mean_ap(classes[hits_first], hit[hits_first], objects)
    fixed["FalseNeg"] = _mean_ap(classes[judged], hit[judged], tally(classes[hit]))
    counts |= {"Miss": missed, "FalsePos": false_alarm, "FalseNeg": unfound}

    by_row = np.full(len(records.image), -1, np.int8)
    by_row[rows] = kinds
    gains = {name: max(ap - base, 0.0) for name, ap in fixed.items()}
    return ErrorBreakdown(base, gains, {name: int(errors.sum()) for name, errors in counts.items()}, by_row)


def _best_of_each_image(summary: Summary) -> np.ndarray:
    """The rows of the records that are within the cap of their image, in order of falling score."""
    records, rows = summary.records, np.sort(summary.ranking.values)
    rows = rows[np.lexsort((summary.scorer.image_place[records.image[rows]], -records.scores[rows]))]
    return rows[place_in_group(records.image[rows]) < summary.protocol.max_dets[-1]]


def _classify(
    summary: Summary, predictions: Annotations, background_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (P,) error that each prediction is if it is not a hit, and the annotation that it nearly found."""
    scorer, threshold = summary.scorer, summary.protocol.iou_thresholds[0]
    pairs = scorer.pairs(predictions, background_iou)
    prediction, annotation, iou = (column[summary.counted()[pairs[1]]] for column in pairs)
    object_class = scorer.class_of[summary.ground_truth.annotations.category]
    same_class = scorer.class_of[predictions.category[prediction]] == object_class[annotation]

    def nearest(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = np.flatnonzero(chosen)[np.diff(prediction[chosen], prepend=-1) != 0]
        overlap, partner = np.full(len(predictions), -1.0), np.full(len(predictions), -1)
        overlap[prediction[firsts]], partner[prediction[firsts]] = iou[firsts], annotation[firsts]
        return overlap, partner

    (own, own_object), (other, other_object) = nearest(same_class), nearest(~same_class)
    tests = {
        _LOC: (own >= background_iou) & (own <= threshold),
        _CLS: other >= threshold,
        _DUPE: own > threshold,
        _BKG: other <= background_iou,
    }
    kinds = np.select([*tests.values()], [*tests], _BOTH)
    return kinds, np.where(kinds == _LOC, own_object, other_object)


def _mean_ap(classes: np.ndarray, hit: np.ndarray, objects: np.ndarray) -> float:
    """101-point AP in percent of ranked predictions, over the classes that have objects or predictions."""
    sizes = np.bincount(classes, minlength=len(objects))
    small = classes.astype(np.min_scalar_type(len(objects)))  # NumPy radix-sorts narrow integers
    total = 0.0
    for hits, count in zip(
        np.split(hit[np.argsort(small, kind="stable")], np.cumsum(sizes)), objects, strict=False
    ):
        places = np.flatnonzero(hits) + 1
        found = np.arange(1, len(places) + 1)
        best = np.maximum.accumulate(np.append(found / places, 0)[::-1])[::-1]
        total += best[np.searchsorted(found / max(count, 1), _RECALLS)].mean()
    return 100 * float(total) / max(int(np.count_nonzero(sizes + objects)), 1)
