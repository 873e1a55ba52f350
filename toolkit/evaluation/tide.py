"""The error breakdown of TIDE (Bolya et al., 2020): what AP would gain if one kind of error were fixed."""

from typing import NamedTuple

import numpy as np

from toolkit import _C
from toolkit.annotations.table import Annotations
from toolkit.evaluation.matching import Records, Scorer, place_in_group
from toolkit.evaluation.protocol import UNCAPPED
from toolkit.evaluation.summary import Summary
from toolkit.utils.threads import get_num_threads

KINDS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
_CLS, _LOC, _BOTH, _DUPE, _BKG = range(5)
_LANES = (*KINDS, "FalsePos", "FalseNeg", "unchanged")
_RECALLS = [percent / 100 for percent in range(101)]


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
    counted = _best_of_each_image(summary)
    hit, false_alarm = (bits & counted for bits in records.outcome(0))
    unfound = summary.counted()
    unfound[records.partner[hit]] = False

    kinds, target = _classify(summary, predictions, background_iou)
    # Under LVIS's rules, nothing is known of a prediction that is not judged.
    kinds[~false_alarm if summary.protocol.rules == "lvis" else hit | ~counted] = -1
    aiming = np.flatnonzero((kinds == _CLS) | (kinds == _LOC))
    missed = unfound.copy()
    missed[target[aiming]] = False
    # Of the predictions that nearly found one missed object, only the best can be fixed into a hit.
    aiming = aiming[unfound[target[aiming]]]
    aiming = aiming[np.argsort(-records.scores[aiming], kind="stable")]
    fixable = aiming[place_in_group(target[aiming]) == 0]

    # Each of _LANES is a lane of new records. A fixed prediction is a further record, of its object's class.
    def lanes(*names: str) -> int:
        return sum(1 << _LANES.index(name) for name in names)

    stays_false = np.array([lanes(*_LANES) - lanes(name, "FalsePos") for name in KINDS], np.uint64)
    rows = np.flatnonzero(hit | false_alarm)
    sources = np.concatenate([rows, fixable])
    objects = summary.ground_truth.annotations
    fixed = Records(
        records.image[sources],
        np.concatenate([records.category[rows], objects.category[target[fixable]]]),
        records.scores[sources],
        records.rank[sources],
        records.partner[sources],
        np.concatenate([hit[rows] * lanes(*_LANES), 1 << kinds[fixable].astype(np.int64)]).astype(np.uint64),
        np.concatenate([false_alarm[rows] * stays_false[kinds[rows]], np.zeros(len(fixable), np.uint64)]),
    )
    to_find = np.repeat(summary.objects[:, :1], len(_LANES), axis=1)
    for name, excused in (("Miss", missed), ("FalseNeg", unfound)):
        classes = scorer.class_of[objects.category[excused]]
        to_find[:, _LANES.index(name)] -= np.bincount(classes, minlength=len(to_find))
    *aps, base = _mean_aps(scorer, fixed, to_find)

    by_kind = np.bincount(kinds[kinds >= 0], minlength=len(KINDS) - 1).tolist()
    counts = [*by_kind, *(int(np.count_nonzero(errors)) for errors in (missed, false_alarm, unfound))]
    gains = {name: max(ap - base, 0.0) for name, ap in zip(_LANES, aps, strict=False)}
    return ErrorBreakdown(base, gains, dict(zip(gains, counts, strict=True)), kinds)


def _best_of_each_image(summary: Summary) -> np.ndarray:
    """(P,) bool: the records that AP counts and that are within the cap for their whole image."""
    records, cap = summary.records, summary.protocol.max_dets[-1]
    kept = np.zeros(len(records.image), bool)
    kept[summary.ranking.values] = True
    rows = np.flatnonzero(kept & (np.bincount(records.image) > cap)[records.image])
    rows = rows[np.argsort(-records.scores[rows], kind="stable")]
    kept[rows[place_in_group(records.image[rows]) >= cap]] = False
    return kept


def _classify(
    summary: Summary, predictions: Annotations, background_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (P,) error that each prediction is if it is not a hit, and the annotation that it nearly found."""
    scorer, threshold = summary.scorer, summary.protocol.iou_thresholds[0]
    prediction, annotation, iou = scorer.pairs(predictions, background_iou)
    object_class = scorer.class_of[summary.ground_truth.annotations.category]
    same_class = scorer.class_of[predictions.category[prediction]] == object_class[annotation]

    def nearest(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = np.flatnonzero(chosen)[np.diff(prediction[chosen], prepend=-1) != 0]
        overlap, partner = np.full(len(predictions), -1.0), np.full(len(predictions), -1)
        overlap[prediction[firsts]], partner[prediction[firsts]] = iou[firsts], annotation[firsts]
        return overlap, partner

    counts = summary.counted()[annotation]
    (own, own_object), (other, other_object) = nearest(counts & same_class), nearest(counts & ~same_class)
    tests = {
        _LOC: (own >= background_iou) & (own <= threshold),
        _CLS: other >= threshold,
        _DUPE: own > threshold,
        _BKG: other <= background_iou,
    }
    kinds = np.select([*tests.values()], [*tests], _BOTH).astype(np.int8)
    return kinds, np.where(kinds == _LOC, own_object, other_object)


def _mean_aps(scorer: Scorer, records: Records, objects: np.ndarray) -> list[float]:
    """Each lane's AP in percent, over the classes that have (K, lanes) `objects` or predictions in it."""
    classes, lanes = objects.shape
    ranking = scorer.rank(records, lanes)
    grid = lanes, 1, [UNCAPPED], _RECALLS, 0, True
    precision = _C.scoring.accumulate(records, ranking, objects, *grid, get_num_threads())[2]
    per_class = np.maximum(precision.reshape(classes, lanes, len(_RECALLS)).mean(axis=2), 0)
    judged = np.zeros(classes, np.uint64)
    used = ranking.lengths > 0
    judged[used] = np.bitwise_or.reduceat(
        (records.hits | records.false_alarms)[ranking.values], ranking.offsets[:-1][used]
    )
    included = (objects > 0) | (judged[:, None] >> np.arange(lanes, dtype=np.uint64) & 1 > 0)
    # That fix only moves the false alarms behind the hits, so no class leaves the mean.
    included[:, _LANES.index("FalsePos")] = included[:, -1]
    return (100 * per_class.sum(axis=0) / np.maximum(included.sum(axis=0), 1)).tolist()
