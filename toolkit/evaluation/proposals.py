"""The average recall of box proposals, which pairs boxes by overlap alone and takes no notice of classes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.evaluation.matching import Scorer, place_in_group
from toolkit.evaluation.protocol import coco_protocol


class ProposalRecall:
    """Counts the objects that an image's best `max_dets` proposals cover. Counts of images add up."""

    def __init__(self, ground_truth: AnnotationTable, max_dets: Any = None, **options: Any) -> None:
        caps = (100, 1000) if max_dets is None else np.atleast_1d(max_dets).tolist()
        self._scorer = Scorer(ground_truth, coco_protocol(max_dets=caps, **options))
        areas = range(len(self._scorer.protocol.area_ranges))
        self._counted = np.stack([self._scorer.counted(area) for area in areas])

    def count(self, proposals: Annotations) -> np.ndarray:
        """(M, A) objects covered for each cap and area range, added up over the IoU thresholds."""
        protocol = self._scorer.protocol
        best_first = np.argsort(-np.asarray(proposals.scores), kind="stable")
        rank = np.empty(len(proposals), np.int64)
        rank[best_first] = place_in_group(proposals.image[best_first])
        any_scored = np.full(len(proposals), self._scorer.class_of.argmax(), np.int32)
        pairs = self._scorer.pairs(replace(proposals, category=any_scored), min(protocol.iou_thresholds))
        proposal, target, iou = (column[np.argsort(-pairs[2], kind="stable")] for column in pairs)

        # Each cap and area range pairs the boxes anew. Giving each its own numbers lets one pass do them all.
        within_cap = rank[proposal] < np.array(protocol.max_dets)[:, None]
        allowed = within_cap[:, None] & self._counted[:, target]
        settings = math.prod(allowed.shape[:2])
        setting, pair = np.nonzero(allowed.reshape(settings, len(iou)))
        sides = [column[pair].astype(np.int64) * settings + setting for column in (proposal, target)]
        won = _pair_greedily(*sides)
        reached = np.searchsorted(sorted(protocol.iou_thresholds), iou[pair[won]], "right")
        return np.bincount(setting[won], reached, settings).reshape(allowed.shape[:2])

    def summarize(self, counts: Any, images: np.ndarray) -> dict[str, float]:
        """The figures in percent, from the sum of `count` over the (I,) bool `images`."""
        protocol = self._scorer.protocol
        objects = (self._counted & images[self._scorer.ground_truth.annotations.image]).sum(axis=1)
        with np.errstate(invalid="ignore"):
            recalls = 100 * counts / (objects * len(protocol.iou_thresholds))
        recalls = np.broadcast_to(recalls, (len(protocol.max_dets), len(objects)))
        return {
            f"AR{suffix}@{cap}": float(recalls[m, a])
            for m, cap in enumerate(protocol.max_dets)
            for a, suffix in enumerate(protocol.area_suffixes)
        }


def _pair_greedily(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The pairs that are taken when each in turn is, unless an earlier one took its left or its right."""
    taken, open_pairs = [np.empty(0, np.int64)], np.arange(len(left))
    while len(open_pairs):
        # A pair that comes first for both of its sides cannot be displaced.
        firsts = [np.unique(side[open_pairs], return_index=True)[1] for side in (left, right)]
        taken.append(won := open_pairs[np.intersect1d(firsts[0], firsts[1], assume_unique=True)])
        open_pairs = open_pairs[
            ~np.isin(left[open_pairs], left[won]) & ~np.isin(right[open_pairs], right[won])
        ]
    return np.concatenate(taken)
