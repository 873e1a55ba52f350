"""The last stage of evaluation: from merged records to precision, recall and the headline figures."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.annotations.columns import Ragged, offsets_of
from toolkit.evaluation.detection.matching import Records, Scorer, chosen_rows
from toolkit.evaluation.detection.protocol import UNCAPPED
from toolkit.evaluation.text import distinct_names
from toolkit.utils.threads import get_num_threads


class Summary:
    """Precision and recall over T thresholds, R recalls, K classes, A area ranges and M detection caps.

    The arrays are float64, indexed as pycocotools' are, and hold -1 where a class has no object to find.

    Attributes:
        recall: (T, K, A, M).
        images: (I,) bool, the images of the ground truth that count.
        objects: (K, A) int64 objects to find.
    """

    def __init__(self, scorer: Scorer, records: Records, image_ids: Iterable[Any] | None = None) -> None:
        self.scorer, self.records = scorer, records
        self.protocol, self.ground_truth = protocol, table = scorer.protocol, scorer.ground_truth
        self.images = chosen_rows(table, table.images, image_ids)

        classes, areas = scorer.num_classes, len(protocol.area_ranges)
        object_class = scorer.class_of[table.annotations.category]
        counts = [np.bincount(object_class[self.counted(a)], minlength=classes) for a in range(areas)]
        self.objects = np.stack(counts, axis=1)

        ranking = scorer.rank(records)
        if image_ids is not None:
            ranking = _keep(ranking, self.images[records.image[ranking.values]])
        if ranking.lengths.max(initial=0) > protocol.max_per_class:
            place = np.arange(len(ranking.values)) - np.repeat(ranking.offsets[:-1], ranking.lengths)
            ranking = _keep(ranking, place < protocol.max_per_class)
        self._ranking = ranking

        self._cap = len(protocol.max_dets) - 1
        caps = (*protocol.max_dets, UNCAPPED) if scorer.crowded else protocol.max_dets
        recall, area_under, precision, _ = self._accumulate(caps, self._cap, with_scores=False)
        self.recall = recall[:, :, : self._cap + 1].transpose(3, 0, 1, 2)
        # Each is (K, A, caps, T, samples), and a figure is a slice's mean. AP's caps start at the largest.
        sampled = precision if protocol.recall_thresholds else area_under[:, :, self._cap :, :, None]
        self._samples = {"AP": sampled, "AR": recall[..., None]}

    @property
    def precision(self) -> np.ndarray:
        """(T, R, K, A, M) the best precision at or beyond each recall."""
        return self._curves[0]

    @property
    def scores(self) -> np.ndarray:
        """(T, R, K, A, M) the score at which each recall is reached."""
        return self._curves[1]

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
    def scored(self) -> np.ndarray:
        """(P,) bool: the rows of `records` that are in `ranking`."""
        scored = np.zeros(len(self.records.image), bool)
        scored[self.ranking.values] = True
        return scored

    @cached_property
    def class_names(self) -> list[str]:
        """The K distinct names. Categories that share one are told apart by their ids."""
        if self.scorer.class_rows is None:
            return ["all"]
        categories = self.ground_truth.categories.take(self.scorer.class_rows)
        return distinct_names([*categories.names], categories.ids.tolist())

    @cached_property
    def stats(self) -> np.ndarray:
        """The protocol's standard figures as fractions, in the reference's order, with -1 for undefined."""
        return np.array([*self._standard.values()])

    @cached_property
    def summary(self) -> dict[str, float]:
        """`stats` by name, in percent, with NaN for undefined. Crowded ground truth adds "AP_uncapped"."""
        figures = dict(self._standard)
        if self.scorer.crowded:
            figures["AP_uncapped"] = self.mean("AP", cap=-1)
        return {name: value * 100 if value >= 0 else math.nan for name, value in figures.items()}

    def metrics(self) -> dict[str, float]:
        """What an evaluator reports, under Detectron2's keys: the AP figures, and perhaps each class's."""
        figures = {name: value for name, value in self.summary.items() if name.startswith("AP")}
        if "AP_by_class" in self.protocol.figures and len(self.class_names) > 1:
            per_class = (self.class_means("AP") * 100).tolist()
            figures.update(zip((f"AP-{name}" for name in self.class_names), per_class, strict=True))
        return figures

    def mean(self, figure: str, **where: Any) -> float:
        """A mean "AP" or "AR", or -1. `where` may give an `iou`, and an `area` and a `cap` by index."""
        # Classes vary fastest in pycocotools, and the order of a sum decides its last bit.
        samples, chosen = self._slice(figure, **where)
        values = np.empty((*samples.shape[1:], np.count_nonzero(chosen)))
        for index, at_threshold in enumerate(values):  # so that thousands of classes are copied only once
            at_threshold[:] = samples[chosen, index].T
        return float(values.ravel().mean()) if values.size else -1.0

    def class_means(self, figure: str, iou: float | None = None) -> np.ndarray:
        """(K,) "AP" or "AR" as fractions, at one threshold or over all. NaN where it is undefined."""
        samples, chosen = self._slice(figure, iou)
        means = np.full(len(self.objects), np.nan)
        if (samples := samples[chosen]).size:
            means[chosen] = samples.reshape(len(samples), -1).mean(axis=1)
        return means

    @cached_property
    def _curves(self) -> list[np.ndarray]:
        """These are many times the size of what the summary needs, so they wait until they are asked for."""
        arrays = self._accumulate(self.protocol.max_dets, 0, with_scores=True)[2:]
        return [array.transpose(3, 4, 0, 1, 2) for array in arrays]

    def _accumulate(self, caps: tuple[int, ...], first_cap: int, *, with_scores: bool) -> list[np.ndarray]:
        (classes, areas), thresholds = self.objects.shape, len(self.protocol.iou_thresholds)
        recalls = self.protocol.recall_thresholds
        grid = areas, thresholds, caps, recalls, first_cap, with_scores
        flat = _C.scoring.accumulate(self.records, self._ranking, self.objects, *grid, get_num_threads())
        curves = classes, areas, len(caps), thresholds
        samples = classes, areas, len(caps) - first_cap, thresholds, len(recalls)
        shapes = curves, curves, samples, samples if with_scores else (0,)
        return [array.reshape(shape) for array, shape in zip(flat, shapes, strict=True)]

    @cached_property
    def _standard(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        for group in self.protocol.figures:
            figure, _, by = group.partition("_by_")
            figures |= {figure + end: self.mean(figure, **where) for end, where in self._parts(by).items()}
        return figures

    def _parts(self, by: str) -> dict[str, dict[str, Any]]:
        """For each figure of a group, the end of its name and the arguments of `mean`."""
        match by:
            case "iou":
                return {"50": {"iou": 0.5}, "75": {"iou": 0.75}}
            case "area":
                return {suffix: {"area": a} for a, suffix in enumerate(self.protocol.area_suffixes) if a}
            case "cap":
                caps = enumerate(self.protocol.max_dets)
                return {"" if cap == UNCAPPED else f"@{cap}": {"cap": m} for m, cap in caps}
            case "frequency":
                categories = self.ground_truth.categories.take(np.asarray(self.scorer.class_rows))
                frequency = np.array([str(extras.get("frequency")) for extras in categories.extras], str)
                return {group: {"classes": frequency == group} for group in "rcf"}
            case "class":
                return {}
        return {"": {}}

    def _slice(
        self,
        figure: str,
        iou: float | None = None,
        area: int = 0,
        cap: int | None = None,
        classes: np.ndarray | bool = True,
    ) -> tuple[np.ndarray, np.ndarray]:
        """(K, thresholds, samples), which is empty if the protocol lacks `iou`, and the classes to use."""
        if cap is None:
            cap = self._cap if figure == "AR" else 0
        samples = self._samples[figure][:, area, cap]
        if iou is not None:
            index = self.protocol.threshold_index(iou)
            samples = samples[:, :0] if index is None else samples[:, index : index + 1]
        return samples, (self.objects[:, area] > 0) & classes


def _keep(ranking: Ragged, kept: np.ndarray) -> Ragged:
    return Ragged(ranking.values[kept], offsets_of(kept)[ranking.offsets])
