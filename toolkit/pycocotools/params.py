"""pycocotools' `Params`."""

from typing import Any

import numpy as np

from toolkit.evaluation.detection.benchmarks import COCO
from toolkit.evaluation.detection.protocol import COCO_SIGMAS
from toolkit.utils.errors import unknown_name

IOU_TYPES = ("segm", "bbox", "keypoints")


class Params:
    """What `COCOeval` scores, and how. Each attribute may be changed at any time."""

    def __init__(self, iouType: str = "segm") -> None:
        if iouType not in IOU_TYPES:
            raise unknown_name("iouType", iouType, IOU_TYPES)
        if iouType == "keypoints":
            self.setKpParams()
        else:
            self.setDetParams()
        self.iouType = iouType
        self.useSegm: int | None = None

    def setDetParams(self) -> None:
        self._reset("bbox")

    def setKpParams(self) -> None:
        self._reset("keypoints")
        self.kpt_oks_sigmas = np.array(COCO_SIGMAS)

    def _reset(self, iou_type: str) -> None:
        standard = COCO.configured(iou_type)
        self.imgIds: Any = []
        self.catIds: Any = []
        self.iouThrs, self.recThrs = np.array(standard.iou_thresholds), np.array(standard.recall_thresholds)
        self.maxDets = list(standard.max_dets)
        self.areaRng = [list(ends) for ends in standard.area_ranges.values()]
        self.areaRngLbl = list(standard.area_ranges)
        self.useCats = 1


def classes_of(params: Params) -> list[Any]:
    """The category ids that are scored apart. -1 stands for all together."""
    return list(params.catIds) if params.useCats else [-1]


def sigmas_of(params: Params) -> np.ndarray:
    return np.asarray(getattr(params, "kpt_oks_sigmas", COCO_SIGMAS), np.float64)


def same_grid(first: Params, second: Params) -> bool:
    """Whether both ask for the same curves of the same images."""
    names = ("imgIds", "iouThrs", "recThrs", "maxDets", "areaRng")
    return classes_of(first) == classes_of(second) and all(
        np.array_equal(getattr(first, name), getattr(second, name)) for name in names
    )
