"""The error breakdown of TIDE (Bolya et al., 2020): what AP would gain if one kind of error were fixed."""

from typing import NamedTuple

import numpy as np

from toolkit import _C
from toolkit.annotations.table import Annotations
from toolkit.evaluation.detection.matching import Records, Scorer
from toolkit.evaluation.detection.protocol import UNCAPPED
from toolkit.evaluation.detection.summary import Summary
from toolkit.utils.threads import get_num_threads

KINDS = ("Cls", "Loc", "Both", "Dupe", "Bkg", "Miss")
_CLS, _LOC, _BOTH, _DUPE, _BKG = range(5)
_LANES = (*KINDS, "FalsePos", "FalseNeg", "unchanged")
_RECALLS = [percent / 100 for percent in range(101)]


class ErrorBreakdown(NamedTuple):
    """TIDE's figures, in percent.

    The fixes give a "Cls" error the right class, move a "Loc" error onto its object, and remove the other
    kinds. "FalsePos" ranks all false alarms below the hits, and "FalseNeg" removes all objects without a hit.
    Where two objects overlap a prediction equally, the choice follows COCO and not tidecv.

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


def break_down_errors(summary: Summary, kinds: np.ndarray, target: np.ndarray) -> ErrorBreakdown:
    """Try each fix on the predictions that are not hits at the first threshold, given `classify`'s result."""
    scorer, records = summary.scorer, summary.records
    counted = _best_of_each_image(summary)
    hit, false_alarm = (bits & counted for bits in records.outcome(0))
    unfound = summary.counted()
    unfound[records.partner[hit]] = False

    kinds = kinds.copy()
    # Under federated rules, nothing is known of a prediction that is not judged.
    kinds[~false_alarm if summary.protocol.federated else hit | ~counted] = -1
    aiming = np.flatnonzero((kinds == _CLS) | (kinds == _LOC))
    missed = unfound.copy()
    missed[target[aiming]] = False
    # Of the predictions that nearly found one missed object, only the best can be fixed into a hit.
    fixable = best_of_each(aiming[unfound[target[aiming]]], target, records.scores)

    # Each of _LANES is a lane of new records. A fixed prediction is a further record, of its object's class.
    def lanes(*names: str) -> int:
        return sum(1 << _LANES.index(name) for name in names)

    stays_false = np.array([lanes(*_LANES) - lanes(name, "FalsePos") for name in KINDS], np.uint64)
    objects = summary.ground_truth.annotations
    fixed = Records.merge(
        [
            records._replace(
                hits=hit * np.uint64(lanes(*_LANES)), false_alarms=false_alarm * stays_false.take(kinds)
            ),
            Records(
                records.image[fixable],
                objects.category[target[fixable]],
                records.scores[fixable],
                records.rank[fixable],
                target[fixable],
                np.uint64(1) << kinds[fixable].astype(np.uint64),
                np.zeros(len(fixable), np.uint64),
            ),
        ]
    )
    to_find = np.repeat(summary.objects[:, :1], len(_LANES), axis=1)
    for name, excused in (("Miss", missed), ("FalseNeg", unfound)):
        classes = scorer.class_of[objects.category[excused]]
        to_find[:, _LANES.index(name)] -= np.bincount(classes, minlength=len(to_find))
    *aps, base = _mean_aps(scorer, fixed, to_find)

    errors = *(kinds == kind for kind in range(len(KINDS) - 1)), missed, false_alarm, unfound
    counts = [int(np.count_nonzero(chosen)) for chosen in errors]
    gains = {name: max(ap - base, 0.0) for name, ap in zip(_LANES, aps, strict=False)}
    return ErrorBreakdown(base, gains, dict(zip(gains, counts, strict=True)), kinds)


def _best_of_each_image(summary: Summary) -> np.ndarray:
    """(P,) bool: the records that AP counts and that are within the cap for their whole image."""
    records, cap = summary.records, summary.protocol.max_dets[-1]
    kept = summary.scored.copy()
    if (over := np.bincount(records.image) > cap).any():
        rows = np.flatnonzero(kept & over[records.image])
        rows = rows[np.argsort(-records.scores[rows], kind="stable")]
        kept[rows[place_in_group(records.image[rows]) >= cap]] = False
    return kept


def classify(
    summary: Summary, predictions: Annotations, background_iou: float
) -> tuple[np.ndarray, np.ndarray]:
    """The (P,) error that each prediction is if it is no hit, and the object that it nearly found or -1."""
    scorer, threshold = summary.scorer, summary.protocol.iou_thresholds[0]
    (own, other), (own_object, other_object) = scorer.nearest(predictions, background_iou, summary.counted())
    is_loc = (own >= background_iou) & (own <= threshold)
    # The first that holds decides.
    tests = {_LOC: is_loc, _CLS: other >= threshold, _DUPE: own > threshold, _BKG: other <= background_iou}
    kinds = np.select([*tests.values()], np.array([*tests], np.int8), np.int8(_BOTH))
    return kinds, np.select([is_loc | (kinds == _DUPE), kinds == _BKG], [own_object, -1], other_object)


def _mean_aps(scorer: Scorer, records: Records, objects: np.ndarray) -> list[float]:
    """Each lane's AP in percent, over the classes that have (K, lanes) `objects` or predictions in it."""
    classes, lanes = objects.shape
    ranking = scorer.rank(records, lanes)
    grid = lanes, 1, [UNCAPPED], _RECALLS, 0, False
    # A lane without objects has no hits, so it gives 0 for any number of them.
    precision = _C.scoring.accumulate(records, ranking, np.maximum(objects, 1), *grid, get_num_threads())[2]
    per_class = precision.reshape(classes, lanes, len(_RECALLS)).mean(axis=2)
    judged = np.zeros(classes, np.uint64)
    used = ranking.lengths > 0
    judged[used] = np.bitwise_or.reduceat(
        records.false_alarms.take(ranking.values), ranking.offsets[:-1][used]
    )
    included = (objects > 0) | (judged[:, None] >> np.arange(lanes, dtype=np.uint64) & 1 > 0)
    # That fix only moves the false alarms behind the hits, so no class leaves the mean.
    included[:, _LANES.index("FalsePos")] = included[:, -1]
    return (100 * per_class.sum(axis=0) / np.maximum(included.sum(axis=0), 1)).tolist()


def best_of_each(rows: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of the `rows` that have one target, the first with the highest score. The best come first."""
    highest = np.full(targets.max(initial=0) + 1, -np.inf)
    np.maximum.at(highest, targets[rows], scores[rows])
    rows = rows[scores[rows] == highest[targets[rows]]]
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    return rows[place_in_group(targets[rows]) == 0]


def place_in_group(groups: np.ndarray) -> np.ndarray:
    """For each of (N,) group numbers, how many earlier ones are the same."""
    sizes = np.bincount(groups)
    place = np.empty(len(groups), np.int64)
    starts = np.repeat(np.cumsum(sizes) - sizes, sizes)
    place[np.argsort(groups, kind="stable")] = np.arange(len(groups)) - starts
    return place
