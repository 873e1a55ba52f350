"""pycocotools' `COCOeval` and `Params`.

`evaluate` has two routes to the same figures. The engine matches everything in one pass. The steps
`_prepare`, `computeIoU` or `computeOks`, and `evaluateImg` work on dicts, for one class in one image at a
time. They run where a program overrides or calls one of them, or reads what they make.
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np

from toolkit import _C
from toolkit.evaluation.detection.summary import Summary
from toolkit.pycocotools import curves, tables
from toolkit.pycocotools import mask as maskUtils
from toolkit.pycocotools.coco import COCO, Record, annotations_of, is_plain
from toolkit.pycocotools.errors import MissingKeyError
from toolkit.pycocotools.params import IOU_TYPES, Params, classes_of, same_grid, sigmas_of
from toolkit.utils.collector import collector_paused
from toolkit.utils.errors import InputError, unknown_name

__all__ = ["COCOeval", "Params", "maskUtils"]

_Cells = dict[tuple[Any, Any], Any]


class COCOeval:
    """Call `evaluate`, `accumulate` and `summarize` in turn.

    Once `evalImgs` has been read or assigned, `accumulate` goes by it.

    Attributes:
        ious: after `evaluate`, the (predictions, objects) similarities for each image id and category id.
        evalImgs: after `evaluate`, the matches of each class, area range and image, nested in that order.
        eval: after `accumulate`, "precision", "recall", "scores", "counts", "params" and "date".
        stats: after `summarize`, the standard figures.
    """

    _pass: "_EnginePass | None" = None
    _first_cap: int | None = 100

    def __init__(self, cocoGt: Any = None, cocoDt: Any = None, iouType: str = "segm") -> None:
        self.cocoGt, self.cocoDt, self.params = cocoGt, cocoDt, Params(iouType)
        if cocoGt is not None:
            self.params.imgIds, self.params.catIds = sorted(cocoGt.getImgIds()), sorted(cocoGt.getCatIds())
        self._paramsEval: Any = {}
        self.eval: dict[str, Any] = {}
        self.stats: Any = []

    def __str__(self) -> str:
        if not self.eval:
            return repr(self)
        return "\n".join(line for _, line in curves.summary(self.eval, self.params, self._first_cap))

    @cached_property
    def _gts(self) -> _Cells:
        return self._pass.prepared._gts if self._pass else defaultdict(list)

    @cached_property
    def _dts(self) -> _Cells:
        return self._pass.prepared._dts if self._pass else defaultdict(list)

    @cached_property
    def ious(self) -> _Cells:
        return self._pass.compared.ious if self._pass else {}

    @cached_property
    def evalImgs(self) -> Any:
        return self._pass.compared._judge_all() if self._pass else defaultdict(list)

    def evaluate(self) -> None:
        """Match the predictions in the images and categories of `params`."""
        p = self.params
        if self.cocoGt is None or self.cocoDt is None:
            raise InputError("Set cocoGt and cocoDt before evaluate().")
        if p.useSegm is not None:
            p.iouType = "segm" if p.useSegm == 1 else "bbox"
        p.imgIds, p.maxDets = np.unique(p.imgIds).tolist(), sorted(p.maxDets)
        if p.useCats:
            p.catIds = np.unique(p.catIds).tolist()
        self._pass = None
        if self._suits_engine():
            self._pass, self.eval = _EnginePass(self.cocoGt, self.cocoDt, p), {}
            for name in ("_gts", "_dts", "ious", "evalImgs"):
                vars(self).pop(name, None)
        else:
            self._prepare()
            self._compare_all()
            self.evalImgs = self._judge_all()
        self._paramsEval = copy.deepcopy(self.params)

    def accumulate(self, p: Params | None = None) -> None:
        """Fill `eval` for `p`, by default `params`, which may choose among what was evaluated."""
        if not self._paramsEval:
            raise InputError("Call evaluate() first.")
        p = self.params if p is None else p
        if not p.useCats:
            p.catIds = [-1]
        done = None if "evalImgs" in vars(self) else self._pass
        if done and same_grid(done.params, p) and same_grid(done.params, self._paramsEval):
            arrays = done.arrays()
        else:
            arrays = curves.accumulate(self.evalImgs, self._paramsEval, p)
        date = datetime.now().isoformat(" ", "seconds")
        self.eval = {"params": p, "counts": list(arrays["precision"].shape), "date": date, **arrays}

    def summarize(self) -> None:
        """Print the standard figures, and keep them in `stats`."""
        if not self.eval:
            raise InputError("Call accumulate() first.")
        figures, lines = zip(*curves.summary(self.eval, self.params, self._first_cap), strict=True)
        self.stats = np.array(figures)
        print("\n".join(lines))

    def _prepare(self) -> None:
        """Fill `_gts` and `_dts`. Objects gain "ignore", and under "segm" masks become RLEs."""
        p = self.params
        images, categories = np.asarray(p.imgIds).tolist(), np.asarray(p.catIds if p.useCats else []).tolist()
        objects, found = (annotations_of(coco, images, categories) for coco in (self.cocoGt, self.cocoDt))
        for ann in objects:
            unlabelled = p.iouType == "keypoints" and not _has_labelled_points(ann)
            crowd = ann.setdefault("iscrowd", 0)
            ann["ignore"] = unlabelled or crowd
        self._gts, self._dts = _grouped(self.cocoGt, objects, p), _grouped(self.cocoDt, found, p)
        self.evalImgs, self.eval = defaultdict(list), {}

    def computeIoU(self, imgId: Any, catId: Any) -> Any:
        """(D, G) IoU of the best predictions, in order of score, with the objects, or `[]`."""
        objects, found = self._cell(imgId, catId)
        if not (objects and found):
            return []
        if (kind := self.params.iouType) not in ("segm", "bbox"):
            raise unknown_name("iouType for computeIoU", kind, ("segm", "bbox"))
        key = "segmentation" if kind == "segm" else "bbox"
        shapes = [ann[key] for ann in self._best(found)]
        return maskUtils.iou(shapes, [ann[key] for ann in objects], [bool(ann["iscrowd"]) for ann in objects])

    def computeOks(self, imgId: Any, catId: Any) -> Any:
        """The same for object keypoint similarity."""
        objects, found = self._cell(imgId, catId)
        if not (objects and found):
            return []
        sigmas = sigmas_of(self.params)
        poses = np.stack([_points(ann, sigmas)[:, :2] for ann in self._best(found)])
        return np.column_stack([_pose_similarity(poses, ann, sigmas) for ann in objects])

    def evaluateImg(self, imgId: Any, catId: Any, aRng: Sequence[float], maxDet: int) -> Record | None:
        """The matches of one class in one image, by `ious`. None where there is nothing to match."""
        # Nine cells in ten are empty, and a client asks for millions.
        if (key := (imgId, catId)) not in self._dts and key not in self._gts and self.params.useCats:
            return None
        objects, found = self._cell(imgId, catId)
        if not (objects or found):
            return None
        try:
            ids, object_ids, partners, finders, scores, objects_ignored, ignored = _C.cells.judge(
                objects, found, self.ious[imgId, catId], self.params.iouThrs, aRng[0], aRng[1], maxDet
            )
        except KeyError as error:
            raise MissingKeyError(f"Image {imgId}, category {catId}: {error} is missing.") from None
        except ValueError as error:
            raise InputError(f"Image {imgId}, category {catId}: {error}.") from None
        return {
            "image_id": imgId,
            "category_id": catId,
            "aRng": aRng,
            "maxDet": maxDet,
            "dtIds": ids,
            "gtIds": object_ids,
            "dtMatches": partners,
            "gtMatches": finders,
            "dtScores": scores,
            "gtIgnore": objects_ignored,
            "dtIgnore": ignored,
        }

    def _suits_engine(self) -> bool:
        p = self.params
        return (
            all(getattr(getattr(self, name), "__func__", None) is step for name, step in _STEPS.items())
            and all(is_plain(coco) or not isinstance(coco, COCO) for coco in (self.cocoGt, self.cocoDt))
            and p.iouType in IOU_TYPES
            and len(p.imgIds) > 0
            and len(set(p.catIds)) == len(p.catIds) > 0
        )

    def _cell(self, image: Any, category: Any) -> tuple[list[Record], list[Record]]:
        if self.params.useCats:
            return self._gts.get((image, category)) or [], self._dts.get((image, category)) or []
        keys = [(image, each) for each in self.params.catIds]
        objects = [ann for key in keys for ann in self._gts.get(key, ())]
        return objects, [ann for key in keys for ann in self._dts.get(key, ())]

    def _best(self, found: list[Record]) -> list[Record]:
        try:
            return _C.cells.best_first(found, self.params.maxDets[-1])
        except KeyError:
            raise MissingKeyError(f'A prediction in image {found[0]["image_id"]} has no "score".') from None
        except ValueError as error:
            raise InputError(f"Image {found[0]['image_id']}: {error}.") from None

    def _compare_all(self) -> None:
        p = self.params
        compare, classes = self.computeOks if p.iouType == "keypoints" else self.computeIoU, classes_of(p)
        self.ious = {(image, key): compare(image, key) for image in p.imgIds for key in classes}

    def _judge_all(self) -> list[Record | None]:
        p, judge = self.params, self.evaluateImg
        with collector_paused():
            return [
                judge(image, key, ends, p.maxDets[-1])
                for key in classes_of(p)
                for ends in p.areaRng
                for image in p.imgIds
            ]


_STEPS = {name: vars(COCOeval)[name] for name in ("_prepare", "computeIoU", "computeOks", "evaluateImg")}


class _EnginePass:
    """What the engine matched, and the steps for the same inputs, which are taken if someone asks."""

    def __init__(self, truth: COCO, found: COCO, params: Params) -> None:
        self.truth, self.found, self.params = truth, found, copy.deepcopy(params)
        self.scorer, self.records = tables.match(truth, found, params)

    def arrays(self) -> dict[str, np.ndarray]:
        summary = Summary(self.scorer, self.records)
        return {
            name: np.ascontiguousarray(getattr(summary, name)) for name in ("precision", "recall", "scores")
        }

    @cached_property
    def prepared(self) -> COCOeval:
        steps = COCOeval()
        steps.cocoGt, steps.cocoDt, steps.params = self.truth, self.found, self.params
        steps._prepare()
        return steps

    @cached_property
    def compared(self) -> COCOeval:
        self.prepared._compare_all()
        return self.prepared


def _grouped(coco: Any, anns: list[Record], params: Params) -> _Cells:
    """As the reader does for the engine, this lets a box stand in for a mask, and measures missing areas."""
    cells = defaultdict(list)
    for ann in anns:
        if "area" not in ann:
            has_mask = ann.get("segmentation")
            ann["area"] = maskUtils.area(coco.annToRLE(ann)) if has_mask else ann["bbox"][2] * ann["bbox"][3]
        if params.iouType == "segm":
            if not ann.get("segmentation"):
                ann["segmentation"] = [maskUtils.box_outline(ann["bbox"])]
            ann["segmentation"] = coco.annToRLE(ann)
        cells[ann["image_id"], ann["category_id"]].append(ann)
    return cells


def _has_labelled_points(ann: Record) -> bool:
    return bool(ann.get("num_keypoints")) or any(flag > 0 for flag in ann.get("keypoints", ())[2::3])


def _points(ann: Record, sigmas: np.ndarray) -> np.ndarray:
    """(K, 3) x, y and visibility."""
    points = np.asarray(ann.get("keypoints", ()), np.float64)
    if points.size != 3 * len(sigmas):
        raise InputError(
            f"Annotation {ann['id']} has {points.size // 3} keypoints, but params.kpt_oks_sigmas has "
            f"{len(sigmas)}. Every pose needs one keypoint for each sigma."
        )
    return points.reshape(-1, 3)


def _pose_similarity(poses: np.ndarray, ann: Record, sigmas: np.ndarray) -> np.ndarray:
    """(D,) OKS of (D, K, 2) predicted points with one object."""
    points = _points(ann, sigmas) if len(ann.get("keypoints", ())) else np.zeros((len(sigmas), 3))
    if (labelled := points[:, 2] > 0).any():
        offsets, sigmas = (poses - points[:, :2])[:, labelled], sigmas[labelled]
    else:
        # With no labelled point, what counts is the distance from the box, widened by its own size.
        corner, sides = np.asarray(ann["bbox"], np.float64).reshape(2, 2)
        offsets = (corner - sides - poses).clip(0) + (poses - (corner + sides * 2)).clip(0)
    spread = (offsets**2).sum(axis=2) / (sigmas * 2) ** 2 / (ann["area"] + np.spacing(1)) / 2
    # The order of a sum decides its last bit, and follows the order in memory.
    return np.exp(-np.ascontiguousarray(spread)).mean(axis=1)
