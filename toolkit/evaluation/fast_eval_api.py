"""The engine behind the interface of pycocotools' `COCOeval`, for code that already holds its objects."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import zip_longest
from typing import Any

import numpy as np

from toolkit.annotations.table import AnnotationTable
from toolkit.evaluation.detection.benchmarks import COCO
from toolkit.evaluation.detection.files import read_ground_truth, read_predictions, score
from toolkit.evaluation.detection.protocol import COCO_SIGMAS
from toolkit.evaluation.detection.result import EvaluationResult
from toolkit.evaluation.text import format_summary
from toolkit.utils.errors import InputError

_UNUSED_METHODS = ("_prepare", "computeIoU", "computeOks", "evaluateImg")


@dataclass
class Params:
    """The options under pycocotools' names. Change them before `evaluate`."""

    iouType: str = "segm"
    imgIds: Any = field(default_factory=list)
    catIds: Any = field(default_factory=list)
    useCats: int = 1
    useSegm: int | None = None

    def __post_init__(self) -> None:
        standard = COCO.configured(self.iouType)
        self.iouThrs, self.recThrs = np.array(standard.iou_thresholds), np.array(standard.recall_thresholds)
        self.maxDets = list(standard.max_dets)
        self.areaRngLbl = list(standard.area_ranges)
        self.areaRng = [list(ends) for ends in standard.area_ranges.values()]
        self.kpt_oks_sigmas = np.array(COCO_SIGMAS)


class COCOeval_opt:
    """Call `evaluate`, `accumulate` and `summarize` in turn. The two `COCO` objects are not changed.

    Attributes:
        eval: after `accumulate`, "precision", "recall", "scores", "counts", "params" and "date".
        stats: after `summarize`, the standard figures. Those without a cap in their name are at the largest.
        result: after `evaluate`, the `EvaluationResult`, with its diagnostics.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if overridden := [name for name in _UNUSED_METHODS if name in vars(cls)]:
            raise TypeError(
                f"{cls.__name__} defines {' and '.join(overridden)}, which would never be called. "
                "Change `params`, or derive it from pycocotools' COCOeval."
            )

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        self.cocoGt, self.cocoDt, self.params = cocoGt, cocoDt, Params(iouType)
        if cocoGt is not None:
            self.params.imgIds, self.params.catIds = sorted(cocoGt.getImgIds()), sorted(cocoGt.getCatIds())
        self.result: EvaluationResult | None = None
        self.eval: dict[str, Any] = {}
        self.stats = np.empty(0)

    def evaluate(self) -> None:
        p = self.params
        if p.useSegm is not None:
            p.iouType = "segm" if p.useSegm == 1 else "bbox"
        # Code that reads only `eval` changes the ranges and leaves their names.
        named = zip_longest(p.areaRngLbl[: len(p.areaRng)], p.areaRng)
        area_ranges = {name or f"range{a}": ends for a, (name, ends) in enumerate(named)}
        if len(area_ranges) != len(p.areaRng):
            raise InputError(f"params.areaRngLbl has a name twice: {p.areaRngLbl}.")
        protocol = COCO.configured(
            p.iouType,
            max_dets=p.maxDets,
            iou_thresholds=p.iouThrs,
            recall_thresholds=p.recThrs,
            area_ranges=area_ranges,
            category_ids=p.catIds,
            class_agnostic=not p.useCats,
            sigmas=p.kpt_oks_sigmas,
        )
        fields = protocol.fields
        truth = _covering(self.cocoGt.dataset, fields, p)
        # As in pycocotools, predictions of other categories than those asked for take no part.
        wanted = set(p.catIds)
        rows = [row for row in self.cocoDt.dataset.get("annotations", ()) if row["category_id"] in wanted]
        # pycocotools also goes by ids alone, and refuses no boxes.
        found = read_predictions(
            rows, truth, fields, options={"images": "ids", "classes": "ids", "doubts": "warn"}
        )
        if "masks" not in fields and all("area" in row for row in rows):
            # loadRes gives results that had only masks a box, but keeps the mask's area.
            areas = np.array([row["area"] for row in rows], np.float64)
            found = replace(found, annotations=replace(found.annotations, areas=areas))
        self.result = score(truth, found, protocol, p.imgIds)
        # Callers find a class or a cap in the arrays of `eval` by its place in `params`.
        p.maxDets = list(protocol.max_dets)
        if p.useCats:
            by_row = dict(zip(truth.categories.index.rows(p.catIds).tolist(), p.catIds, strict=True))
            p.catIds = [by_row[row] for row in sorted(by_row)]

    def accumulate(self) -> None:
        result = self._evaluated()
        self.eval = {name: getattr(result, name) for name in ("precision", "recall", "scores")}
        date = datetime.now().isoformat(" ", "seconds")
        self.eval |= {"params": self.params, "counts": list(result.precision.shape), "date": date}

    def summarize(self) -> None:
        result = self._evaluated()
        self.stats = _fixed_stats(result)
        print(format_summary(result.summary))

    def _evaluated(self) -> EvaluationResult:
        if self.result is None:
            raise InputError("Call evaluate() first.")
        return self.result


def _covering(dataset: dict[str, Any], fields: tuple[str, ...], params: Params) -> AnnotationTable:
    """The ground truth, where an id that only `params` has is an image or a category without objects."""
    table = read_ground_truth(dataset, fields)
    longer = {}
    for part, ids in (("images", params.imgIds), ("categories", params.catIds)):
        ids = [*dict.fromkeys(ids)]
        if added := [
            key for key, row in zip(ids, getattr(table, part).index.rows(ids), strict=True) if row < 0
        ]:
            longer[part] = [*dataset[part], *({"id": key, "name": str(key)} for key in added)]
    return read_ground_truth(dataset | longer, fields) if longer else table


def _fixed_stats(result: EvaluationResult) -> np.ndarray:
    """pycocotools' 12 figures, or 10 for poses, each in its usual place whatever the ranges and caps are."""
    names, last = [*result.protocol.area_ranges], len(result.protocol.max_dets) - 1
    whole = names.index("all") if "all" in names else 0
    poses = result.protocol.iou_type == "keypoints"

    def by_iou(figure: str) -> list[float]:
        return [result.mean(figure, area=whole, iou=iou) for iou in (None, 0.5, 0.75)]

    def by_size(figure: str) -> list[float]:
        sizes = ("medium", "large") if poses else ("small", "medium", "large")
        return [result.mean(figure, area=names.index(size)) if size in names else -1.0 for size in sizes]

    by_cap = [result.mean("AR", area=whole, cap=min(m, last)) for m in (0, 1, last)]
    return np.array([*by_iou("AP"), *by_size("AP"), *(by_iou("AR") if poses else by_cap), *by_size("AR")])
