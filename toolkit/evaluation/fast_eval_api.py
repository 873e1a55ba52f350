"""The engine behind the interface of pycocotools' `COCOeval`, for code that already holds its objects."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np

from toolkit.evaluation.files import read_ground_truth, read_predictions, score
from toolkit.evaluation.protocol import COCO_SIGMAS, coco_protocol, fields_for
from toolkit.evaluation.result import EvaluationResult
from toolkit.evaluation.text import format_summary
from toolkit.utils.errors import InputError


@dataclass
class Params:
    """The options under pycocotools' names. Change them before `evaluate`."""

    iouType: str = "segm"
    imgIds: Any = field(default_factory=list)
    catIds: Any = field(default_factory=list)
    useCats: int = 1

    def __post_init__(self) -> None:
        standard = coco_protocol(self.iouType)
        self.iouThrs, self.recThrs = np.array(standard.iou_thresholds), np.array(standard.recall_thresholds)
        self.maxDets = list(standard.max_dets)
        self.areaRngLbl = list(standard.area_ranges)
        self.areaRng = [list(ends) for ends in standard.area_ranges.values()]
        self.kpt_oks_sigmas = np.array(COCO_SIGMAS)


class COCOeval_opt:
    """Call `evaluate`, `accumulate` and `summarize` in turn. The two `COCO` objects are not changed.

    Attributes:
        eval: after `accumulate`, "precision", "recall", "scores", "counts", "params" and "date".
        stats: after `summarize`, the standard figures.
        result: after `evaluate`, the `EvaluationResult`, with its diagnostics.
    """

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        self.cocoGt, self.cocoDt, self.params = cocoGt, cocoDt, Params(iouType)
        if cocoGt is not None:
            self.params.imgIds, self.params.catIds = sorted(cocoGt.getImgIds()), sorted(cocoGt.getCatIds())
        self.result: EvaluationResult | None = None
        self.eval: dict[str, Any] = {}
        self.stats = np.empty(0)

    def evaluate(self) -> None:
        p = self.params
        if len(p.areaRng) != len(set(p.areaRngLbl)):
            raise InputError("params.areaRngLbl needs one name of its own for each of params.areaRng.")
        protocol = coco_protocol(
            p.iouType,
            max_dets=p.maxDets,
            iou_thresholds=p.iouThrs,
            recall_thresholds=p.recThrs,
            area_ranges=dict(zip(p.areaRngLbl, p.areaRng, strict=True)),
            category_ids=p.catIds,
            class_agnostic=not p.useCats,
            sigmas=p.kpt_oks_sigmas,
        )
        fields = fields_for(p.iouType)
        truth = read_ground_truth(self.cocoGt.dataset, fields)
        # As in pycocotools, predictions of other categories than those asked for take no part.
        wanted = set(p.catIds)
        rows = [row for row in self.cocoDt.dataset.get("annotations", ()) if row["category_id"] in wanted]
        found = read_predictions(rows, truth, fields)
        if "masks" not in fields and all("area" in row for row in rows):
            # loadRes gives results that had only masks a box, but keeps the mask's area.
            areas = np.array([row["area"] for row in rows], np.float64)
            found = replace(found, annotations=replace(found.annotations, areas=areas))
        self.result = score(truth, found, protocol, p.imgIds)

    def accumulate(self) -> None:
        result = self._evaluated()
        self.eval = {name: getattr(result, name) for name in ("precision", "recall", "scores")}
        date = datetime.now().isoformat(" ", "seconds")
        self.eval |= {"params": self.params, "counts": list(result.precision.shape), "date": date}

    def summarize(self) -> None:
        self.stats = self._evaluated().stats
        print(format_summary(self._evaluated().summary))

    def _evaluated(self) -> EvaluationResult:
        if self.result is None:
            raise InputError("Call evaluate() first.")
        return self.result
