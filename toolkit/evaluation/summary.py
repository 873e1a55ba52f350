"""The last stage of evaluation: from merged records to precision, recall and the headline figures."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, offsets_of
from toolkit.evaluation.matching import Records, Scorer, chosen_images
from toolkit.evaluation.protocol import UNCAPPED
from toolkit.utils.threads import get_num_threads


class Summary:
    """Precision and recall over T thresholds, R recalls, K classes, A area ranges and M detection caps.

    The arrays are float64, indexed as pycocotools' are, and hold -1 where a class has no object to find.

    Attributes:
        precision, scores: (T, R, K, A, M) the best precision at or beyond each recall, and the score there.
        recall: (T, K, A, M).
        images: (I,) bool, the images of the ground truth that count.
        objects: (K, A) int64 objects to find.
    """

    def __init__(self, scorer: Scorer, records: Records, image_ids: Iterable[Any] | None = None) -> None:
        self.scorer, self.records = scorer, records
        self.protocol, self.ground_truth = protocol, table = scorer.protocol, scorer.ground_truth
        self.images = chosen_images(table, image_ids)

        classes, areas = scorer.num_classes, len(protocol.area_ranges)
        object_class = scorer.class_of[table.annotations.category]
        counts = [np.bincount(object_class[self.counted(a)], minlength=classes) for a in range(areas)]
        self.objects = np.stack(counts, axis=1)

        class_of, threads = scorer.class_of.tolist(), get_num_threads()
        ranking = Ragged(
            *_C.scoring.rank(records, protocol.lanes, class_of, classes, scorer.image_place, threads)
        )
        if image_ids is not None:
            ranking = _keep(ranking, self.images[records.image[ranking.values]])
        if ranking.lengths.max(initial=0) > protocol.max_per_class:
            place = np.arange(len(ranking.values)) - np.repeat(ranking.offsets[:-1], ranking.lengths)
            ranking = _keep(ranking, place < protocol.max_per_class)
        self._ranking = ranking

        caps = [*protocol.max_dets, UNCAPPED] if scorer.crowded else protocol.max_dets
        thresholds, recalls = len(protocol.iou_thresholds), protocol.recall_thresholds
        flat = _C.scoring.accumulate(
            records, ranking, self.objects, areas, thresholds, caps, recalls, threads
        )
        shape = (classes, areas, len(caps), thresholds)
        recall, area_under = (array.reshape(shape) for array in flat[:2])
        precision, scores = (array.reshape(*shape, len(recalls)) for array in flat[2:])
        self._cap = len(protocol.max_dets) - 1
        self.recall = recall[:, :, : self._cap + 1].transpose(3, 0, 1, 2)
        self.precision = precision[:, :, : self._cap + 1].transpose(3, 4, 0, 1, 2)
        self.scores = scores[:, :, : self._cap + 1].transpose(3, 4, 0, 1, 2)
        # Each is (K, A, M, T, samples), and a figure is the mean of a slice.
        self._samples = {"AP": precision if recalls else area_under[..., None], "AR": recall[..., None]}

    def counted(self, area_index: int = 0) -> np.ndarray:
        """(N,) bool: the annotations that are there to be found, in one area range of the chosen images."""
        return self.scorer.counted(area_index) & self.images[self.ground_truth.annotations.image]

    @cached_property
    def ranking(self) -> Ragged:
        """`ranking[k]` is the rows of `records` that AP counts for class k, best first."""
        if not self.scorer.crowded:
            return self._ranking
        return _keep(self._ranking, self.records.rank[self._ranking.values] < self.protocol.max_dets[-1])

    @cached_property
    def class_names(self) -> list[str]:
        """The K distinct names. Categories that share one are told apart by their ids."""
        if self.scorer.class_rows is None:
            return ["all"]
        categories = self.ground_truth.categories.take(self.scorer.class_rows)
        uses = Counter(categories.names)
        pairs = zip(categories.names, categories.ids.tolist(), strict=True)
        return [name if uses[name] == 1 else f"{name} ({key})" for name, key in pairs]

    @cached_property
    def stats(self) -> np.ndarray:
        """The protocol's standard figures as fractions, in the reference's order, with -1 for undefined."""
        return np.array([*self._standard.values()])

    @cached_property
    def summary(self) -> dict[str, float]:
        """`stats` by name, in percent, with NaN for undefined. Crowded ground truth adds "AP_uncapped"."""
        figures = dict(self._standard)
        if self.scorer.crowded:
            figures["AP_uncapped"] = self._mean("AP", cap=-1)
        return {name: value * 100 if value >= 0 else math.nan for name, value in figures.items()}

    def metrics(self) -> dict[str, float]:
        """What an evaluator reports, under Detectron2's keys: the AP figures, and for COCO each class's."""
        figures = {name: value for name, value in self.summary.items() if name.startswith("AP")}
        if self.protocol.rules == "coco" and len(self.class_names) > 1:
            per_class = (self.class_means("AP") * 100).tolist()
            figures.update(zip((f"AP-{name}" for name in self.class_names), per_class, strict=True))
        return figures

    def class_means(self, figure: str, iou: float | None = None) -> np.ndarray:
        """(K,) "AP" or "AR" as fractions, at one threshold or over all. NaN where it is undefined."""
        samples = self._at(self._samples[figure][:, 0, self._cap], iou)
        if not samples.size:
            return np.full(len(samples), np.nan)
        return np.where(self.objects[:, 0] > 0, samples.reshape(len(samples), -1).mean(axis=1), np.nan)

    @cached_property
    def _standard(self) -> dict[str, float]:
        protocol = self.protocol
        sizes = protocol.area_suffixes

        def family(figure: str, *, by_iou: bool) -> dict[str, float]:
            strict = {f"{figure}{t}": self._mean(figure, iou=t / 100) for t in (50, 75) if by_iou}
            return strict | {figure + sizes[a]: self._mean(figure, area=a) for a in range(1, len(sizes))}

        figures = {"AP": self._mean("AP")} | family("AP", by_iou=True)
        if protocol.rules == "voc":
            return figures
        if protocol.rules == "lvis":
            categories = self.ground_truth.categories.take(np.asarray(self.scorer.class_rows))
            frequency = np.array([str(extras.get("frequency")) for extras in categories.extras], str)
            figures |= {f"AP{group}": self._mean("AP", classes=frequency == group) for group in "rcf"}
        if protocol.iou_type == "keypoints":
            return figures | {"AR": self._mean("AR")} | family("AR", by_iou=True)
        for m, cap in enumerate(protocol.max_dets):
            figures["AR" if cap == UNCAPPED else f"AR@{cap}"] = self._mean("AR", cap=m)
        return figures | family("AR", by_iou=False)

    def _at(self, samples: np.ndarray, iou: float | None) -> np.ndarray:
        """(K, T, samples) narrowed to one threshold, or to none if the protocol lacks it."""
        if iou is None:
            return samples
        index = self.protocol.threshold_index(iou)
        return samples[:, :0] if index is None else samples[:, index : index + 1]

    def _mean(
        self,
        figure: str,
        *,
        iou: float | None = None,
        area: int = 0,
        cap: int | None = None,
        classes: np.ndarray | bool = True,
    ) -> float:
        samples = self._at(self._samples[figure][:, area, self._cap if cap is None else cap], iou)
        # Classes vary fastest in pycocotools, and the order of a sum decides its last bit.
        values = samples[(self.objects[:, area] > 0) & classes].transpose(1, 2, 0).ravel()
        return float(values.mean()) if values.size else -1.0


def _keep(ranking: Ragged, kept: np.ndarray) -> Ragged:
    return Ragged(ranking.values[kept], offsets_of(kept)[ranking.offsets])
