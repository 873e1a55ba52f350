"""COCO's AP for rotated boxes."""

from typing import Any

from toolkit.evaluation.coco_evaluation import COCOEvaluator, instances_to_coco_json


class RotatedCOCOEvaluator(COCOEvaluator):
    """A `COCOEvaluator` whose "bbox" task uses rotated IoU. Boxes on either side may also be upright."""

    rotated = True

    def instances_to_json(self, instances: Any, img_id: Any) -> list[dict[str, Any]]:
        """COCO results whose "bbox" is centre x, centre y, width, height and degrees counter-clockwise."""
        return instances_to_coco_json(instances, img_id)
