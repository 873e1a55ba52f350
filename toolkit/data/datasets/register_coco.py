"""The older module path of two functions, which Detectron2 projects still import."""

from toolkit.data.datasets.coco import register_coco_instances
from toolkit.data.datasets.coco_panoptic import register_coco_panoptic_separated

__all__ = ["register_coco_instances", "register_coco_panoptic_separated"]
