"""COCO's AP for rotated boxes."""

from dataclasses import replace
from typing import Any

from toolkit.evaluation.coco_evaluation import COCOEvaluator, instances_to_coco_json
from toolkit.evaluation.detection.protocol import Protocol


class RotatedCOCOEvaluator(COCOEvaluator):
    """A `COCOEvaluator` whose "bbox" task uses rotated IoU. Boxes on either side may also be upright."""

    rotated = True

    def protocol(self, task: str) -> Protocol:
        protocol = super().protocol(task)
        return replace(protocol, iou_type="rotated") if task == "bbox" else protocol

    def instances_to_json(self, instances: Any, img_id: Any) -> list[dict[str, Any]]:
        """COCO results whose "bbox" is centre x, centre y, width, height and degrees counter-clockwise."""
        return instances_to_coco_json(instances, img_id)
