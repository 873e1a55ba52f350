"""COCO's AP for rotated boxes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from toolkit.annotations.geometry import as_rotated_boxes
from toolkit.evaluation.coco_api import COCOevalMaxDets, _evaluate_predictions_on_coco
from toolkit.evaluation.coco_evaluation import COCOEvaluator, instances_to_coco_json
from toolkit.layers.rotated_boxes import pairwise_iou_rotated


class RotatedCOCOeval(COCOevalMaxDets):
    """A `COCOeval` for "bbox", in which a box of five numbers is rotated."""

    def computeIoU(self, imgId: Any, catId: Any) -> Any:
        objects, found = self._cell(imgId, catId)
        if not (objects and found):
            return []
        boxes = [ann["bbox"] for ann in self._best(found)], [ann["bbox"] for ann in objects]
        return self.compute_iou_dt_gt(*boxes, [ann["iscrowd"] for ann in objects])

    def compute_iou_dt_gt(self, dt: Sequence[Any], gt: Sequence[Any], is_crowd: Sequence[Any]) -> np.ndarray:
        """(D, G) IoU of two lists of boxes. With a crowd it is the share of the prediction that is inside."""
        found, objects = _rotated(dt), _rotated(gt)
        iou = pairwise_iou_rotated(torch.from_numpy(found), torch.from_numpy(objects)).numpy()
        own, other = found[:, 2:4].prod(1, keepdims=True), objects[:, 2:4].prod(1)
        shared = iou * (own + other) / (1 + iou)
        return np.divide(shared, own, out=iou, where=np.asarray(is_crowd, bool) & (own > 0))


class RotatedCOCOEvaluator(COCOEvaluator, stock=True):
    """A `COCOEvaluator` whose "bbox" task uses rotated IoU. Boxes on either side may also be upright."""

    rotated = True

    def instances_to_json(self, instances: Any, img_id: Any) -> list[dict[str, Any]]:
        """COCO results whose "bbox" is centre x, centre y, width, height and degrees counter-clockwise."""
        return instances_to_coco_json(instances, img_id)

    def _as_results(self, instances: Any, image_id: Any) -> list[dict[str, Any]]:
        return self.instances_to_json(instances, image_id)

    def _run_cocoeval(self, results: list[dict[str, Any]], task: str, img_ids: Any) -> Any:
        if task != "bbox":
            return super()._run_cocoeval(results, task, img_ids)
        chosen = {} if img_ids is None else {"img_ids": img_ids}
        return self._evaluate_predictions_on_coco(self._coco_api, results, **chosen)

    def _evaluate_predictions_on_coco(
        self, coco_gt: Any, coco_results: Sequence[Mapping[str, Any]], img_ids: Any = None
    ) -> Any:
        """A `RotatedCOCOeval` that has scored the results."""
        options = {"img_ids": img_ids, "max_dets_per_image": self._max_dets_per_image}
        return _evaluate_predictions_on_coco(
            coco_gt, coco_results, "bbox", cocoeval_fn=RotatedCOCOeval, **options
        )


def _rotated(boxes: Sequence[Any]) -> np.ndarray:
    """(N, 5), from rotated boxes and upright ones of x, y, width and height."""
    rows = [box if len(box) == 5 else as_rotated_boxes(np.array([box], np.float64))[0] for box in boxes]
    return np.array(rows, np.float64).reshape(-1, 5)
