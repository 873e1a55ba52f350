"""Loaders for common dataset layouts. Importing this package registers the built-in datasets."""

from toolkit.data.datasets import builtin as builtin
from toolkit.data.datasets.coco import convert_to_coco_json, load_coco_json, register_coco_instances
from toolkit.data.datasets.coco_panoptic import register_coco_panoptic, register_coco_panoptic_separated
from toolkit.data.datasets.from_path import check_same_classes, register_dataset
from toolkit.data.datasets.lvis import get_lvis_instances_meta, load_lvis_json, register_lvis_instances
from toolkit.data.datasets.pascal_voc import load_voc_instances, register_pascal_voc
from toolkit.data.datasets.semantic import load_sem_seg, register_sem_seg
from toolkit.data.records.table_dataset import TableDataset

__all__ = [
    "TableDataset",
    "check_same_classes",
    "convert_to_coco_json",
    "get_lvis_instances_meta",
    "load_coco_json",
    "load_lvis_json",
    "load_sem_seg",
    "load_voc_instances",
    "register_coco_instances",
    "register_coco_panoptic",
    "register_coco_panoptic_separated",
    "register_dataset",
    "register_lvis_instances",
    "register_pascal_voc",
    "register_sem_seg",
]
