"""The average recall of box proposals, which pairs boxes by overlap alone and takes no notice of classes."""

from dataclasses import replace
from typing import Any

import numpy as np

from toolkit.annotations.table import Annotations, AnnotationTable
from toolkit.evaluation.detection.matching import Scorer
from toolkit.evaluation.detection.protocol import Protocol


class ProposalRecall:
    """Counts the objects that an image's best `max_dets` proposals cover. Counts of images add up."""

    def __init__(self, ground_truth: AnnotationTable, max_dets: Any = None, **options: Any) -> None:
        caps = (100, 1000) if max_dets is None else np.atleast_1d(max_dets)
        options |= {"max_dets": caps, "class_agnostic": True}
        self._scorer = Scorer(ground_truth, Protocol().configured(**options))

    def count(self, proposals: Annotations) -> np.ndarray:
        """(M, A) objects covered for each cap and area range, added up over the IoU thresholds."""
        any_scored = np.full(len(proposals), self._scorer.class_of.argmax(), np.int32)
        counts = self._scorer.cover(replace(proposals, category=any_scored))
        return counts.reshape(len(counts), len(self._scorer.protocol.area_ranges), -1).sum(axis=2)

    def summarize(self, counts: Any, images: np.ndarray) -> dict[str, float]:
        """The figures in percent, from the sum of `count` over the (I,) bool `images`."""
        protocol = self._scorer.protocol
        chosen = images[self._scorer.ground_truth.annotations.image]
        objects = np.array(
            [(self._scorer.counted(a) & chosen).sum() for a in range(len(protocol.area_ranges))]
        )
        with np.errstate(invalid="ignore"):
            recalls = 100 * counts / (objects * len(protocol.iou_thresholds))
        recalls = np.broadcast_to(recalls, (len(protocol.max_dets), len(objects)))
        return {
            f"AR{suffix}@{cap}": float(recalls[m, a])
            for m, cap in enumerate(protocol.max_dets)
            for a, suffix in enumerate(protocol.area_suffixes)
        }
